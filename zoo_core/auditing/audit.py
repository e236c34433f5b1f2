"""Ranks the training rows by how much a model that has not seen them doubts their labels."""

import heapq
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from zoo_core.auditing.start_features import predict_from_start_features
from zoo_core.base.cache import scratch_folder
from zoo_core.base.console import duration, muted, say
from zoo_core.base.errors import Unsuited, UserError
from zoo_core.base.files import PathLike
from zoo_core.config.layers import Layer
from zoo_core.config.settings import SCRATCH
from zoo_core.data.holding_out import goes_by_time
from zoo_core.data.labels import Labels
from zoo_core.data.seeding import seeded_reading
from zoo_core.data.splits import Split, training_files
from zoo_core.data.spooling import parsing_once
from zoo_core.inference.cases import Case, Source, reviewer, sources
from zoo_core.inference.encoding import encode, first_examples
from zoo_core.inference.loaded_run import LoadedRun, load_run
from zoo_core.inference.predictor import Inference
from zoo_core.runs.layout import FOLDS
from zoo_core.runs.resolve import own_files
from zoo_core.runtime.lock import engine_lock
from zoo_core.training.folds import cross_validate, out_of_fold
from zoo_core.training.train import train_fold

_FOLDS, _MOST_LISTED = 5, 100_000
_SLOW = 120.0  # seconds of training for all the folds
_USUAL_ERRORS = 3  # a number that is off by so many median errors has a doubt of a half


@engine_lock()
def audit(run: PathLike, *, device: str = "cpu") -> list[dict[str, Any]]:
    """List a run's training rows, with the one whose label is most likely wrong first.

    Each has its `row`, its `label`, the `prediction` of a model that was not trained on it, a `doubt` from 0 to 1,
    `where` it stands in its file, and its columns.
    """
    with audited(load_run(run, device=device)) as (listed, _):
        return listed


@contextmanager
def audited(loaded: LoadedRun) -> Iterator[tuple[list[dict[str, Any]], Split]]:
    """Yields the list, and the rows that it is of."""
    stored = loaded.stored
    if "train" not in stored.record["data"]:
        raise UserError(f"{stored.source} was imported, so it has no training rows. Audit a run that trained on them.")
    with scratch_folder() as scratch, parsing_once():
        try:
            files = training_files(own_files(loaded.config, scratch))
        except UserError as error:
            raise UserError(f"{error} (That is the data of this run, whose rows are to be audited.)") from error
        split = Split("train", loaded.config.data, files, seed=loaded.config.train.seed)
        _refuse_unsuited(loaded, split)
        folder = _predictions(loaded, split)
        if goes_by_time(split.dataset):
            say("The folds go by time, so the earliest rows have no prediction and are not listed.")
        doubted = most_doubtful(out_of_fold(folder))
        found = sources(split, [case["position"] for case in doubted])
        yield _listed(doubted, found, Labels.find(stored.assets) or Labels([])), split


def _listed(doubted: Iterable[Case], found: Mapping[int, Source], labels: Labels) -> list[dict[str, Any]]:
    values, listed = dict(zip(labels.names, labels.values, strict=True)), []
    for case in doubted:
        source = found[case["position"]]
        row = {"row": case["row"], "label": _in_data(case["truth"], values)}
        row |= {"prediction": _in_data(case["prediction"], values), "doubt": case["doubt"], "where": source.place}
        listed.append(row | {f"data_{name}" if name in row else name: cell for name, cell in source.cells.items()})
    return listed


def doubt_of(case: Mapping[str, Any]) -> float | None:
    """One less the probability of the row's label. Of a number, it is the error, which has yet to be scaled."""
    truth, chances = case.get("truth"), case.get("probabilities")
    if not isinstance(chances, Mapping):
        return abs(case["prediction"] - truth) if isinstance(case["prediction"], float) and truth is not None else None
    if isinstance(truth, list):
        return max(1 - chance if name in truth else chance for name, chance in chances.items())
    return 1 - chances.get(truth, 0.0)


def most_doubtful(cases: Iterable[Case]) -> list[Case]:
    errors, count = [], 0

    def doubted() -> Iterator[Case]:
        nonlocal count
        for case in cases:
            count, doubt = count + 1, doubt_of(case) or 0.0
            if "probabilities" not in case:
                errors.append(doubt)
            yield {key: case[key] for key in ("row", "position", "truth", "prediction")} | {"doubt": doubt}

    listed = heapq.nlargest(_MOST_LISTED, doubted(), key=lambda case: case["doubt"])
    if count > len(listed):
        say(f"The {len(listed):,} most doubtful of the {count:,} rows are listed.")
    if not errors:
        return listed
    usual = _USUAL_ERRORS * float(np.median(errors) or np.mean(errors) or 1)
    return [case | {"doubt": case["doubt"] / (case["doubt"] + usual)} for case in listed]


def _refuse_unsuited(run: LoadedRun, split: Split) -> None:
    cases: list[Case] = []
    with muted(), run.computing(), seeded_reading(split.seed):
        examples = first_examples(split, 2)
        rows = encode(run.task, [examples], None, labels=True)
        if watch := reviewer(run.task, examples, rows, cases.append):
            for row, output in enumerate(Inference(run.task, rows, len(rows)).outputs(lambda done: None)):
                watch(row, output)
    if not cases or doubt_of(cases[0]) is None:
        raise Unsuited(
            f"zoo audit is for rows that each have a class, labels or a number, and those of {run.stored.source} do "
            "not. `zoo report` lists its worst mistakes. A plugin's task shows its labels through `review`."
        )


def _predictions(run: LoadedRun, split: Split) -> Path:
    """A folder with an out-of-fold prediction for each row."""
    stored, options = run.stored, run.config.train
    if not stored.is_packed and (found := stored.run.finding(FOLDS)):
        if found["data"] == split.fingerprint:
            say("The predictions are those of the run's own folds.")
            return stored.run.path
        say("The data has changed since this run's folds were trained, so they are not used.")
    speed = (stored.record["result"] or {}).get("examples_per_second")
    steps = stored.record.get("total_steps", stored.step)
    seconds = (_FOLDS - 1) * steps * options.global_batch / speed if speed else None
    key = ["audit", stored.record.get("id"), _options_of(run)]
    # A run that has hardly any steps has no speed. It has fitted its head to those features itself.
    if options.init_from != SCRATCH and (seconds is None or seconds > _SLOW):
        say(f"Folds would be slow, so a linear model predicts each row from the features of {options.init_from}.")
        try:
            return split.cached(partial(predict_from_start_features, run, split, _FOLDS), [*key, "features"])
        except Unsuited as error:
            say(f"{error} So the folds are trained after all.")

    def fill(folder: Path) -> None:
        say(f"Training {_FOLDS} folds" + (f", which takes at least {duration(seconds)}." if seconds else "."))
        cross_validate(_options_of(run), _FOLDS, folder, partial(train_fold, run.config.name))

    return split.cached(fill, key)


def _options_of(run: LoadedRun) -> Layer:
    """What the user gave, and how the data was read. The recipe decides the rest again, for each fold."""
    record, options = run.stored.record, run.stored.options
    chosen = record.get("chosen", options.keys() - record["origins"].keys())
    kept = {key: value for key, value in options.items() if key in (*chosen, "preset") or key.startswith("data.")}
    return kept | {"train.device": run.config.train.device, "train.patience": 0, "train.eval_rows": 0}


def _in_data(label: Any, values: Mapping[str, Any]) -> Any:
    """A label with the type that the data gives it."""
    if isinstance(label, list):
        return [_in_data(each, values) for each in label]
    return values.get(label, label) if isinstance(label, str) else label
