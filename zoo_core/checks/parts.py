"""The checks of the parts that can be tried without a recipe. Each raises Broken, with what to change."""

import math
import tempfile
import uuid
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from mindspore import nn

from zoo_core.api.callback import TrainState, options_of
from zoo_core.api.outcomes import Outcomes
from zoo_core.api.parts import Adapter, Metric, Model, Schedule
from zoo_core.base.errors import MissingLabels, a_few
from zoo_core.base.files import write_json, write_text
from zoo_core.base.rng import generator
from zoo_core.checks.contract import differing
from zoo_core.checks.subject import Broken
from zoo_core.config import registry
from zoo_core.config.fields import check, field_docs, fields_of
from zoo_core.config.registry import Entry
from zoo_core.data.formats import DataFile, FileDataset, Format
from zoo_core.ops.library import fault_of
from zoo_core.runs.layout import CONFIG, RECORD
from zoo_core.runs.migration import FORMAT
from zoo_core.runs.stored import open_weights
from zoo_core.runtime.parameters import arrays_of, parameters_of

_UPDATES, _ROWS = 100, 200


def _options(entry: Entry) -> Any:
    return options_of(entry.load()) if entry.kind == "callback" else entry.load()


def _with_defaults(entry: Entry) -> Any:
    return check(_options(entry), {}, entry.name)


def documented(entry: Entry, scratch: Path) -> None:
    if not entry.summary:
        raise Broken(f"The {entry.kind}'s class has no docstring. Give it one: `zoo list` shows its first line.")
    if bare := [name for name in fields_of(_options(entry)) if name not in field_docs(_options(entry))]:
        raise Broken(f"These options are not documented: {a_few(bare)}. Put a string under each of their fields.")


def rates(entry: Entry, scratch: Path) -> None:
    schedule: Schedule = _with_defaults(entry)
    forward = [schedule.rate(0.1, update, _UPDATES, 10.0) for update in range(_UPDATES)]
    if wrong := [update for update, rate in enumerate(forward) if not (math.isfinite(rate) and rate >= 0)]:
        raise Broken(f"Update {wrong[0]} of {_UPDATES} gets the rate {forward[wrong[0]]}. Return a number from 0 up.")
    if not any(forward):
        raise Broken("Every update gets the rate 0. Scale the argument `peak`.")
    if forward != [schedule.rate(0.1, update, _UPDATES, 10.0) for update in reversed(range(_UPDATES))][::-1]:
        raise Broken("A rate depends on earlier calls, so a resumed run would get another. Use the arguments alone.")


def events(entry: Entry, scratch: Path) -> None:
    callback, network = _with_defaults(entry).build(), nn.Dense(2, 2)
    before = {path: values.copy() for path, values in arrays_of(parameters_of(network)).items()}
    (folder := scratch / "checkpoints" / "step-3").mkdir(parents=True)
    # A callback may read the run's own files.
    record = {"recipe": "check", "packages": {}, "demo": True, "status": "training", "data": {}, "result": None}
    write_json(scratch / RECORD, {"format": FORMAT, "id": uuid.uuid4().hex} | record)
    write_text(scratch / CONFIG, "[train]\nsteps = 3\n")
    state = TrainState(run=scratch, network=network, step=0, total_steps=3)
    callback.on_start(state)
    for step in (1, 2, 3):
        state.step, state.epoch, state.loss, state.lr = step, step / 3, 1 / step, 0.1
        callback.on_step(state)
    callback.on_evaluation(state, {"accuracy": 0.5, "loss": 0.7})
    callback.on_checkpoint(state, folder)
    callback.on_end(state)
    if state.step != 3 or differing(before, arrays_of(parameters_of(network))):
        raise Broken("It changes the step or the weights, which other workers would miss. Use a wrap-cell for that.")


def _samples(metric: Metric) -> list[tuple[Outcomes, Outcomes]]:
    """Returns nearly perfect outcomes and random ones, for each kind that the metric takes."""
    rng = generator("metric")
    classes, numbers, noise = rng.integers(2, size=_ROWS), rng.normal(size=_ROWS), rng.normal(size=(_ROWS, 2))
    texts = [" ".join(rng.choice(list("abcdefgh"), 6)) for _ in range(_ROWS)]
    entities = [frozenset({(int(start), int(start) + 3, "PER")}) for start in rng.integers(20, size=_ROWS)]
    every = [
        (Outcomes.of_classes(9 * np.eye(2)[classes] + noise, classes), Outcomes.of_classes(noise, classes)),
        (Outcomes.of_numbers(numbers + noise[:, 0] / 99, numbers), Outcomes.of_numbers(noise[:, 0], numbers)),
        (Outcomes.of_ranks([[1]] * _ROWS), Outcomes.of_ranks(rng.integers(1, 30, (_ROWS, 1)).tolist())),
        *(
            (
                replace(Outcomes.of_objects(kind, truth, truth), losses=np.zeros(_ROWS)),
                replace(Outcomes.of_objects(kind, truth[::-1], truth), losses=np.ones(_ROWS)),
            )
            for kind, truth in (("texts", texts), ("entities", entities), ("labels", [frozenset({n}) for n in classes]))
        ),
    ]
    return [pair for pair in every if pair[0].kind in metric.takes]


def direction(entry: Entry, scratch: Path) -> None:
    metric: Metric = _with_defaults(entry)
    for good, poor in _samples(metric):
        high, low = (
            metric.compute(outcomes) for outcomes in ((good, poor) if metric.greater_is_better else (poor, good))
        )
        if not high >= low:
            raise Broken(
                f"Right {good.kind} score {metric.compute(good):.4g} and random ones {metric.compute(poor):.4g}, but "
                f"greater_is_better is {metric.greater_is_better}. Mend one or the other."
            )


def order(entry: Entry, scratch: Path) -> None:
    metric: Metric = _with_defaults(entry)
    for _, outcomes in _samples(metric):
        arrays: Any = {name: values[::-1] for name, values in vars(outcomes).items() if isinstance(values, np.ndarray)}
        if not math.isclose(metric.compute(outcomes), metric.compute(replace(outcomes, **arrays)), rel_tol=1e-9):
            raise Broken("Its value depends on the order of the rows, or is NaN. Compute it from all of them alike.")


def sample(entry: Entry, scratch: Path) -> None:
    adapter: Adapter = _with_defaults(entry)
    if type(adapter).write_sample is Adapter.write_sample:
        raise Broken("It has no sample to be tried on. Write a tiny checkpoint in `write_sample`.")
    adapter.write_sample(scratch)
    weights = open_weights(str(scratch))
    if not adapter.recognises(weights):
        raise Broken("It does not recognise its own sample. Mend `recognises` or `write_sample`.")
    model = _model_for(adapter)
    values = {**adapter.defaults(weights, model), **adapter.options(weights, model)}
    options = {key.removeprefix("model."): value for key, value in values.items() if key.startswith("model.")}
    kind = registry.find("model", options.pop("name")).load() if "name" in options else type(model)
    model = check(kind, options, "model")
    ours = adapter.to_ours(weights, model)
    if not ours:
        raise Broken("`to_ours` gives no tensors. Return them by their paths in the network.")
    if type(adapter).to_theirs is not Adapter.to_theirs:
        theirs = adapter.to_theirs(ours, model)
        if changed := differing(theirs, {name: weights.tensors[name] for name in theirs.keys() & weights.tensors}):
            raise Broken(f"`to_theirs` does not undo `to_ours` for {a_few(changed)}. Mend one or the other.")


def _model_for(adapter: Adapter) -> Model:
    for entry, kind in registry.working("model").items():
        if issubclass(kind, adapter.model_kind):
            return _with_defaults(entry)
    raise Broken(f"No registered model derives from its model_kind, {adapter.model_kind.__name__}. Register one.")


def _sample_file(format: Format, scratch: Path) -> DataFile:
    """Returns the format's sample, as a file of the first data set that takes what the format gives."""
    if type(format).write_sample is Format.write_sample:
        raise Broken("It has no sample to be tried on. Write a tiny file in `write_sample`.")
    for kind in registry.working("dataset").values():
        if issubclass(kind, FileDataset) and format.gives in kind.takes:
            return DataFile(format.write_sample(Path(tempfile.mkdtemp(dir=scratch))), check(kind, {}, "data"))
    raise Broken(f"No registered data set takes '{format.gives}'. Change `gives`, or register one that does.")


def reads(entry: Entry, scratch: Path) -> None:
    format: Format = _with_defaults(entry)
    file = _sample_file(format, scratch)
    if not format.recognises(file):
        raise Broken("It does not recognise its own sample. Mend `recognises` or `write_sample`.")
    try:
        items = list(format.read(file))
    except MissingLabels:  # a layout that has none is only predicted on
        items = list(format.read(replace(file, labels=False)))
    if not items or not all(str(file.path.parent) in getattr(item, "where", "") for item in items):
        raise Broken("`read` must yield something, and name the file and the line in each item's `where`.")
    if len(list(format.read(replace(file, labels=False)))) != len(items):
        raise Broken("It reads another number of rows when it predicts. Yield one item for each row either way.")


def exclusive(entry: Entry, scratch: Path) -> None:
    """If two formats fit one file, its user has to be asked."""
    format: Format = _with_defaults(entry)
    file = _sample_file(format, scratch)
    if others := [name for name in file.data.formats_that_fit(file) if registry.bare(name) != entry.name]:
        raise Broken(f"Its sample is taken for the format {others[0]}. Give it a higher `rank`, or another sample.")
    for name, other in file.data.formats().items():
        if type(other) is not type(format) and type(other).write_sample is not Format.write_sample:
            theirs = DataFile(_sample_file(other, scratch).path, file.data)
            if format.rank >= other.rank and format.recognises(theirs):
                raise Broken(f"It also claims the sample of the format {name}. Make `recognises` stricter.")


def builds(entry: Entry, scratch: Path) -> None:
    if (name := entry.load().name) != entry.name:
        raise Broken(f"It calls itself '{name}', so ZOO_STOCK={entry.name} would miss it. Register it by that name.")
    if fault := fault_of(name):
        raise Broken(f"Its library cannot be built: {fault}.")


PART_CHECKS: Mapping[str, Mapping[str, Callable[[Entry, Path], None]]] = {
    "schedule": {"documented": documented, "rates": rates},
    "callback": {"documented": documented, "events": events},
    "metric": {"documented": documented, "direction": direction, "order": order},
    "adapter": {"documented": documented, "sample": sample},
    "format": {"documented": documented, "reads": reads, "exclusive": exclusive},
    "kernel": {"documented": documented, "builds": builds},
}
