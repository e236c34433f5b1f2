"""Out-of-fold predictions without training a network: a linear model on what its head reads of the start weights."""

import json
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression, RidgeCV

from zoo_core.api.setup import Setup
from zoo_core.base.cache import scratch_folder
from zoo_core.base.errors import Unsuited, UserError
from zoo_core.data.seeding import seeded_reading
from zoo_core.data.splits import Fold, Split, row_numbers
from zoo_core.inference.encoding import encode_split
from zoo_core.inference.engine import Engine
from zoo_core.inference.loaded_run import LoadedRun
from zoo_core.inference.predictor import outputs_for
from zoo_core.runs.layout import OUT_OF_FOLD
from zoo_core.runs.stored import open_weights
from zoo_core.training.setup import build_task

_MOST_PROBABILITIES = 100
_INVERSE_PENALTIES = (3.0, 10.0, 30.0, 100.0)  # for features whose average length is 1


def predict_from_start_features(run: LoadedRun, split: Split, count: int, folder: Path) -> None:
    """Writes the file that cross-validation does. Of very many classes, it keeps the likeliest and the label."""
    features, truths, names = _features(run, split)
    features -= features.mean(0)
    features /= np.sqrt(np.mean(np.sum(features**2, axis=1))) or 1
    parts = [replace(split, part="kept", fold=Fold(number, count)) for number in range(1, count + 1)]
    folds = [(part.places, replace(part, part="held out").places) for part in parts]
    with warnings.catch_warnings(action="ignore"):  # a fit that has not quite converged ranks the rows alike
        if not names:
            answers = _numbers(features, np.array(truths), folds)
        else:
            answers = (_labels if isinstance(truths[0], list) else _classes)(features, truths, names, folds)
    numbers = row_numbers(split)
    with (folder / OUT_OF_FOLD).open("w", encoding="utf-8") as file:
        for row in sorted(answers):
            case = {"row": int(numbers[row]), "position": row, "truth": truths[row], **answers[row]}
            print(json.dumps(case), file=file)


def _features(run: LoadedRun, split: Split) -> tuple[np.ndarray, list[Any], list[str]]:
    """The vector and the truth of each row, and the names of the labels if there are any."""
    setup = Setup(run.config, run.stored.assets, open_weights)
    task, vectors, truths = build_task(setup), [], []
    run.config.recipe.start(setup, task)
    task.use_untrained_features()
    with scratch_folder() as scratch, run.computing(), seeded_reading(split.seed):
        rows = encode_split(task, split, scratch)
        with Engine(task.network, "float32", {}).active():
            found = outputs_for(task, split, rows, run.config.train.eval_batch_size, embed=True)
            try:
                for row, (example, (output, vector)) in enumerate(found):
                    case = task.review(rows, row, example, output) or {}
                    vectors.append(np.array(vector, np.float32))
                    truths.append(case["truth"])
            except UserError as error:
                raise Unsuited("This network's head does not read one vector for each row.") from error
    return np.stack(vectors), truths, list(case.get("probabilities", ()))


Folds = Sequence[tuple[np.ndarray, np.ndarray]]
Answers = dict[int, Mapping[str, Any]]


def _numbers(features: np.ndarray, truth: np.ndarray, folds: Folds) -> Answers:
    answers: Answers = {}
    for kept, held in folds:
        predicted = RidgeCV([1 / each for each in (0.1, 1, *_INVERSE_PENALTIES)]).fit(features[kept], truth[kept])
        found = predicted.predict(features[held]).tolist()
        answers |= {row: {"prediction": value} for row, value in zip(held.tolist(), found, strict=True)}
    return answers


def _classes(features: np.ndarray, truths: Sequence[str], names: Sequence[str], folds: Folds) -> Answers:
    numbers = {name: number for number, name in enumerate(names)}
    truth = np.array([numbers[name] for name in truths])

    def loss(inverse_penalty: float) -> float:
        kept, held = folds[-1]
        chances = _probabilities(features, truth, len(names), kept, held, inverse_penalty)
        return -float(np.log(chances[np.arange(len(held)), truth[held]] + 1e-9).mean())

    best, answers = min(_INVERSE_PENALTIES, key=loss), Answers()
    for kept, held in folds:
        for row, chances in zip(
            held.tolist(), _probabilities(features, truth, len(names), kept, held, best), strict=True
        ):
            likeliest = {*np.argsort(-chances)[:_MOST_PROBABILITIES].tolist(), truth[row]}
            shown = {names[number]: float(chances[number]) for number in sorted(likeliest)}
            answers[row] = {"prediction": names[chances.argmax()], "probabilities": shown}
    return answers


def _labels(features: np.ndarray, truths: Sequence[Sequence[str]], names: Sequence[str], folds: Folds) -> Answers:
    marks, answers = np.array([[name in truth for name in names] for truth in truths], int), Answers()
    for kept, held in folds:
        each = [_probabilities(features, column, 2, kept, held, _INVERSE_PENALTIES[1])[:, 1] for column in marks.T]
        for row, chances in zip(held.tolist(), np.transpose(each).tolist(), strict=True):
            by_name = dict(zip(names, chances, strict=True))
            answers[row] = {"prediction": [name for name in names if by_name[name] > 0.5], "probabilities": by_name}
    return answers


def _probabilities(
    features: np.ndarray, truth: np.ndarray, classes: int, kept: np.ndarray, held: np.ndarray, inverse_penalty: float
) -> np.ndarray:
    """(held rows, classes). A class that no kept row has gets 0."""
    chances, seen = np.zeros((len(held), classes)), np.unique(truth[kept])
    if len(seen) == 1:
        chances[:, seen] = 1
    else:
        model = LogisticRegression(C=inverse_penalty, max_iter=200).fit(features[kept], truth[kept])
        chances[:, seen] = model.predict_proba(features[held])
    return chances
