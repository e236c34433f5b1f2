"""Stores the large weights of an ONNX graph as int8 or bfloat16."""

from collections.abc import Hashable

import numpy as np

from zoo_core.export.onnx.protos import identity
from zoo_core.ops.onnx import BFLOAT16, FLOAT32, INT64, Tensor, Value, cast, op, reshape
from zoo_core.ops.precision import bfloat16_bits

_SMALLEST = 1024  # a smaller weight, such as that of a last layer, gains nothing
_INT8, _UINT8, _INT32 = np.dtype(np.int8), np.dtype(np.uint8), np.dtype(np.int32)
_WEIGHT_PLACES = {"MatMul": 1, "Conv": 1, "Gather": 0}


class Narrowing:
    """Rewrites the products, convolutions and table look-ups of one graph."""

    def __init__(self, precision: str) -> None:
        self._precision = precision
        self._done: dict[Hashable, tuple[np.ndarray, ...]] = {}

    def __call__(self, value: Value) -> Value:
        node = value.node
        if node and node.kind == "Add" and isinstance(first := node.inputs[0], Value) and first.shape is None:
            narrowed = self(first)  # a dense layer that came as one operator
            return value if narrowed is first else op("Add", narrowed, node.inputs[1])
        if not node or node.kind not in _WEIGHT_PLACES:
            return value
        inputs, place = list(node.inputs), _WEIGHT_PLACES[node.kind]
        weight, other = inputs[place], inputs[1 - place]
        if not (isinstance(weight, np.ndarray) and weight.dtype == FLOAT32 and weight.size >= _SMALLEST):
            return value
        assert other is not None
        if self._precision == "bfloat16":
            inputs[place] = op("Cast", self._bfloat16(weight), dtype=FLOAT32, to=FLOAT32)
        elif node.kind == "MatMul" and weight.ndim == 2:
            return self._integer_product(other, weight)
        elif node.kind == "Gather" and weight.ndim == 2 and weight.shape[1] > 4 and node.attributes.get("axis") == 0:
            steps, scales = self._int8(weight, (1,), 127)
            return op("Mul", cast(op("Gather", steps, other), FLOAT32), op("Gather", scales, other))
        else:  # ONNX Runtime's integer convolution is slower than its float one, so only the file gains
            steps, scales = self._int8(weight, tuple(range(1, weight.ndim)), 127)
            inputs[place] = op("Cast", steps, dtype=FLOAT32, to=FLOAT32) * scales
        return op(node.kind, *inputs, **node.attributes)

    def _integer_product(self, values: Tensor, weight: np.ndarray) -> Value:
        """Each row of `values` has its own scale, so that its result does not depend on the others in its batch."""
        # Weights use 7 bits: on a CPU without VNNI, the sum of two full products saturates.
        steps, scales = self._int8(weight, (0,), 63)
        rows = reshape(values, (-1, len(weight)))
        high, low = (op(kind, rows, (1,), keepdims=False) for kind in ("ReduceMax", "ReduceMin"))
        row_scales, zero = op("Max", high, op("Neg", low), 1e-30) / 127, np.array(128, _UINT8)
        zeros = op("Expand", zero, op("Shape", high, dtype=INT64))
        codes = op("QuantizeLinear", rows, row_scales, zeros, dtype=_UINT8, axis=0)
        sums = op("MatMulInteger", codes, steps, zero, dtype=_INT32)
        result = op("Mul", cast(sums, FLOAT32), scales[0]) * op("Unsqueeze", row_scales, (1,))
        if values.shape is not None and len(values.shape) == 2:
            return result
        shape = op("Concat", op("Shape", values, dtype=INT64, end=-1), (weight.shape[1],), axis=0)
        return op("Reshape", result, shape)

    def _int8(self, weight: np.ndarray, axes: tuple[int, ...], most: int) -> tuple[np.ndarray, np.ndarray]:
        """Whole numbers up to `most`, and a scale for those that lie along `axes`."""
        if (key := (identity(weight), axes)) not in self._done:
            scales = np.maximum(np.abs(weight).max(axes, keepdims=True), 1e-30) / np.float32(most)
            self._done[key] = np.rint(weight / scales).astype(_INT8), scales, weight
        return self._done[key][0], self._done[key][1]

    def _bfloat16(self, weight: np.ndarray) -> np.ndarray:
        if (key := identity(weight)) not in self._done:
            self._done[key] = bfloat16_bits(weight).view(BFLOAT16), weight
        return self._done[key][0]
