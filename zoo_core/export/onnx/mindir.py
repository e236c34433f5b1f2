"""Traces a cell, and reads the MindIR of it into plain Python."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import mindspore
import numpy as np
from mindspore import Tensor, nn
from mindspore.graph.api import _cell_graph_executor
from mindspore.train import mind_ir_pb2

from zoo_core.base.cache import scratch_folder
from zoo_core.export.tracing import compiling_for_export
from zoo_core.ops.library import traced_for_onnx
from zoo_core.ops.onnx import Shape, Untranslatable
from zoo_core.runtime.cell_errors import authors_line

_UNKNOWN_RANK = -2
_KINDS = mind_ir_pb2.AttributeProto.AttributeType
_DTYPES = {
    number: np.dtype({"FLOAT": "float32"}.get(name, name.lower()))
    for name, number in mind_ir_pb2.TensorProto.DataType.items()
    if name not in ("UNDEFINED", "STRING", "BFLOAT16", "QINT4X2")
}
_listings = count()

ORDER = object()
"""Stands for MindIR's monads, which only put side effects in order."""


@dataclass(frozen=True)
class Type:
    dtype: np.dtype
    shape: Shape | None


@dataclass(frozen=True)
class Instruction:
    name: str
    operator: str
    """A primitive's name, or if `calls` that of a function or of the value that holds one."""
    calls: bool
    inputs: Sequence[str]
    attributes: Mapping[str, Any]
    type: Any
    """A Type, a tuple of them, or None."""
    scope: str
    """The path of its cell, with a name of its own."""


@dataclass(frozen=True)
class Function:
    name: str
    inputs: Sequence[str]
    steps: Sequence[Instruction]
    output: str


@dataclass(frozen=True)
class Module:
    main: Function
    constants: Mapping[str, Any]
    """The constants by name: numbers, tuples, arrays and the other functions."""
    weights: Mapping[str, np.ndarray]


def _compile(cell: nn.Cell, inputs: Sequence[Tensor], purpose: str) -> tuple[Any, Mapping[str, Tensor]]:
    """Does what `mindspore.export` does before it writes every weight to a file, and returns the weights beside it.

    A cell keeps a graph for each phase. This one has markers, so a MindIR file must not be written from it.
    """
    with traced_for_onnx(), compiling_for_export(inputs):
        phase, _ = _cell_graph_executor.compile(cell, *inputs, phase=f"export.mindir.{purpose}", do_convert=False)
        stream = _cell_graph_executor._get_func_graph_proto(cell, phase, "mind_ir")
    # The graph also knows those that no cell holds, such as the state of `mint`'s dropout.
    weights = _cell_graph_executor._graph_executor.get_params(phase) | cell.parameters_dict()
    return mind_ir_pb2.ModelProto.FromString(stream), weights


def line_of(cell: nn.Cell, inputs: Sequence[Tensor], scope: str | None) -> str | None:
    """Finds the author's line of an instruction. MindIR has no lines, so this compiles again, with a listing."""
    if scope is None:
        return None
    with scratch_folder() as scratch:
        before = {name: mindspore.get_context(name) for name in ("save_graphs", "save_graphs_path")}
        mindspore.set_context(save_graphs=1, save_graphs_path=str(scratch))
        try:
            _compile(cell, inputs, f"listing{next(_listings)}")
        finally:
            mindspore.set_context(**before)
        listing = "".join(file.read_text(errors="replace") for file in scratch.rglob("*_validate_*.ir"))
    frames = re.search(rf"# Fullname with scope: \({re.escape(scope)}\)((\s+# .*)*)", listing)
    return authors_line(frames[1]) if frames else None


def trace(cell: nn.Cell, inputs: Sequence[Tensor]) -> Module:
    model, parameters = _compile(cell, inputs, "onnx")
    weights = {weight.name: parameters[weight.name.partition(":")[2]].asnumpy() for weight in model.graph.parameter}
    constants: dict[str, Any] = dict(weights)
    primitives = {f"REF::{primitive.name}": primitive for primitive in model.primitives}
    for graph in (model.graph, *model.functions):
        steps = []
        for node in graph.node:
            if node.op_type == "Constant":
                constants[node.output[0]] = _constant(node.attribute[0])
                continue
            type = next((_type(attribute) for attribute in node.attribute if attribute.name == "shape"), None)
            primitive = primitives.get(node.op_type)
            operator = primitive.op_type if primitive else node.op_type.removeprefix("REF::")
            attributes = (
                {attribute.name: _constant(attribute) for attribute in primitive.attribute} if primitive else {}
            )
            step = Instruction(node.output[0], operator, not primitive, list(node.input), attributes, type, node.domain)
            steps.append(step)
        constants[graph.name] = Function(
            graph.name, [argument.name for argument in graph.input], steps, graph.output[0].name
        )
    return Module(constants[model.graph.name], constants, {k.partition(":")[2]: array for k, array in weights.items()})


def _constant(proto: Any) -> Any:
    """A scalar has a field of its own, but as an item of a tuple it stands in a list of one."""
    match _KINDS.Name(proto.type):
        case "TUPLE" | "LIST":
            return tuple(map(_constant, proto.values))
        case "TENSORS" | "TENSOR" if proto.tensors and proto.tensors[0].data_type in _DTYPES:
            found = proto.tensors[0]
            is_type = not found.raw_data and 0 not in found.dims
            dtype = _DTYPES[found.data_type]
            return dtype if is_type else np.frombuffer(found.raw_data, dtype).reshape(found.dims)
        case "STRING":
            return next(iter(proto.strings), proto.s).decode(errors="replace")
        case "BOOL":
            return bool(next(iter(proto.ints), proto.i))
        case "FLOAT":
            return next(iter(proto.floats), proto.f)
        case "DOUBLE":
            return next(iter(proto.doubles), proto.d)
        case "UMONAD" | "IOMONAD":
            return ORDER
        case kind:
            return next(iter(proto.ints), proto.i) if "INT" in kind else None


def _type(proto: Any) -> Any:
    kind = _KINDS.Name(proto.type)
    if kind in ("TUPLE", "LIST"):
        return tuple(map(_type, proto.values))
    if not proto.tensors or (kind == "SCALAR" and proto.tensors[0].data_type not in _DTYPES):
        return None
    found = proto.tensors[0]
    if found.data_type not in _DTYPES:
        raise Untranslatable(f"a tensor of {mind_ir_pb2.TensorProto.DataType.Name(found.data_type).lower()}")
    dims = [] if kind == "SCALAR" else found.dims
    return Type(_DTYPES[found.data_type], None if _UNKNOWN_RANK in dims else tuple(d if d >= 0 else None for d in dims))
