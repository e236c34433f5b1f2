"""Writes an ONNX file, and opens it again in ONNX Runtime."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

import mindspore
import numpy as np
import onnx
import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as statuses

from zoo_core.base.cache import scratch_folder
from zoo_core.export.failures import NoTranslation, Unrunnable, first_line
from zoo_core.export.onnx import protos
from zoo_core.export.onnx.mindir import line_of, trace
from zoo_core.export.onnx.precision import Narrowing
from zoo_core.export.onnx.translation import UntranslatableStep, translate
from zoo_core.export.samples import Run, Samples
from zoo_core.export.tracing import compiling_for_export
from zoo_core.ops.onnx import Untranslatable, Value

_LARGEST_FILE = 2**31 - 2**26  # protobuf holds 2 GB, so the weights of a larger model go into FILE.data
_REFUSALS = (
    statuses.Fail,
    statuses.InvalidArgument,
    statuses.InvalidGraph,
    statuses.NotImplemented,
    statuses.RuntimeException,
)


def write(samples: Samples, file: Path, *, by_row: bool = False, precision: str = "float32") -> Run:
    """`by_row` is for a network that can be traced only at a fixed batch size."""
    traced = samples.tensors(1 if by_row else None)
    inputs = [
        Value(example.dtype, tuple(size if size >= 0 else None for size in tensor.shape))
        for example, tensor in zip(samples.first.inputs.values(), traced, strict=True)
    ]
    try:
        program = trace(samples.graph.cell, traced)
        body = translate(program, inputs, None if precision == "float32" else Narrowing(precision))
    except Untranslatable as error:
        scope = error.scope if isinstance(error, UntranslatableStep) else None
        find_line = partial(line_of, samples.graph.cell, traced, scope)
        raise NoTranslation(f"zoo cannot translate {error} to ONNX", find_line) from error
    ins, outs = samples.inputs, samples.outputs
    if by_row:
        ins, outs = ({name: [1, *shape[1:]] for name, shape in shapes.items()} for shapes in (ins, outs))
    return _saved(protos.model_of(body, ins, outs, program.weights), samples, file, by_row)


def write_with_mindspore(samples: Samples, file: Path) -> Run:
    """Writes a network with an operator that only MindSpore's exporter knows."""
    by_row = not samples.batch_size
    traced = samples.tensors(1 if by_row else None)
    with scratch_folder() as scratch:
        with compiling_for_export(traced):
            mindspore.export(samples.graph.cell, *traced, file_name=str(scratch / "graph.onnx"), file_format="ONNX")
        model = onnx.load(scratch / "graph.onnx")
    weights = {tensor.name for tensor in model.graph.initializer}
    ends = [end.name for end in (*model.graph.input, *model.graph.output) if end.name not in weights]
    names = [*samples.inputs, *samples.outputs]
    if len(ends) != len(names):
        raise Unrunnable("MindSpore's own exporter wrote a file with other inputs or outputs than the network's")
    protos.rename(model.graph, dict(zip(ends, names, strict=True)))
    return _saved(model, samples, file, by_row)


def _saved(model: onnx.ModelProto, samples: Samples, file: Path, by_row: bool) -> Run:
    if by_row:
        if not all(isinstance(size, int) for shape in samples.outputs.values() for size in shape[1:]):
            raise Unrunnable("The rows of an output differ in shape, so a file cannot take them one by one")
        protos.row_by_row(model, samples.inputs, samples.outputs)
    model.doc_string = samples.graph.about
    large = sum(len(weight.raw_data) for weight in model.graph.initializer) > _LARGEST_FILE
    onnx.save(model, str(file), "protobuf", save_as_external_data=large, location=f"{file.name}.data")
    return open_session(file)


def open_session(file: Path) -> Run:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    try:
        session = onnxruntime.InferenceSession(str(file), options, ["CPUExecutionProvider"])
    except _REFUSALS as error:
        raise Unrunnable(f"ONNX Runtime cannot load the file ({first_line(error)})") from error

    def run(inputs: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        try:
            return session.run(None, dict(inputs))
        except _REFUSALS as error:
            raise Unrunnable(f"ONNX Runtime cannot run the file ({first_line(error)})") from error

    return run
