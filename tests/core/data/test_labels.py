import pytest

from zoo_core import Labels, UserError


def test_labels_do_not_depend_on_the_order_of_rows_or_on_spelling():
    seen = ["10", " 9", "1.0", "1", "b", "a "]
    assert Labels.learn(seen, "x").values == Labels.learn(seen[::-1], "x").values == ["1", "9", "10", "a", "b"]
    assert Labels.learn(seen, "x").index(10.0, "here") == 2


def test_an_unknown_label_is_named():
    with pytest.raises(UserError, match=r"line 4: the model does not know the label 'spot'. Did you mean 'sport'"):
        Labels(["sport", "money"]).index("spot", "line 4")
