import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import msgpack
import numpy as np
import pytest

from zoo_core import UserError
from zoo_core.runtime import messages
from zoo_core.runtime.messages import packed, unpacked


class Span(NamedTuple):
    start: int
    end: int


@dataclass(frozen=True)
class Answer:
    span: Span
    scores: np.ndarray


VALUES = [
    [None, True, -(2**63), float("inf"), "文\udc80", b"\0", (), ((1, 2), [3]), {1, 2}, {(1, "a"): {2: None}}],
    [np.float32(0.1), np.int64(3), np.bool_(True), np.str_("a"), np.float64(2)],
    [np.arange(6).reshape(2, 3).T, np.array(1.5), np.empty((0, 3), np.int8), np.array(["ab", "文"])],
    [np.array([(1, 2.0)], [("a", "i4"), ("b", "f2")]), np.array([[1], "a", None], object), np.str_("")],
    Answer(Span(1, 2), np.float32([0.5])),
]


@pytest.mark.parametrize("value", VALUES)
def test_values_arrive_with_their_types(value):
    assert repr(unpacked(packed(value))) == repr(pickle.loads(pickle.dumps(value)))


def test_another_kind_of_object_is_refused_with_a_remedy():
    with pytest.raises(UserError, match=r"a PosixPath\. Let the task's `infer` return"):
        packed([Path()])


@pytest.mark.parametrize("name", [("os", "mkdir"), ("pathlib", "Path"), ("this", "s"), ("os", "absent.inner")])
def test_a_message_can_name_no_function_and_no_other_class_and_imports_nothing(name, capsys):
    with pytest.raises(UserError, match="no dataclass"):
        unpacked(msgpack.packb(msgpack.ExtType(messages._RECORD, packed([*name, ["made"]]))))
    assert not Path("made").exists() and capsys.readouterr().out == ""
