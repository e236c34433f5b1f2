"""Writes one graph as MindIR, ONNX or AIR, and holds the file to the cell on inputs that were not traced."""

import contextlib
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import mindspore
import numpy as np
from mindspore import Tensor, nn

from zoo_core.data.keys import generator
from zoo_core.engine import Compiled, eager, name_uniquely, set_training
from zoo_core.errors import UserError
from zoo_core.export import onnx_files
from zoo_core.folders import scratch_folder
from zoo_core.task import Graph

_TOLERANCE = 1e-4
_TRACED_BATCH, _CHECKED_BATCH = 2, 3


def write_graph(graph: Graph, format: str, out: Path, batch_size: int | None, *, fixed_length: bool) -> dict[str, Any]:
    """Returns its description."""
    set_training(graph.cell, False)
    name_uniquely(graph.cell)
    size = batch_size or (None if format == "mindir" else 1)
    traced = graph.example(size or _TRACED_BATCH, generator("traced"))
    free = {
        name: [
            *([] if size else [0]),
            *(graph.free_axes.get(name, ()) if format == "mindir" and not fixed_length else ()),
        ]
        for name in traced
    }
    shapes = {name: [None if n in free[name] else d for n, d in enumerate(own.shape)] for name, own in traced.items()}
    fresh = graph.example(size or _CHECKED_BATCH, generator("fresh"))
    with eager():
        expected = _as_tuple(Compiled(graph.cell)(*fresh.values()))
    with scratch_folder() as scratch:
        file = scratch / f"graph.{format}"
        _export(graph, format, file, traced, shapes)
        difference = None if format == "air" else _compare(graph, _reloaded_outputs(file, fresh), expected)
        for path in scratch.iterdir():  # MindIR keeps the weights of a model over 1 GB in a folder beside the graph
            if path.is_dir():
                shutil.copytree(path, out.with_name(f"{out.stem}_variables"), copy_function=shutil.copyfile)
            elif path.suffix == file.suffix:
                shutil.copyfile(path, out)
    lengths = {name for name, axes in free.items() if set(axes) - {0}}
    return {
        "file": out.name,
        "about": graph.about,
        "inputs": [{"name": name, "dtype": own.dtype.name, "shape": shapes[name]} for name, own in traced.items()],
        "outputs": [
            {"name": name, "dtype": own.dtype.name, "rank": own.ndim}
            | ({} if lengths else {"shape": [size, *own.shape[1:]]})
            for name, own in zip(graph.outputs, expected, strict=True)
        ],
        "largest_difference": difference,
    }


def _export(
    graph: Graph, format: str, file: Path, traced: Mapping[str, np.ndarray], shapes: Mapping[str, list[int | None]]
) -> None:
    tensors = {name: Tensor(values) for name, values in traced.items()}
    inputs = [Tensor(shape=shapes[name], dtype=t.dtype) if None in shapes[name] else t for name, t in tensors.items()]
    try:
        with onnx_files.stand_ins(graph.cell) if format == "onnx" else contextlib.nullcontext():
            mindspore.export(graph.cell, *inputs, file_name=str(file), file_format=format.upper())
    except (RuntimeError, TypeError, ValueError, IndexError) as error:
        remedy = "Use --format mindir." if format != "mindir" else "Try fixed shapes, with --batch-size N --length N."
        raise UserError(f"MindSpore cannot export this network as {format}: {_first_line(error)} {remedy}") from error
    if format == "onnx":
        onnx_files.name_ends(file, list(traced), graph.outputs)


def _reloaded_outputs(file: Path, inputs: Mapping[str, np.ndarray]) -> Sequence[np.ndarray]:
    try:
        if file.suffix == ".onnx":
            return onnx_files.run(file, inputs)
        cell = nn.GraphCell(mindspore.load(str(next(file.parent.glob("*.mindir")))))
        return [output.asnumpy() for output in _as_tuple(cell(*map(Tensor, inputs.values())))]
    except Exception as error:  # each runtime has its own kinds
        raise UserError(
            f"The exported graph does not run, so nothing was written: {_first_line(error)} "
            "Try fixed shapes with --batch-size N, or another format."
        ) from error


def _compare(graph: Graph, found: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> float:
    largest = 0.0
    for name, ours, theirs in zip(graph.outputs, found, expected, strict=True):
        difference = float(np.abs(ours - theirs).max()) if ours.shape == theirs.shape else np.inf
        if not difference <= _TOLERANCE * max(1.0, float(np.abs(theirs).max())):
            raise UserError(
                f"The exported graph's {name} differs from the network's by {difference:.2g}, so nothing was written. "
                "Out of training, the network must compute from its inputs and weights alone."
            )
        largest = max(largest, difference)
    return largest


def _as_tuple(outputs: Any) -> Sequence[Any]:
    return outputs if isinstance(outputs, tuple | list) else (outputs,)


def _first_line(error: Exception) -> str:
    return next(filter(None, map(str.strip, str(error).splitlines())), type(error).__name__)[:300]
