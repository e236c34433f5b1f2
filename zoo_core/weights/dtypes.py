"""Raw bytes -> numpy, by safetensors' names for types. numpy has no bfloat16, so that becomes float32."""

import numpy as np

DTYPES = {
    "F64": "<f8",
    "F32": "<f4",
    "F16": "<f2",
    "BF16": "<u2",
    "I64": "<i8",
    "I32": "<i4",
    "I16": "<i2",
    "I8": "i1",
    "U8": "u1",
    "BOOL": "?",
}


def item_size(dtype: str) -> int:
    return np.dtype(DTYPES[dtype]).itemsize


def from_bytes(raw: bytes | memoryview, dtype: str) -> np.ndarray:
    values = np.frombuffer(raw, DTYPES[dtype])
    return np.left_shift(values, 16, dtype=np.uint32).view(np.float32) if dtype == "BF16" else values
