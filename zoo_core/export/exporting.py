"""Writes an export with its description and the files that preprocessing needs: all of them, or none."""

import json
import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from zoo_core.api.config import Config
from zoo_core.api.setup import Setup, asset_files
from zoo_core.api.task import Graph, Task
from zoo_core.api.weight_formats import changed_weights
from zoo_core.base.console import say
from zoo_core.base.errors import UserError, a_few
from zoo_core.base.files import sha256, write_json, write_text
from zoo_core.config.fields import values_of
from zoo_core.config.settings import ExportOptions
from zoo_core.data.dataset import way_of_reading
from zoo_core.data.labels import Labels
from zoo_core.data.rows import Rows
from zoo_core.export.card import CARD, model_card
from zoo_core.export.formats import GRAPH_FORMATS, check_run, weight_formats
from zoo_core.export.graphs import write_graph
from zoo_core.export.predicted import Answer, Predicted, predicted_rows, traced_graph
from zoo_core.ops.library import stock_operators
from zoo_core.runs.checkpoints import PROBES
from zoo_core.runs.destination import Destination
from zoo_core.runs.layout import ASSETS, CONFIG
from zoo_core.runs.migration import FORMAT
from zoo_core.runs.packed import ZOO, packed_formats, read_packed, write_packed
from zoo_core.runs.result import SURE_RULE
from zoo_core.runs.stored import StoredModel, open_weights
from zoo_core.runtime.parameters import arrays_of, parameters_of

_OTHER_LENGTH = 7
_DESCRIPTION_KEYS = {"recipe", "format", "step", "files"}

Answered = tuple[Rows, Sequence[Answer | None]]
"""Encoded rows, each with the answer of `predict` if its example is known."""


def export(
    stored: StoredModel,
    config: Config,
    task: Task,
    destination: Destination,
    predict: Callable[[bool], Answered],
    probes: Mapping[str, Any] | None,
) -> dict[str, Any]:
    """`config.export` says what to write. `predict` answers a few rows: the probes, or given True the run's data.

    `probes` are the stored ones, if they hold for these weights and options, and may be passed on.
    """
    format, name = config.export.format, destination.name
    setup = Setup(config, stored.assets, open_weights)
    check_run(setup)
    earlier = _earlier_files(destination)
    destination.is_ours = partial(_was_exported, destination, earlier)
    with stock_operators():
        graphs = task.graphs(config.export.length) if format in GRAPH_FORMATS else {}
        other_lengths = {} if config.export.length else _at_another_length(task, graphs)
    is_packed = format in packed_formats(type(config.recipe))
    assets = {} if is_packed else asset_files(stored.assets)  # a packed file holds its assets
    copies = {f"{name}.assets/{path}": asset for path, asset in assets.items()}
    beside = [] if format == ZOO else [f"{name}.json"]  # that one describes itself
    destination.check([*_main_files(setup, destination, graphs), *beside, *copies])

    with destination.staged(outdated=earlier) as out:
        description = _describe(stored, config)
        if format in GRAPH_FORMATS:
            rows, answers = predict(not graphs or config.export.precision != "float32")
            graphs = graphs or {"network": traced_graph(task, rows)}
            real = {name: predicted_rows(task, graph, rows, answers) for name, graph in graphs.items()}
            found = _write_graphs(config, graphs, other_lengths, real, out)
            description |= found | {"preprocessing": description["preprocessing"] | found["preprocessing"]}
        elif is_packed:
            _write_packed(stored, config, task, probes, out)
        else:
            description |= _write_weights(setup, task, out)
            if weight_formats(type(config.recipe))[format].has_card:
                _write_card(stored, destination, out)
        for copy, asset in copies.items():
            (out.parent / copy).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(asset, out.parent / copy)
        if not is_packed:
            description["preprocessing"]["files"] = list(copies)
        written = sorted(filter(Path.is_file, out.parent.rglob("*")))
        description["files"] = {file.relative_to(out.parent).as_posix(): sha256(file) for file in written}
        for file in beside:
            write_json(out.with_name(file), description)
    checked = "AIR cannot be loaded again, so it is not checked" if format == "air" else "It was read back and compared"
    say(f"Exported step {stored.step} as {name}{''.join(f', described in {file}' for file in beside)}. {checked}.")
    return description


def _earlier_files(destination: Destination) -> dict[str, str]:
    """Returns the checksums, by name, that the description of an earlier export to the same place lists."""
    name, description = f"{destination.name}.json", None
    if destination.exists(name):
        with destination.opened(name) as file, file.open("rb") as opened, suppress(ValueError, RecursionError):
            description = json.loads(opened.read(2**24))
    if not (isinstance(description, dict) and description.keys() >= _DESCRIPTION_KEYS):
        return {}
    return {path: checksum for path, checksum in description["files"].items() if not {"", ".."} & set(path.split("/"))}


def _was_exported(destination: Destination, earlier: Mapping[str, str], name: str) -> bool:
    if name not in earlier:
        return bool(earlier) and name == f"{destination.name}.json"
    with destination.opened(name) as file:
        return sha256(file) == earlier[name]


def _main_files(setup: Setup, destination: Destination, graphs: Mapping[str, Graph]) -> list[str]:
    name, format = destination.name, setup.config.export.format
    if weights := weight_formats(type(setup.config.recipe)).get(format):
        if inside := weights.files(setup):
            return [f"{name}/{file}" for file in inside]
        if format != "ckpt" and not destination.exists(name):  # it may be a folder whose format names no files
            return []
    return list(_graph_files(name, graphs).values()) or [name]


def _graph_files(name: str, graphs: Mapping[str, Graph]) -> dict[str, str]:
    """Names each graph's file: the first goes into the export itself, and the others beside it."""
    path = Path(name)
    return {graph: f"{path.stem}.{graph}{path.suffix}" if number else name for number, graph in enumerate(graphs)}


def _describe(stored: StoredModel, config: Config) -> dict[str, Any]:
    labels, sure = Labels.find(stored.assets), stored.result and stored.result.sure
    return {
        "recipe": config.name,
        "format": config.export.format,
        "precision": config.export.precision,
        "step": stored.step,
        "demo": stored.record["demo"],
        "labels": labels.values if labels else None,
        "sure": {**sure, "rule": SURE_RULE} if sure else None,
        "model": {"name": config.names["model"], **values_of(config.model)},
        "preprocessing": {"name": config.names["data"], **way_of_reading(config.data)},
    }


def _at_another_length(task: Task, graphs: Mapping[str, Graph]) -> dict[str, Graph]:
    """Returns the graphs whose length is free, for examples that show whether it really is."""
    free = {name: graph for name, graph in graphs.items() if graph.free_axes}
    if free:
        with suppress(UserError):  # the task allows no such length
            return {name: graph for name, graph in task.graphs(_OTHER_LENGTH).items() if name in free}
    return free


def _write_graphs(
    config: Config,
    graphs: Mapping[str, Graph],
    other_lengths: Mapping[str, Graph],
    real: Mapping[str, Sequence[Predicted]],
    out: Path,
) -> dict[str, Any]:
    described = {
        name: write_graph(graphs[name], other_lengths.get(name), config.export, out.with_name(file), real[name])
        for name, file in _graph_files(out.name, graphs).items()
    }
    first, *others = described
    return described[first] | {"graph": first, "other_graphs": {name: described[name] for name in others}}


def _write_packed(stored: StoredModel, config: Config, task: Task, probes: Mapping[str, Any] | None, out: Path) -> None:
    name, weights = config.export.format, arrays_of(parameters_of(task.network))
    result = stored.record["result"] if stored.result else None
    packed: dict[str, Any] = {
        "format": FORMAT,
        "result": result,
        "findings": [],
        "packed": {"format": name, "step": stored.step},
    }
    config = replace(config.changed({"train.device": "cpu"}), export=ExportOptions())
    files: dict[str, str | Path] = {CARD: model_card(stored, out.stem, needs_zoo=True), CONFIG: config.to_toml()}
    files |= {f"{ASSETS}/{path}": asset for path, asset in asset_files(stored.assets).items()}
    if name == ZOO and probes:
        files[PROBES] = json.dumps(probes)
    write_packed(stored.record | packed, files, packed_formats(type(config.recipe))[name].pack(weights), out)
    _refuse_changes(name, changed_weights(weights, read_packed(out)))
    size, before = out.stat().st_size, sum(values.nbytes for values in weights.values())
    smaller = "" if name == ZOO else f", {before / size:.1f} times smaller than the float32 weights"
    say(f"The file has {size / 1e6:.2f} MB{smaller}.")


def _write_card(stored: StoredModel, destination: Destination, out: Path) -> None:
    card = f"{destination.name}/{CARD}"
    if destination.exists(card) and not destination.is_ours(card):
        say(f"{card} is yours, so it stays, and no model card is written.")
    else:
        write_text(out / CARD, model_card(stored, out.name, needs_zoo=False))


def _write_weights(setup: Setup, task: Task, out: Path) -> Mapping[str, Any]:
    """Returns what the format adds to the description."""
    recipe, name, weights = setup.config.recipe, setup.config.export.format, arrays_of(parameters_of(task.network))
    format = weight_formats(type(recipe))[name]
    written = format.write(setup, task, weights, out)
    _refuse_changes(name, format.changed(setup, task, {path: weights[path] for path in written}, out))
    return format.describe(setup, task)


def _refuse_changes(format: str, changed: Sequence[str]) -> None:
    if changed:
        raise UserError(f"The format {format} changed {a_few(changed)}, so nothing was written.")
