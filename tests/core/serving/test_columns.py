"""Tensors go by the names of their columns."""

from types import SimpleNamespace

import numpy as np
import pytest

from zoo_core import UserError
from zoo_core.serving.inference_protocol import _rows
from zoo_core.serving.limits import Limits
from zoo_datasets import Arrays


def inputs_of(**tensors):
    model = SimpleNamespace(kind="numbers", description={"columns": ["x", "y"]})
    rows = _rows({name: np.array(values, np.float32) for name, values in tensors.items()}, model, Limits())
    return [point.inputs.tolist() for point in Arrays(columns=("x", "y")).parse_inputs(rows)]


def test_numbers_come_whole_or_by_column_in_any_order_and_a_missing_one_is_named():
    assert inputs_of(x=[[1, 2]]) == inputs_of(y=[2], x=[1]) == inputs_of(Y=[[2]], x=[[1]]) == [[1, 2]]
    with pytest.raises(UserError, match="'y'"):
        inputs_of(x=[1])
