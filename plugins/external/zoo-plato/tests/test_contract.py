import pytest

import zoo_core


@pytest.mark.parametrize("recipe", ["plato-dialog", "plato-nsp"])
def test_it_keeps_the_contract(recipe):
    assert zoo_core.check(recipe).failures == {}
