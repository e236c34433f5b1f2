"""Writes an export with its description and the files that preprocessing needs: all of them, or none."""

import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from zoo_core.config import Config
from zoo_core.console import say
from zoo_core.data.dataset import way_of_reading
from zoo_core.data.labels import Labels
from zoo_core.data.rows import Rows
from zoo_core.engine import arrays_of, parameters_of
from zoo_core.errors import UserError, a_few
from zoo_core.export.formats import GRAPH_FORMATS, weight_formats
from zoo_core.export.graphs import write_graph
from zoo_core.export.traced import traced_graph
from zoo_core.folders import PARTIAL, write_json
from zoo_core.kernels.library import stock_operators
from zoo_core.options import values_of
from zoo_core.recipe import Setup
from zoo_core.runs.packed import read_packed, write_packed
from zoo_core.runs.stored import StoredModel
from zoo_core.task import Task

_OWN_FOLDER = ".zoo-export"


def export(stored: StoredModel, config: Config, task: Task, out: Path, own_rows: Callable[[], Rows]) -> dict[str, Any]:
    """`config.export` says what to write. `own_rows` is asked only for a task that has no `graphs`."""
    name = config.export.format
    _check_place(out, name)
    partial = out.with_name(f".{out.name}{PARTIAL}")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir()
    try:
        description = _describe(stored, config)
        if name in GRAPH_FORMATS:
            with stock_operators():
                description |= _write_graphs(config, task, partial / out.name, own_rows)
        else:
            _write_weights(stored, config, task, partial / out.name)
        if name not in config.recipe.packed_formats:  # such a file holds its assets
            description["preprocessing"]["files"] = _copy_assets(stored.assets, partial / out.name)
        write_json(partial / f"{out.name}.json", description)
        for path in sorted(partial.iterdir(), key=lambda path: path.name == out.name):
            if path.is_dir():
                (path / _OWN_FOLDER).touch()
                _check_place(out.with_name(path.name), "")
                shutil.rmtree(out.with_name(path.name), ignore_errors=True)
            path.replace(out.with_name(path.name))
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    checked = "AIR cannot be loaded again, so it is not checked" if name == "air" else "It was read back and compared"
    say(f"Exported step {stored.step} as {out.name}, described in {out.name}.json. {checked}.")
    return description


def _check_place(out: Path, format: str) -> None:
    if out.is_dir() and any(out.iterdir()) and not (out / _OWN_FOLDER).exists():
        raise UserError(f"{out} is a folder that holds other things. Choose another --out.")
    if not out.parent.is_dir() or (out.is_dir() and format in (*GRAPH_FORMATS, "ckpt")):
        raise UserError(f"Cannot write {out}: --out needs the name of a file in a folder that exists.")


def _describe(stored: StoredModel, config: Config) -> dict[str, Any]:
    labels = Labels.find(stored.assets)
    return {
        "recipe": config.name,
        "format": config.export.format,
        "step": stored.step,
        "demo": stored.record["demo"],
        "labels": labels.values if labels else None,
        "model": {"name": config.names["model"], **values_of(config.model)},
        "preprocessing": {"name": config.names["data"], **way_of_reading(config.data)},
    }


def _write_graphs(config: Config, task: Task, out: Path, own_rows: Callable[[], Rows]) -> dict[str, Any]:
    options = config.export
    graphs = task.graphs(options.length) or {"network": traced_graph(task, own_rows())}
    described = {}
    for number, (name, graph) in enumerate(graphs.items()):
        file = out.with_name(f"{out.stem}.{name}{out.suffix}") if number else out
        described[name] = write_graph(
            graph, options.format, file, options.batch_size, fixed_length=bool(options.length)
        )
    first, *others = described
    return described[first] | {"graph": first, "other_graphs": {name: described[name] for name in others}}


def _write_weights(stored: StoredModel, config: Config, task: Task, out: Path) -> None:
    name, weights = config.export.format, arrays_of(parameters_of(task.network))
    if packing := config.recipe.packed_formats.get(name):
        write_packed(stored.run, stored.step, weights, name, packing, out)
        _check_unchanged(name, weights, read_packed(out))
        size, before = out.stat().st_size, sum(values.nbytes for values in weights.values())
        say(f"The file has {size / 1e6:.2f} MB, {before / size:.1f} times smaller than the float32 weights.")
    else:
        format = weight_formats(type(config.recipe))[name]
        written = format.write(Setup(config, stored.assets), task, weights, out)
        _check_unchanged(name, {path: weights[path] for path in written}, format.read(out))


def _check_unchanged(format: str, written: Mapping[str, np.ndarray], reloaded: Mapping[str, np.ndarray]) -> None:
    if changed := [path for path, values in written.items() if not np.array_equal(values, reloaded.get(path, []))]:
        raise UserError(f"The format {format} changed {a_few(changed)}, so nothing was written.")


def _copy_assets(assets: Path, out: Path) -> list[str]:
    files, folder = [path for path in sorted(assets.iterdir()) if path.is_file()], out.with_name(f"{out.name}.assets")
    for file in files:
        folder.mkdir(exist_ok=True)
        shutil.copyfile(file, folder / file.name)
    return [f"{folder.name}/{file.name}" for file in files]
