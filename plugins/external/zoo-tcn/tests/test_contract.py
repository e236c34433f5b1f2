import pytest

import zoo_core


@pytest.mark.parametrize("recipe", ["tcn-binary"])
def test_it_keeps_the_contract(recipe):
    assert zoo_core.check(recipe).failures == {}
