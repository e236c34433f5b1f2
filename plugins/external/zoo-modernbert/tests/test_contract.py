import zoo_core


def test_the_adapter_keeps_the_contract():
    assert zoo_core.check("modernbert", kind="adapter").failures == {}
