"""Tensors as the Open Inference Protocol sends them: in JSON, or as bytes that follow it."""

import math
import struct
from collections.abc import Iterator
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, Field

from zoo_core.serving.limits import Refusal

_NUMBERS = {
    "BOOL": np.dtype("?"),
    **{f"FP{8 * size}": np.dtype(f"<f{size}") for size in (2, 4, 8)},
    **{f"INT{8 * size}": np.dtype(f"<i{size}") for size in (1, 2, 4, 8)},
    **{f"UINT{8 * size}": np.dtype(f"<u{size}") for size in (1, 2, 4, 8)},
}
_LENGTH = struct.Struct("<I")  # stands before each element of a binary BYTES tensor
_MOST_ELEMENTS = 2**22


class Tensor(BaseModel):
    name: str
    shape: list[Annotated[int, Field(ge=0, le=_MOST_ELEMENTS)]] = Field(max_length=8)
    datatype: str
    parameters: dict[str, Any] | None = None
    data: list[Any] | None = None


def decode(tensors: list[Tensor], binary: bytes) -> dict[str, np.ndarray]:
    """By name. BYTES become an array of objects: strings from JSON, and bytes from the binary part."""
    arrays, start = {}, 0
    for tensor in tensors:
        size = (tensor.parameters or {}).get("binary_data_size")
        try:
            if tensor.name in arrays:
                raise ValueError("it is given twice")
            if tensor.datatype != "BYTES" and tensor.datatype not in _NUMBERS:
                raise ValueError(f"its datatype must be one of BYTES, {', '.join(_NUMBERS)}")
            if math.prod(max(length, 1) for length in tensor.shape) > _MOST_ELEMENTS:
                raise Refusal(413, f"The input {tensor.name} has more than {_MOST_ELEMENTS:,} elements. Split it.")
            if size is None:
                flat = _from_json(tensor)
            elif type(size) is int and 0 <= size <= len(binary) - start:
                flat, start = _from_bytes(tensor, binary[start : start + size]), start + size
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
    values = np.array(tensor.data, object).ravel()
    allowed = {"BYTES": (str,), "BOOL": (bool,)}.get(
        tensor.datatype, (int, float) if "FP" in tensor.datatype else (int,)
    )
    if not all(type(value) in allowed for value in values):
        raise ValueError(f"not all of its data is {tensor.datatype}")
    return values


def _from_bytes(tensor: Tensor, content: bytes) -> np.ndarray:
    if tensor.datatype != "BYTES":
        return np.frombuffer(content, _NUMBERS[tensor.datatype])
    return np.fromiter(_elements(content, math.prod(tensor.shape)), object)


def _elements(content: bytes, count: int) -> Iterator[bytes]:
    end = 0
    for _ in range(count):
        start = end + _LENGTH.size
        end = start + _LENGTH.unpack_from(content, end)[0]
        yield content[start:end]
    if end != len(content):
        raise ValueError("the lengths of its elements do not add up to its size")


def datatype_of(array: np.ndarray) -> str:
    return next((name for name, dtype in _NUMBERS.items() if dtype == array.dtype), "BYTES")


def encode(name: str, array: np.ndarray, *, binary: bool) -> tuple[dict[str, Any], bytes]:
    """Its part of the JSON, and of the bytes that follow. An array of objects holds strings."""
    head = {"name": name, "datatype": datatype_of(array), "shape": array.shape}
    if not binary:
        return head | {"data": array.ravel().tolist()}, b""
    if array.dtype == object:
        content = b"".join(_LENGTH.pack(len(own)) + own for own in map(str.encode, array.ravel()))
    else:
        content = array.tobytes()
    return head | {"parameters": {"binary_data_size": len(content)}}, content
