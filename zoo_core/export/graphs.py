"""Writes one graph as MindIR, ONNX or AIR, with as many free axes as the network allows, and checks it."""

import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import mindspore
import numpy as np
from mindspore import Tensor, nn

from zoo_core.api.task import Graph
from zoo_core.base.cache import scratch_folder
from zoo_core.base.console import say
from zoo_core.base.errors import UserError, counted
from zoo_core.config.settings import ExportOptions
from zoo_core.export.onnx.mindir import strict_syntax
from zoo_core.export.predicted import Predicted
from zoo_core.export.samples import Differs, RoundingCost, Run, Samples, Shapes, as_tuple, fixed_sizes
from zoo_core.ops.library import stock_operators
from zoo_core.ops.onnx import Untranslatable
from zoo_core.runtime.parameters import name_uniquely, set_training

# Sound encoders reach 0.2 in int8. On a few made-up inputs, whose outputs hardly differ, MobileNetV2 reaches 0.3.
_MOST_ERROR, _MOST_ERROR_ON_FEW_ROWS, _FEW_ROWS = 0.3, 0.5, 16

Writer = Callable[[Samples, Path], Run | None]
"""Writes the file, and gives what runs it, if anything here can."""


def write_graph(
    graph: Graph, other_length: Graph | None, options: ExportOptions, out: Path, real: Sequence[Predicted] = ()
) -> dict[str, Any]:
    """Returns its description. `other_length` is the same graph with examples of another length, if that is free."""
    set_training(graph.cell, False)
    name_uniquely(graph.cell)
    failures: list[Exception] = []
    for samples, write, price in _ways(graph, other_length, options, real):
        with scratch_folder() as scratch:
            file = scratch / (out.name if options.format == "onnx" else f"graph.{options.format}")
            try:
                with stock_operators():
                    run = write(samples, file)
                measured = {"largest_difference": samples.compare(run) if run else None}
            except Exception as error:  # MindSpore and ONNX Runtime each have their own kinds
                failures.append(error)
                continue
            if failures:
                say(f"{_reason(failures[0])}. So {price}.")
            if options.precision != "float32":
                measured = asdict(_round_weights(samples, write, file, options.precision))
            _keep(scratch, options.format, out)
        return {
            "file": out.name,
            "about": graph.about,
            "preprocessing": {"steps": list(graph.preprocessing)},
            "postprocessing": {"steps": list(graph.postprocessing)},
            "inputs": _described(samples.first.inputs, samples.inputs),
            "outputs": _described(samples.first.outputs, samples.outputs),
            **measured,
        }
    raise _refusal(failures, options)


def _ways(
    graph: Graph, other_length: Graph | None, options: ExportOptions, real: Sequence[Predicted]
) -> Iterator[tuple[Samples, Writer, str]]:
    """Yields the ways to write the graph, best first, each with a phrase that says what it gives up."""
    write: Writer = _write_with_mindspore
    if options.format == "air":
        yield Samples(graph, options.batch_size or 1, None, (), options.format), write, ""
        return
    if options.format == "onnx":
        from zoo_core.export.onnx import files

        write = files.write
    if other_length:
        yield Samples(graph, options.batch_size, other_length, real, options.format), write, ""
    samples = Samples(graph, options.batch_size, None, real, options.format)
    prices = ["its length is fixed"] if other_length else []
    yield samples, write, " and ".join(prices)
    if options.format == "onnx":
        if not options.batch_size:
            prices.append("the file takes a batch row by row")
            yield samples, partial(files.write, by_row=True), " and ".join(prices)
        if options.precision == "float32":
            yield samples, files.write_with_mindspore, " and ".join(["MindSpore's own exporter wrote it", *prices])


def _write_with_mindspore(samples: Samples, file: Path) -> Run | None:
    format = file.suffix[1:].upper()
    with strict_syntax():
        mindspore.export(samples.graph.cell, *samples.tensors(), file_name=str(file), file_format=format)
    if format == "AIR":
        return None
    cell = nn.GraphCell(mindspore.load(str(next(file.parent.glob("*.mindir")))))
    return lambda inputs: [output.asnumpy() for output in as_tuple(cell(*map(Tensor, inputs.values())))]


def _round_weights(samples: Samples, write: Any, file: Path, precision: str) -> RoundingCost:
    """The float32 graph has shown that the translation is right. This one replaces it."""
    for path in file.parent.iterdir():
        path.unlink()
    with stock_operators():
        run = write(samples, file, precision=precision)
    cost = samples.rounding_cost(run)
    inputs = counted(cost.rows, "row") if cost.rows else "random inputs"
    labels = "" if cost.changed_labels is None else f", and {cost.changed_labels} of their labels change"
    found = f"In {precision}, the outputs for {inputs} are off by {cost.relative_error:.1%} of their spread{labels}"
    if not cost.relative_error <= (_MOST_ERROR_ON_FEW_ROWS if cost.rows < _FEW_ROWS else _MOST_ERROR):
        wider = "bfloat16 or float32" if precision == "int8" else "float32"
        raise UserError(f"{found}. That is too much, so nothing was written. Use --precision {wider}.")
    say(f"{found}.")
    return cost


def _keep(scratch: Path, format: str, out: Path) -> None:
    for path in scratch.iterdir():
        if path.is_dir():  # MindIR keeps the weights of a model over 1 GB in a folder beside the graph
            shutil.copytree(path, out.with_name(f"{out.stem}_variables"), copy_function=shutil.copyfile)
        elif format == "onnx":
            shutil.copyfile(path, out.with_name(path.name))
        elif path.suffix == f".{format}":
            shutil.copyfile(path, out)


def _described(arrays: Mapping[str, np.ndarray], shapes: Shapes) -> list[dict[str, Any]]:
    return [
        {"name": name, "dtype": array.dtype.name, "rank": array.ndim, "shape": fixed_sizes(shapes[name])}
        for name, array in arrays.items()
    ]


def _reason(error: Exception) -> str:
    if isinstance(error, Untranslatable):
        return f"zoo cannot translate {error} to ONNX"
    line = next(filter(None, map(str.strip, str(error).splitlines())), type(error).__name__)[:300].rstrip(".")
    return line if isinstance(error, Differs) else f"The network could not be exported as asked: {line}"


def _refusal(failures: Sequence[Exception], options: ExportOptions) -> Exception:
    for error in failures:
        if isinstance(error, UserError | OSError | MemoryError):
            return error
    # Wrong outputs come first, then a missing translation. Among equals, the last attempt had the fewest free axes.
    error = max(
        reversed(failures), key=lambda failure: (isinstance(failure, Differs), isinstance(failure, Untranslatable))
    )
    if isinstance(error, Differs):
        remedy = error.remedy
    else:
        remedy = "Try fixed shapes, with --batch-size N --length N." if options.format == "mindir" else "Use mindir."
    refusal = UserError(f"{_reason(error)}, so nothing was written. {remedy}")
    refusal.__cause__ = error
    return refusal
