"""From a body to a model's inputs. Large JSON is parsed in pieces, and must come out as orjson gives it whole."""

import json
import sys
from types import SimpleNamespace

import numpy as np
import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from zoo_core.serving import inference_protocol, inputs, parsing
from zoo_core.serving.limits import LIST_WEIGHT, Limits, Refusal

MANY = 10**9
TEXTS = st.text('a,:[{"\\\n电😀')
SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXTS
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(TEXTS, inner), max_leaves=20)


def punctuation(value):
    if not isinstance(value, list | dict):
        return 0
    items = [*value, *value.values()] if isinstance(value, dict) else value
    return LIST_WEIGHT + max(len(items) - 1, 0) + sum(map(punctuation, items))


@given(VALUES, st.integers(1, 9), st.sampled_from([None, 1]), st.booleans())
def test_the_pieces_add_up_to_the_whole(value, piece, indent, escaped):
    content = json.dumps(value, indent=indent, ensure_ascii=escaped).encode()
    assert parsing.from_json(content, MANY) == orjson.loads(content)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(parsing, "_BYTES_AT_ONCE", piece)
        assert parsing.count_values(content) == 1 + punctuation(value)


@pytest.mark.parametrize(
    "broken",
    [b"[1,]", b"[1,,2]", b"[a,1]", b"[NaN]", b"[1e999]", b'["\\ud800"]', b"[" * 5000, b"\xff"],
    ids=lambda content: repr(content[:12]),
)
def test_what_is_not_strict_json_is_refused_in_pieces_too(broken):
    with pytest.raises(ValueError):
        parsing.from_json(broken, MANY)


@pytest.mark.parametrize("binary", [True, False])
def test_the_most_rows_of_small_images_as_numbers_are_admitted_and_keep_their_shape(binary):
    array = np.random.default_rng(0).integers(256, size=(2048, 28, 28), dtype=np.uint8)
    data = {"parameters": {"binary_data_size": array.size}} if binary else {"data": array.tolist()}
    head = orjson.dumps({"inputs": [{"name": "x", "datatype": "UINT8", "shape": array.shape} | data]})
    model = SimpleNamespace(kind="numbers", description={"columns": []})
    _, rows = inference_protocol._request(head + array.tobytes() * binary, len(head), model, Limits())
    assert rows == array.tolist()


def test_a_heic_photo_is_named_where_it_cannot_be_read(monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    monkeypatch.delitem(Image.OPEN, "HEIF", raising=False)
    with pytest.raises(Refusal, match="input 1 is a HEIC photo"):
        inputs.checked([b"\0\0\0\x18ftypheic" + bytes(50)], SimpleNamespace(kind="image"), Limits())
