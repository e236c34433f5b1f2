"""Turns a graph of values into ONNX's messages."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from importlib.metadata import version
from typing import Any

import numpy as np
import onnx
from onnx import helper

from zoo_core.ops.onnx import BFLOAT16, Body, Node, Tensor, Value

OPSET, _IR_VERSION = 20, 9
_SMALL = 1024

Ends = Mapping[str, Sequence[int | str | None]]
"""The names of a graph's inputs or outputs, with their shapes. A text names a free axis."""


def model_of(body: Body, inputs: Ends, outputs: Ends, weights: Mapping[str, np.ndarray]) -> onnx.ModelProto:
    """`weights` only lends its names to the constants."""
    writer = _Writer(weights)
    writer.names |= zip(body.inputs, inputs, strict=True)
    graph = writer.graph(body, list(outputs))
    model = helper.make_model(
        graph,
        ir_version=_IR_VERSION,
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name="zoo",
        producer_version=version("mindzoo"),
    )
    for name, array in writer.constants.values():
        # A tied output table is a view of the word table. The runtime transposes that once, as it loads the file.
        if array.ndim == 2 and not array.flags.c_contiguous and (tied := _stored(array.T, writer)):
            model.graph.node.insert(0, helper.make_node("Transpose", [tied], [name], name))
            continue
        model.graph.initializer.add(
            name=name, dims=array.shape, data_type=_element_type(array.dtype), raw_data=array.tobytes()
        )
    shapes = {**inputs, **outputs}
    for end in (*model.graph.input, *model.graph.output):
        end.CopyFrom(helper.make_tensor_value_info(end.name, end.type.tensor_type.elem_type, shapes[end.name]))
    return model


def _stored(array: np.ndarray, writer: "_Writer") -> str | None:
    """Returns the name of a constant that is written as it lies in memory."""
    name, found = writer.constants.get(identity(array), (None, array))
    return name if found.flags.c_contiguous else None


def row_by_row(model: onnx.ModelProto, inputs: Ends, outputs: Ends) -> None:
    """Makes a model of one row take any number of them, in a Scan."""
    body = model.graph
    types = {end.name: end.type.tensor_type.elem_type for end in (*body.input, *body.output)}
    rename(body, {name: f"{name}/row" for name in (*inputs, *outputs)})

    def reshape(source: str, shape: Sequence[Any], target: str) -> list[onnx.NodeProto]:
        value = onnx.numpy_helper.from_array(np.array(shape, np.int64))
        constant = helper.make_node("Constant", [], [f"{target}/shape"], value=value)
        return [constant, helper.make_node("Reshape", [source, f"{target}/shape"], [target])]

    before = [node for name, shape in inputs.items() for node in reshape(name, [-1, 1, *shape[1:]], f"{name}/rows")]
    after = [node for name, shape in outputs.items() for node in reshape(f"{name}/rows", [-1, *shape[1:]], name)]
    stacked = ([f"{name}/rows" for name in ends] for ends in (inputs, outputs))
    scan = helper.make_node("Scan", *stacked, body=body, num_scan_inputs=len(inputs))
    ends = (
        [helper.make_tensor_value_info(name, types[name], shapes[name]) for name in shapes]
        for shapes in (inputs, outputs)
    )
    model.graph.CopyFrom(helper.make_graph([*before, scan, *after], "rows", *ends))


def rename(graph: onnx.GraphProto, names: Mapping[str, str]) -> None:
    for end in (*graph.input, *graph.output):
        end.name = names.get(end.name, end.name)
    for node in graph.node:
        for wires in (node.input, node.output):
            wires[:] = [names.get(wire, wire) for wire in wires]
        for attribute in node.attribute:
            if attribute.HasField("g"):
                rename(attribute.g, names)


def identity(array: np.ndarray) -> Hashable:
    """Small arrays are the same if they are equal, and large ones if they are the same view of the same memory."""
    content = array.tobytes() if array.nbytes <= _SMALL else (array.ctypes.data, array.strides)
    return array.dtype, array.shape, content


class _Writer:
    def __init__(self, weights: Mapping[str, np.ndarray]) -> None:
        self._paths = {array.ctypes.data: path for path, array in weights.items()}
        self.names: dict[Value, str] = {}
        self.constants: dict[Hashable, tuple[str, np.ndarray]] = {}
        self._outputs = 0

    def graph(self, body: Body, output_names: Sequence[str] = ()) -> onnx.GraphProto:
        inputs = [_info(self._name(value), value) for value in body.inputs]
        inside = sorted((node for node in _needed(body) if node.serial > body.since), key=lambda node: node.serial)
        nodes = [self._node(node) for node in inside]
        outputs = []
        # An output must be a node's own: it may not be an input, a constant, or another output as well.
        for number, value in enumerate(body.outputs):
            self._outputs += 1
            name = output_names[number] if output_names else f"result/{self._outputs}"
            nodes.append(helper.make_node("Identity", [self._name(value)], [name]))
            outputs.append(helper.make_tensor_value_info(name, _element_type(value.dtype), None))
        shaped = [
            _info(self._name(value), value) for node in inside for value in node.outputs if value.shape is not None
        ]
        return helper.make_graph(nodes, "network", inputs, outputs, value_info=shaped)

    def _node(self, node: Node) -> onnx.NodeProto:
        attributes = {name: self._attribute(value) for name, value in node.attributes.items()}
        inputs, outputs = ([self._name(value) for value in side] for side in (node.inputs, node.outputs))
        return helper.make_node(node.kind, inputs, outputs, outputs[0], **attributes)

    def _attribute(self, value: Any) -> Any:
        if isinstance(value, Body):
            return self.graph(value)
        if isinstance(value, np.dtype):
            return _element_type(value)
        return int(value) if isinstance(value, bool) else value

    def _name(self, value: Tensor | None) -> str:
        if value is None:
            return ""
        if isinstance(value, Value):
            return self.names.setdefault(value, f"{value.node.kind if value.node else 'carried'}/{len(self.names)}")
        name = f"{self._paths.get(value.ctypes.data, 'constant')}/{len(self.constants)}"
        return self.constants.setdefault(identity(value), (name, value))[0]


def _needed(body: Body) -> set[Node]:
    """Returns the nodes that a body needs, with those of enclosing graphs and without those of inner bodies."""
    found: set[Node] = set()
    waiting = list(_producers(body.outputs))
    while waiting:
        if (node := waiting.pop()) not in found:
            found.add(node)
            if node.serial > body.since:
                waiting += _producers(node.inputs)
                for inner in node.attributes.values():
                    if isinstance(inner, Body):
                        waiting += [outer for outer in _needed(inner) if outer.serial < inner.since]
    return found


def _producers(values: Sequence[Tensor | None]) -> Iterator[Node]:
    return (value.node for value in values if isinstance(value, Value) and value.node)


def _info(name: str, value: Value) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, _element_type(value.dtype), value.shape)


def _element_type(dtype: np.dtype) -> int:
    return onnx.TensorProto.BFLOAT16 if dtype == BFLOAT16 else helper.np_dtype_to_tensor_dtype(dtype)
