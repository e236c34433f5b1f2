"""Writes a MindIR or AIR file, and opens the first again."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import mindspore
import numpy as np
from mindspore import Tensor, nn

from zoo_core.export.failures import Unrunnable, first_line
from zoo_core.export.samples import Run, Samples, as_tuple
from zoo_core.export.tracing import compiling_for_export


def write_air(samples: Samples, file: Path) -> None:
    with compiling_for_export(traced := samples.tensors()):
        mindspore.export(samples.graph.cell, *traced, file_name=str(file), file_format="AIR")


def write_mindir(samples: Samples, file: Path) -> Run:
    with compiling_for_export(traced := samples.tensors()):
        mindspore.export(
            samples.graph.cell, *traced, file_name=str(file), file_format="MINDIR", custom_func=_skip_checks
        )
    try:
        cell = nn.GraphCell(mindspore.load(str(next(file.parent.glob("*.mindir")))))
    except RuntimeError as error:
        raise Unrunnable(f"MindSpore cannot load the file that it wrote ({first_line(error)})") from error

    def run(inputs: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        try:
            return [output.asnumpy() for output in as_tuple(cell(*map(Tensor, inputs.values())))]
        except (RuntimeError, ValueError, TypeError) as error:  # it compiles the graph now
            raise Unrunnable(f"MindSpore cannot run the file that it wrote ({first_line(error)})") from error

    return run


def _skip_checks(model: Any) -> None:
    """Leads each branch that only raises an error to the other one, since a loaded graph cannot hold a `raise`.

    With free axes, every check that a cell makes of its inputs' sizes is such a branch.
    """
    kinds = {f"REF::{primitive.name}": primitive.op_type for primitive in model.primitives}
    nodes = [node for graph in (model.graph, *model.functions) for node in graph.node]
    function_of = {node.output[0]: node.input[0] for node in nodes if kinds.get(node.op_type) == "Partial"}
    raising = {graph.name for graph in model.functions if any(kinds.get(n.op_type) == "raise" for n in graph.node)}
    constant_nodes = {node.output[0]: node for node in nodes if node.op_type == "Constant"}
    constants = {graph.name: constant_nodes.get(graph.output[0].name) for graph in model.functions}
    results = {}
    for switch in (node for node in nodes if kinds.get(node.op_type) == "Switch"):
        sound = [branch for branch in switch.input[1:] if function_of.get(branch, branch) not in raising]
        if len(sound) == 1:
            switch.input[1:] = sound * 2
            results[f"REF::{switch.output[0]}"] = constants.get(function_of.get(sound[0], sound[0]))
    # A check that has passed usually gives None, and MindSpore cannot run a call that gives nothing.
    for call in nodes:
        if (constant := results.get(call.op_type)) is not None:
            name, output = call.name, call.output[0]
            call.CopyFrom(constant)
            call.name, call.output[0] = name, output
