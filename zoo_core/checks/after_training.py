"""What the runner builds on any recipe: the one file, explanations, the search space, and folds with their uses."""

import math
from contextlib import suppress
from itertools import islice
from pathlib import Path

from zoo_core.auditing.audit import audit
from zoo_core.base.errors import Unsuited, UserError, a_few
from zoo_core.checks.contract import are_close
from zoo_core.checks.subject import Broken, Subject
from zoo_core.inference.certainty import Tally
from zoo_core.inference.explanations import explanation
from zoo_core.inference.loaded_run import load_run
from zoo_core.inference.model import load
from zoo_core.inference.predictor import answers
from zoo_core.training.folds import out_of_fold
from zoo_core.tuning.space import Space, defaults_of

_EXAMPLES, _BATCH, _ROUNDING = 2, 32, 1e-9


def one_file(subject: Subject) -> None:
    load(subject.trained.run).export("zoo", file := subject.scratch / "model.zoo")
    ours, theirs = (next(answers(task, [subject.examples], _BATCH)) for task in (subject.task, load_run(file).task))
    if not are_close(ours, theirs):
        raise Broken(
            f"The run answers {str(ours)[:100]}, but its file from --format zoo answers {str(theirs)[:100]}. Build the "
            "task from the options and from files in setup.assets alone."
        )


def explain(subject: Subject) -> None:
    answered = zip(subject.examples, answers(subject.task, [subject.examples], _BATCH), strict=True)
    for example, answer in islice(answered, _EXAMPLES):
        weights = [part["weight"] for part in explanation(subject.task, example, answer, _BATCH)]
        if not (all(map(math.isfinite, weights)) and any(abs(weight) > _ROUNDING for weight in weights)):
            raise Broken(
                f"The parts of an input get the weights {a_few(weights) or 'none'}. Make `without_parts` give rows "
                "that differ from the example's own."
            )


def search(subject: Subject) -> None:
    space = subject.job.config.recipe.search_space(defaults := defaults_of(subject.job))
    remedy = "Return options of the recipe from `search_space`, each with a list of values or a range."
    if unknown := [key for key in space if key not in defaults]:
        raise Broken(f"The search space has {a_few(unknown)}, which is no option. {remedy}")
    try:
        size = Space(space, subject.recipe, {"preset": "tiny", "model.name": defaults["model.name"]}).size
    except UserError as error:
        raise Broken(f"`zoo tune` cannot use the search space. {error}") from error
    if size <= 1:
        raise Broken(f"The search space leaves nothing to try. {remedy}")


def folds(subject: Subject) -> None:
    """A step or two for each phase show whether it works. Whether it learns is another check's matter."""
    options = {"train.folds": 2, "train.steps": len(subject.job.plan), "train.mode": "pynative", "train.eval_rows": 8}
    result = subject.train(options)
    cases = list(out_of_fold(Path(result.run)))
    if result.metrics.keys() != subject.trained.metrics.keys() or len({case["row"] for case in cases}) < len(cases):
        raise Broken(
            "Two folds do not give each row one prediction, and the usual metrics. Read the rows in one order."
        )
    if not (cases and "truth" in cases[0]):
        return
    chances, truth = cases[0].get("probabilities"), cases[0]["truth"]
    if chances and not {*(truth if isinstance(truth, list) else [truth])} <= chances.keys():
        raise Broken(f"The `truth` {truth!r} is no key of the `probabilities`. Give the label's name in `review`.")
    if chances:
        Tally(cases)
    with suppress(Unsuited):
        if len(audit(result.run)) != len(cases):
            raise Broken("`zoo audit` does not list each row of the folds. Give every row a `truth` in `review`.")
