"""Tensors as the Open Inference Protocol sends them: in JSON, or as bytes that follow it."""

import math
import struct
from collections.abc import Iterator, Sequence
from typing import Annotated, Any

import numpy as np
import orjson
from pydantic import BaseModel, Field

from zoo_core.serving.limits import LIST_WEIGHT, Limits, Refusal
from zoo_core.serving.messages import to_json

_NUMBERS = {
    "BOOL": np.dtype("?"),
    **{f"FP{8 * size}": np.dtype(f"<f{size}") for size in (2, 4, 8)},
    **{f"INT{8 * size}": np.dtype(f"<i{size}") for size in (1, 2, 4, 8)},
    **{f"UINT{8 * size}": np.dtype(f"<u{size}") for size in (1, 2, 4, 8)},
}
_JSON_TYPES = {"BYTES": (str,), "BOOL": (bool,), "FP": (int, float)}
_LENGTH = struct.Struct("<I")  # stands before each element of a binary BYTES tensor
_AT_ONCE = 2**14  # elements in one call of numpy or orjson, which hold the GIL


class Tensor(BaseModel):
    name: str
    shape: list[Annotated[int, Field(ge=0, lt=2**31)]] = Field(max_length=8)
    datatype: str
    parameters: dict[str, Any] | None = None
    data: list[Any] | None = None


def check_sizes(tensors: Sequence[Tensor], limits: Limits) -> None:
    """Applies the limits to the shapes alone, before any data is decoded."""
    if len(counts := {tuple(tensor.shape[:1]) for tensor in tensors}) > 1 or counts == {()}:
        raise Refusal(422, "The first axis of each input counts the rows, so it must be the same in all of them.")
    limits.check_rows(rows := tensors[0].shape[0])
    if rows and (empty := [tensor.name for tensor in tensors if 0 in tensor.shape]):
        raise Refusal(422, f"The rows of the input {empty[0]} are empty. Check its shape.")
    limits.check_values(sum(_value_count(tensor.shape) for tensor in tensors))


def _value_count(shape: list[int]) -> int:
    """Counts the values of a tensor as the nested lists that a model gets. A column of the shape [N, 1] is one list."""
    axes = 1 if shape[1:] == [1] else len(shape)
    return math.prod(shape) + LIST_WEIGHT * sum(math.prod(shape[:axis]) for axis in range(axes))


def decode(tensors: Sequence[Tensor], binary: memoryview) -> dict[str, np.ndarray]:
    """Returns the arrays by name. BYTES become objects: strings from JSON, and bytes from the binary part."""
    arrays, start = {}, 0
    for tensor in tensors:
        size = (tensor.parameters or {}).get("binary_data_size")
        try:
            if tensor.name in arrays:
                raise ValueError("it is given twice")
            if tensor.datatype != "BYTES" and tensor.datatype not in _NUMBERS:
                raise ValueError(f"its datatype must be one of BYTES, {', '.join(_NUMBERS)}")
            if size is None:
                flat = _from_json(tensor)
            elif type(size) is int and 0 <= size <= len(binary) - start:
                flat = _from_bytes(tensor, binary[start : start + size])
                start += size
            else:
                raise ValueError("its binary_data_size is not that of the bytes that follow the JSON")
            arrays[tensor.name] = flat.reshape(tensor.shape)
        except (ValueError, TypeError, ArithmeticError, struct.error) as error:
            raise Refusal(400, f"The input {tensor.name} cannot be read: {error}.") from None
    if start != len(binary):
        raise Refusal(400, f"{len(binary) - start:,} bytes after the JSON belong to no input.")
    return arrays


def _from_json(tensor: Tensor) -> np.ndarray:
    if tensor.data is None:
        raise ValueError("it has no data (shared memory is not supported)")
    values = np.fromiter(_flattened(tensor.data, len(tensor.shape)), object)
    allowed = _JSON_TYPES.get(tensor.datatype.rstrip("0123456789"), (int,))
    if not all(type(value) in allowed for value in values):
        raise ValueError(f"not all of its data is {tensor.datatype}")
    return values


def _flattened(data: list[Any], axes: int) -> Iterator[Any]:
    for item in data:
        if isinstance(item, list) and axes > 1:
            yield from _flattened(item, axes - 1)
        else:
            yield item


def _from_bytes(tensor: Tensor, content: memoryview) -> np.ndarray:
    if tensor.datatype != "BYTES":
        return np.frombuffer(content, _NUMBERS[tensor.datatype])
    return np.fromiter(_elements(content, math.prod(tensor.shape)), object)


def _elements(content: memoryview, count: int) -> Iterator[bytes]:
    end = 0
    for _ in range(count):
        start = end + _LENGTH.size
        end = start + _LENGTH.unpack_from(content, end)[0]
        yield bytes(content[start:end])
    if end != len(content):
        raise ValueError("the lengths of its elements do not add up to its size")


def pieces(array: np.ndarray) -> Iterator[np.ndarray]:
    """Yields an array's elements in order, few enough at a time for one call."""
    flat = array.ravel()
    return (flat[start : start + _AT_ONCE] for start in range(0, len(flat), _AT_ONCE))


def datatype_of(array: np.ndarray) -> str:
    return next((name for name, dtype in _NUMBERS.items() if dtype == array.dtype), "BYTES")


def encode(name: str, array: np.ndarray, *, binary: bool) -> tuple[dict[str, Any], bytes]:
    """Returns a tensor's part of the JSON, and of the bytes that follow. An array of objects holds strings."""
    head = {"name": name, "datatype": datatype_of(array), "shape": array.shape}
    if not binary:
        data = b",".join(to_json(piece.tolist())[1:-1] for piece in pieces(array))
        return head | {"data": orjson.Fragment(b"[%b]" % data)}, b""
    if array.dtype == object:
        content = b"".join(_LENGTH.pack(len(text)) + text for text in map(str.encode, array.ravel()))
    else:
        content = array.tobytes()
    return head | {"parameters": {"binary_data_size": len(content)}}, content
