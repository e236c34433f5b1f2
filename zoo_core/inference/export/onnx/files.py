"""Writes an ONNX file, and opens it again in ONNX Runtime."""

from pathlib import Path

import onnx
import onnxruntime

from zoo_core.inference.export.onnx import engine_exporter, protos
from zoo_core.inference.export.onnx.mindir import trace
from zoo_core.inference.export.onnx.precision import Narrowing
from zoo_core.inference.export.onnx.translation import translate
from zoo_core.inference.export.onnx.values import Value
from zoo_core.inference.export.samples import Run, Samples, Shapes


def write(samples: Samples, file: Path, *, by_row: bool = False, precision: str = "float32") -> Run:
    """`by_row` is for a network that can be traced only at a fixed batch size."""
    traced = samples.tensors(1 if by_row else None)
    program = trace(samples.graph.cell, traced)
    inputs = [
        Value(example.dtype, tuple(size if size >= 0 else None for size in tensor.shape))
        for example, tensor in zip(samples.first.inputs.values(), traced, strict=True)
    ]
    body = translate(program, inputs, None if precision == "float32" else Narrowing(precision))
    ins, outs = _ends(samples, by_row)
    return _saved(protos.model_of(body, ins, outs, program.weights), samples, file, by_row)


def write_with_mindspore(samples: Samples, file: Path) -> Run:
    """Writes a network with an operator that only MindSpore's exporter knows."""
    by_row = not samples.batch_size
    model = engine_exporter.export(samples.graph.cell, samples.tensors(1 if by_row else None))
    weights = {tensor.name for tensor in model.graph.initializer}
    ends = [end.name for end in (*model.graph.input, *model.graph.output) if end.name not in weights]
    protos.rename(model.graph, dict(zip(ends, [*samples.inputs, *samples.outputs], strict=True)))
    return _saved(model, samples, file, by_row)


def _ends(samples: Samples, by_row: bool) -> list[Shapes]:
    ends = [samples.inputs, samples.outputs]
    return [{name: [1, *shape[1:]] for name, shape in shapes.items()} for shapes in ends] if by_row else ends


def _saved(model: onnx.ModelProto, samples: Samples, file: Path, by_row: bool) -> Run:
    if by_row:
        protos.row_by_row(model, samples.inputs, samples.outputs)
    model.doc_string = samples.graph.about
    protos.save(model, file)
    return open_session(file)


def open_session(file: Path) -> Run:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = onnxruntime.InferenceSession(str(file), options, ["CPUExecutionProvider"])
    return lambda inputs: session.run(None, dict(inputs))
