"""A run's answers on the rows that it is scored on, beside the truth."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from zoo_core.base.errors import UserError
from zoo_core.base.files import digest
from zoo_core.base.progress import row_progress
from zoo_core.data.seeding import seeded_reading
from zoo_core.data.splits import Split, training_files
from zoo_core.inference.assessment import Resampled, resampled
from zoo_core.inference.cases import Case, reviewer, reviews
from zoo_core.inference.explanations import can_explain, explanation
from zoo_core.inference.loaded_run import LoadedRun
from zoo_core.inference.scoring import Scorer
from zoo_core.runs.describing import labels_of, scored_on
from zoo_core.runs.layout import FOLDS
from zoo_core.runs.resolve import own_files
from zoo_core.training.folds import out_of_fold

LEAST_CHANCE = 0.1
"""Where a row has any number of labels, nearly all are unlikely, and would hide how reliable the others are."""
_EXPLAINED_PICTURES = 12

Paired = tuple[str, Mapping[str, Resampled]]
"""What tells the rows that a run is scored on, and its scores there, for a paired test."""


@dataclass
class Review:
    """There are no cases if the task has no `review`."""

    split: Split | None = None
    cases: list[Case] = field(default_factory=list)
    paired: Paired | None = None

    def add(self, case: Case) -> None:
        """The first case names all the classes, as does any that may be explained. The others keep only a few."""
        if self.cases and "picture" not in case and len(every := case.get("probabilities", ())) > 2:
            if isinstance(case["truth"], list):
                kept = [name for name, chance in every.items() if chance >= LEAST_CHANCE or name in case["truth"]]
            else:
                kept = [max(every, key=every.__getitem__), case["truth"]]
            case["probabilities"] = {name: every[name] for name in kept}
        self.cases.append(case)


def reviewed(run: LoadedRun, scratch: Path, *, paired: bool) -> Review:
    if run.config.train.is_cross_validated:
        return _of_folds(run, scratch)
    task, options = run.task, run.config.train
    if not (reviews(task) or paired):
        return Review()
    run.check_code()
    with run.computing():
        review = Review(split := run.scored_splits(scratch)[0])
        rows = run.scored_rows(split, scratch)
        scorer = Scorer(task, {split.name: rows}, options.eval_batch_size, run.config.metrics)
        with row_progress("Predicting", len(rows)) as advance, seeded_reading(options.seed):
            scores = scorer(advance, watch=reviewer(task, split, rows, review.add))
        if paired:
            key = digest(split.identity, len(rows), labels_of(run.stored))
            review.paired = key, resampled(scores.splits[split.name], scores.metrics, split.groups)
        _explain_pictures(run, split, review.cases)
    return review


def _of_folds(run: LoadedRun, scratch: Path) -> Review:
    """The model has trained on every row, so the answers are those that its folds have left."""
    stored, about = run.stored, scored_on(run.stored)
    if stored.is_packed or not about:
        raise UserError("Its out-of-fold predictions are only in the folder of the finished run.")
    found = stored.run.finding(FOLDS)
    split = Split("train", run.config.data, training_files(own_files(run.config, scratch)), seed=run.config.train.seed)
    if split.fingerprint != found["data"]:
        raise UserError("Its data has changed since its folds were trained.")
    review = Review(split, paired=(about["key"], {name: Resampled(*each) for name, each in found["resampled"].items()}))
    for case in out_of_fold(stored.run.path):
        if "truth" in case:
            review.add(case | {"input": f"row {case['row']}"})
    return review


def _explain_pictures(run: LoadedRun, split: Split, cases: list[Case]) -> None:
    """Gives the worst mistakes on pictures, which the report shows first, the regions that led to them."""
    if not (cases and "picture" in cases[0] and can_explain(run.task, cases[0])):
        return
    worst = {case["position"]: case for case in sorted(cases, key=_badness, reverse=True)[:_EXPLAINED_PICTURES]}
    worst = {position: case for position, case in worst.items() if _badness(case) > 0}
    with seeded_reading(split.seed), row_progress("Explaining", len(worst)) as advance:
        for position, example in enumerate(split):
            if case := worst.get(position):
                case["regions"] = explanation(run.task, example, case, run.config.train.eval_batch_size)
                advance(1)


def _badness(case: Mapping[str, Any]) -> float:
    """In the order of the report's lists, and 0 for a right answer."""
    if "probabilities" not in case:
        return abs(case["prediction"] - case["truth"])
    if isinstance(case["truth"], list):
        return len({*case["truth"]} ^ {*case["prediction"]})
    chances = case["probabilities"]
    return 0 if max(chances, key=chances.__getitem__) == case["truth"] else 1 / (chances[case["truth"]] + 1e-300)
