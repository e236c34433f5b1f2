"""Writes one graph as MindIR, ONNX or AIR, with as many free axes as the network allows, and checks it."""

import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from zoo_core.api.task import Graph
from zoo_core.base.cache import scratch_folder
from zoo_core.base.console import say
from zoo_core.base.errors import UserError, counted
from zoo_core.config.settings import ExportOptions
from zoo_core.export.failures import Differs, Failure, NoTranslation
from zoo_core.export.mindspore_files import write_air, write_mindir
from zoo_core.export.predicted import Predicted
from zoo_core.export.samples import RoundingCost, Run, Samples, Shapes, fixed_sizes
from zoo_core.runtime.parameters import name_uniquely, set_training

# Sound encoders reach 0.2 in int8. On a few made-up inputs, whose outputs hardly differ, MobileNetV2 reaches 0.3.
_MOST_ERROR, _MOST_ERROR_ON_FEW_ROWS, _FEW_ROWS = 0.3, 0.5, 16


@dataclass(frozen=True)
class _Way:
    samples: Samples
    write: Callable[..., Run | None]
    """Takes the samples and a path, writes the file, and gives what runs it, if anything here can."""
    prices: Sequence[str] = ()
    """What this way gives up."""


def write_graph(
    graph: Graph, other_length: Graph | None, options: ExportOptions, out: Path, real: Sequence[Predicted] = ()
) -> dict[str, Any]:
    """Returns its description. `other_length` is the same graph with examples of another length, if that is free."""
    set_training(graph.cell, False)
    name_uniquely(graph.cell)
    ways = partial(_ways, graph, other_length, real, options)
    failures: list[Failure] = []
    with scratch_folder() as scratch:
        file = scratch / (out.name if options.format == "onnx" else f"graph.{options.format}")
        if not (written := _write_first(ways(options.format), file, failures)):
            raise _refusal(failures, lambda: options.format != "mindir" and _can_be_mindir(ways("mindir")))
        way, difference = written
        if failures:
            say(f"{_reason(failures[0])} So {' and '.join(way.prices)}.")
        measured = {"largest_difference": difference}
        if _is_rounded(options):
            measured = asdict(_round_weights(way, file, options.precision))
        _keep(scratch, options.format, out)
    return {
        "file": out.name,
        "about": graph.about,
        "preprocessing": {"steps": list(graph.preprocessing)},
        "postprocessing": {"steps": list(graph.postprocessing)},
        "inputs": _described(way.samples.first.inputs, way.samples.inputs),
        "outputs": _described(way.samples.first.outputs, way.samples.outputs),
        **measured,
    }


def _ways(
    graph: Graph, other_length: Graph | None, real: Sequence[Predicted], options: ExportOptions, format: str
) -> Iterator[_Way]:
    """Yields the ways to write the graph, best first."""
    if format == "air":
        yield _Way(Samples(graph, options.batch_size or 1, None, (), format), write_air)
        return
    write = write_mindir
    if format == "onnx":
        from zoo_core.export.onnx import files

        write = files.write
    if other_length:
        yield _Way(Samples(graph, options.batch_size, other_length, real, format), write)
    samples = Samples(graph, options.batch_size, None, real, format)
    prices = ("its length is fixed",) if other_length else ()
    yield _Way(samples, write, prices)
    if format == "mindir":
        if not options.batch_size:
            price = "the file takes one row at a time, or as many as `zoo export --batch-size N` says"
            yield _Way(Samples(graph, 1, None, real, format), write, (*prices, price))
        return
    by_row = () if options.batch_size else ("the file takes a batch row by row",)
    if by_row:
        yield _Way(samples, partial(files.write, by_row=True), (*prices, *by_row))
    if not _is_rounded(options):
        yield _Way(samples, files.write_with_mindspore, ("MindSpore's own exporter wrote it", *prices, *by_row))


def _is_rounded(options: ExportOptions) -> bool:
    return options.precision not in ("", "float32")


def _write_first(ways: Iterator[_Way], file: Path, failures: list[Failure]) -> tuple[_Way, float | None] | None:
    """Returns the first way whose file is right, with its largest difference. `failures` gets those of the others."""
    for way in ways:
        _empty(file.parent)
        try:
            run = way.write(way.samples, file)
            return way, way.samples.compare(run) if run else None
        except Failure as failure:
            failures.append(failure)
    return None


def _empty(folder: Path) -> None:
    shutil.rmtree(folder)
    folder.mkdir(mode=0o700)


def _can_be_mindir(ways: Iterator[_Way]) -> bool:
    with scratch_folder() as scratch:
        return _write_first(ways, scratch / "graph.mindir", []) is not None


def _round_weights(way: _Way, file: Path, precision: str) -> RoundingCost:
    """The float32 graph has shown that the translation is right. This one replaces it."""
    _empty(file.parent)
    run = way.write(way.samples, file, precision=precision)
    assert run is not None
    cost = way.samples.rounding_cost(run)
    inputs = counted(cost.rows, "row") if cost.rows else "random inputs"
    labels = "" if cost.changed_labels is None else f", and {cost.changed_labels} of their labels change"
    found = f"In {precision}, the outputs for {inputs} are off by {cost.relative_error:.1%} of their spread{labels}"
    usual_limit = _MOST_ERROR_ON_FEW_ROWS if cost.rows < _FEW_ROWS else _MOST_ERROR
    if not cost.relative_error <= (way.samples.graph.most_rounding_error or usual_limit):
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


def _reason(failure: Failure, outcome: str = "") -> str:
    line = failure.find_line()
    return f"{failure}{outcome}.{f' See {line}.' if line else ''}"


def _refusal(failures: Sequence[Failure], can_be_mindir: Callable[[], bool]) -> UserError:
    """It offers MindIR only after it has written and checked such a file."""
    # Wrong outputs come first, then a missing translation. Among equals, the last attempt had the fewest free axes.
    failure = max(reversed(failures), key=lambda each: (isinstance(each, Differs), isinstance(each, NoTranslation)))
    if can_be_mindir():
        other = "`zoo export --format mindir` works for this network."
    else:
        other = "`zoo export --format ckpt` writes its weights alone."
    refusal = UserError(f"{_reason(failure, ', so nothing was written')} {failure.remedy} {other}")
    refusal.__cause__ = failure
    return refusal
