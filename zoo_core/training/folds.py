"""Cross-validation. Each fold is an ordinary run, so what a recipe learns of its data never includes the fold."""

import heapq
import json
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from zoo_core.api.callback import Callback
from zoo_core.api.task import Task
from zoo_core.base.cache import scratch_folder
from zoo_core.base.console import format_metrics, muted, say
from zoo_core.base.errors import UserError
from zoo_core.base.files import json_safe, whole_file, write_json
from zoo_core.config.layers import Layer
from zoo_core.data.labels import Labels
from zoo_core.data.seeding import seeded_reading
from zoo_core.data.splits import Split, row_numbers
from zoo_core.inference.assessment import Resampled, intervals_of, resampled
from zoo_core.inference.cases import Case, reviewer
from zoo_core.inference.encoding import encode
from zoo_core.inference.loaded_run import LoadedRun, load_run
from zoo_core.inference.predictor import answers_for
from zoo_core.inference.scoring import ScoredSplit, Scorer, pooled
from zoo_core.runs.checkpoints import STATE
from zoo_core.runs.folder import RunFolder
from zoo_core.runs.layout import FOLDS, OUT_OF_FOLD
from zoo_core.training.display import Inset

TrainFold = Callable[[Layer, Path, Callback], object]
"""Trains or resumes a run with these options in this folder."""
_OF_THE_LAST_RUN = ("callbacks.", "export.", "train.tensorboard", "train.target_accuracy")
_NOT_KEPT = ("input", "picture", "vectors", "thresholds")  # a run holds none of its inputs


@dataclass(frozen=True)
class _Scored:
    """What is left of a fold once its network is gone."""

    n: int
    metrics: Mapping[str, float]
    one_answer: bool
    split: ScoredSplit | None
    """If its rows can be scored together with those of other folds."""
    resampled: Mapping[str, Resampled]
    """If they cannot, since resampling them then needs the network's task."""
    places: np.ndarray
    groups: np.ndarray
    labels: Sequence[str]
    fingerprint: str
    """That of all the training rows."""


def for_a_fold(options: Layer) -> Layer:
    """The options of a run that is only a step towards another, which alone is watched and exported."""
    kept = {key: value for key, value in options.items() if not key.startswith(_OF_THE_LAST_RUN)}
    return kept | {"train.evaluate": True, "train.eval_every": 0}


def cross_validate(options: Layer, count: int, folder: Path, train: TrainFold) -> None:
    """Writes the scores and the predictions into `folder`. Called again after a kill, it goes on where it was."""
    runs = [RunFolder(folder / f"fold-{number}") for number in range(1, count + 1)]
    if not (folder / FOLDS).exists():
        with scratch_folder() as scratch:
            found, files = [], [scratch / f"{number}.jsonl" for number in range(count)]
            for number, (run, file) in enumerate(zip(runs, files, strict=True), 1):
                of_fold = {"train.eval_rows": 0} | for_a_fold(options) | {"train.folds": count, "train.fold": number}
                _train(run, of_fold, Inset(f"Fold {number} of {count}"), train)
                with muted(), file.open("w", encoding="utf-8", errors="backslashreplace") as predictions:
                    found.append(_score(load_run(run.path, device=options.get("train.device", "cpu")), predictions))
                say(f"Fold {number} of {count}, on {found[-1].n:,} rows: {format_metrics(found[-1].metrics)}")
            _merge(files, folder / OUT_OF_FOLD)
        write_json(folder / FOLDS, _findings(found, [run.record["result"] for run in runs]))
    for run in runs:
        shutil.rmtree(run.path, ignore_errors=True)


def _train(run: RunFolder, options: Layer, progress: Callback, train: TrainFold) -> None:
    if not (run.exists() and run.record["status"] == "finished" and run.record["result"]):
        with muted():
            train(options, run.path, progress)
    *earlier, last = run.checkpoints.all()
    for checkpoint in earlier:
        shutil.rmtree(checkpoint.folder)
    (last.folder / STATE).unlink(missing_ok=True)


def _score(run: LoadedRun, predictions: TextIO) -> _Scored:
    task, options = run.task, run.config.train
    with scratch_folder() as scratch, run.computing():
        split = run.scored_splits(scratch)[0]
        rows, places, numbers, groups = run.scored_rows(split, scratch), split.places, row_numbers(split), split.groups

        def keep(case: Case) -> None:
            where = {"row": int(numbers[case["position"]]), "fold": options.fold}
            kept = {key: value for key, value in case.items() if key not in _NOT_KEPT}
            line = where | kept | {"position": int(places[case["position"]])}
            print(json.dumps(json_safe(line), ensure_ascii=False, default=np.generic.item), file=predictions)

        with seeded_reading(options.seed):
            scorer = Scorer(task, {split.name: rows}, options.eval_batch_size, run.config.metrics)
            scores = scorer(watch=reviewer(task, split, rows, keep))
        if not predictions.tell():
            for position, answer in enumerate(_answers(run, split, scratch)):
                keep(answer | {"position": position})
        scored, labels = scores.splits[split.name], Labels.find(run.stored.assets) or Labels([])
        return _Scored(
            n=scored.n,
            metrics=scores.metrics,
            one_answer=scores.one_answer,
            split=scored if scored.metrics else None,
            resampled={} if scored.metrics else resampled(scored, scores.metrics, groups),
            places=places,
            groups=groups,
            labels=labels.names,
            fingerprint=split.whole.fingerprint,
        )


def _answers(run: LoadedRun, split: Split, scratch: Path) -> Iterator[dict[str, Any]]:
    """The answers of a task that does not set them beside the truth."""
    if type(run.task).predict is not Task.predict:
        with seeded_reading(split.seed):
            examples = list(split.chunks())
        rows = encode(run.task, examples, scratch, labels=False)
        yield from answers_for(run.task, chain.from_iterable(examples), rows, run.config.train.eval_batch_size)


def _merge(files: Sequence[Path], out: Path) -> None:
    with ExitStack() as stack, whole_file(out) as partial, partial.open("wb") as merged:
        folds = [stack.enter_context(file.open("rb")) for file in files]
        merged.writelines(heapq.merge(*folds, key=lambda line: json.loads(line)["position"]))


def _findings(folds: Sequence[_Scored], results: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    if len({fold.fingerprint for fold in folds}) > 1:
        raise UserError("The data has changed between the folds. Start again with another --out.")
    counts, splits = [fold.n for fold in folds], [fold.split for fold in folds if fold.split]
    if len(splits) == len(folds) and all(fold.labels == folds[0].labels for fold in folds):
        # In the order of the file, so that runs with other numbers of folds can be paired with this one.
        places = np.concatenate([fold.places for fold in folds])
        groups = np.concatenate([fold.groups for fold in folds])
        if len(groups) == len(places):
            groups = groups[np.argsort(places)]
        metrics, whole = pooled(splits, places)
        intervals, paired = intervals_of(whole, metrics, np.arange(whole.n), groups), resampled(whole, metrics, groups)
    else:  # one model's outputs, such as its vectors, cannot be scored against another's
        apart = [resampled(fold.split, fold.metrics, fold.groups) if fold.split else fold.resampled for fold in folds]
        paired = {name: Resampled.mean([scores[name] for scores in apart], counts) for name in folds[0].metrics}
        metrics = {name: each.value for name, each in paired.items()}
        intervals = {name: each.interval for name, each in paired.items()}
    columns = dict.fromkeys(name for result in results for name in result["importance"])
    losses = {name: np.mean([result["importance"].get(name) or 0 for result in results]) for name in columns}
    result = {
        "n": sum(counts),
        "metrics": metrics,
        "intervals": intervals,
        "importance": dict(sorted(losses.items(), key=lambda item: -item[1])),
        "signatures": results[0]["signatures"],
        "folds": [{"n": fold.n, "metrics": fold.metrics} for fold in folds],
    }
    one_answer = all(fold.one_answer for fold in folds)
    return {"data": folds[0].fingerprint, "result": result, "resampled": paired, "one_answer": one_answer}


def out_of_fold(folder: Path) -> Iterator[Case]:
    """The predictions that cross-validation left in a folder. A `position` is one among all the training rows."""
    with (folder / OUT_OF_FOLD).open("rb") as lines:
        yield from map(json.loads, lines)
