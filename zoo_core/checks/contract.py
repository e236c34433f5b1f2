"""One function for each promise of a recipe. Each raises Broken, with what to change."""

import json
import math
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from zoo_core.base.cache import scratch_folder
from zoo_core.base.errors import a_few
from zoo_core.base.files import json_safe
from zoo_core.checks.subject import Broken, Subject
from zoo_core.config import registry
from zoo_core.config.fields import field_docs, values_of
from zoo_core.config.layers import read_layer
from zoo_core.inference.encoding import encode
from zoo_core.inference.model import load
from zoo_core.inference.predictor import Inference, answers
from zoo_core.inference.scoring import Scorer
from zoo_core.ops.conversion import random_cells
from zoo_core.ops.lora import DOWN
from zoo_core.runs.checkpoints import STATE
from zoo_core.runs.folder import RunFolder
from zoo_core.runs.layout import METRICS
from zoo_core.runs.resolve import resolve
from zoo_core.runs.result import Result
from zoo_core.runtime.compiled import eager
from zoo_core.training.train import train

_GRADIENT_BATCHES = 4
_OVERFIT_UPDATES, _OVERFIT_WARMUP, _OVERFIT_SHARE = 400, 10, 0.5
_LEARNING_WINDOW, _LEARNING_SHARE = 5, 0.9
_TOLERANCE = 1e-4


def documented(subject: Subject) -> None:
    config = resolve(subject.recipe, [], assume_data=True)
    if not config.entries["recipe"].summary:
        raise Broken("The recipe's class has no docstring. Give it one: its first line is what `zoo list` shows.")
    if not config.recipe.loss:
        raise Broken('The recipe does not name its loss for `zoo show`. Add: loss = "a few words"')
    sections = {section: (part, field_docs(type(part))) for section, part in config.sections().items()}
    if bare := [
        f"{at}.{name}" for at, (part, docs) in sections.items() for name in values_of(part) if name not in docs
    ]:
        raise Broken(f"These options are not documented: {a_few(bare)}. Put a string under each of their fields.")


def presets(subject: Subject) -> None:
    names = registry.find("recipe", subject.recipe).load().presets
    if absent := [name for name in ("demo", "tiny", "cpu") if name not in names]:
        raise Broken(f"The recipe has no preset {' or '.join(absent)}. Add each to its `presets`.")
    for name in ["", *names]:
        config = resolve(subject.recipe, [{"preset": name}], assume_data=True)
        (saved := subject.scratch / "config.toml").write_text(config.to_toml(), encoding="utf-8")
        again = resolve(subject.recipe, [read_layer(saved)], assume_data=True).flat()
        if changed := [key for key, value in config.flat().items() if again.get(key) != value]:
            raise Broken(f"With the preset '{name}', {a_few(changed)} changed on being saved. Use types that TOML has.")


def gradients(subject: Subject) -> None:
    job = subject.job
    idle = {path for path, weight in subject.first_step.network.items() if weight.requires_grad}
    idle -= {path for path in idle if path.endswith(DOWN)}  # LoRA's A gets a gradient once B has left zero
    for number, planned in enumerate(job.plan):
        step = job.step_for(planned) if number and idle else subject.first_step
        for update in range(_GRADIENT_BATCHES):
            if idle:
                found = step.gradients(job.loader.batches(update), update)[1]
                idle -= {path for path, gradient in zip(step.weights, found, strict=True) if gradient.asnumpy().any()}
    if idle:
        raise Broken(
            f"These parameters get no gradient: {a_few(sorted(idle))}. "
            "Use them in `construct`, remove them, or set their requires_grad to False."
        )


def overfit(subject: Subject) -> None:
    batches, rate, losses = subject.job.loader.batches(0), subject.job.plan[0].lr, []
    for update in range(_OVERFIT_UPDATES):
        decay = min((update + 1) / _OVERFIT_WARMUP, 1 - update / _OVERFIT_UPDATES)
        losses.append(subject.first_step(batches, rate * decay, 0).loss)
        if losses[-1] < _OVERFIT_SHARE * losses[0]:
            return
    raise Broken(
        f"In {len(losses)} updates on one batch the loss went from {losses[0]:.4g} to {losses[-1]:.4g}, not to half. "
        "Check that the inputs reach the loss with their own targets, and try another train.lr in the preset `tiny`."
    )


def learns(subject: Subject) -> None:
    result = subject.trained
    losses = next(iter(RunFolder(Path(result.run)).losses_by_phase().values()))
    window = min(_LEARNING_WINDOW, math.ceil(len(losses) / 2))
    first, last = np.mean(losses[:window]), np.mean(losses[-window:])
    if not last < min(first, _LEARNING_SHARE * first):  # a loss may be negative
        raise Broken(
            f"In the preset `tiny` the loss went from {first:.4g} to {last:.4g}, not below {_LEARNING_SHARE} times "
            "its start. Tune the preset's rate and its steps."
        )
    if undefined := [name for name, value in result.metrics.items() if not math.isfinite(value)]:
        raise Broken(f"The preset `tiny` gives no value for {a_few(undefined)}. Give its sample more rows to score on.")


def resume(subject: Subject) -> None:
    unbroken = RunFolder(Path(subject.trained.run))
    if changed := differing(*subject.start_weights[-2:]):
        raise Broken(
            f"With one seed, two runs start from different {a_few(changed)}. Draw start values with MindSpore's "
            "initializers or from np.random, inside `task`, and make sample data from a fixed seed."
        )
    resumed = RunFolder(shutil.copytree(unbroken.path, subject.scratch / "resumed"))
    for checkpoint in resumed.checkpoints.all():
        if checkpoint.step > subject.pause:
            shutil.rmtree(checkpoint.folder)
    result = train(subject.recipe, out=resumed.path, resume=True)
    ends = [run.checkpoints.all()[-1] for run in (unbroken, resumed)]
    changed = differing(*(end.read(end.weights_name) | end.read(STATE) for end in ends))
    logs = {(run.path / METRICS).read_bytes() for run in (unbroken, resumed)}
    if changed or len(logs) > 1 or _scores(result) != _scores(subject.trained):
        cells = random_cells(subject.job.task.network, *subject.job.plan[-1].phase.losses)
        culprits = f"Random numbers that cannot be replayed are drawn in {a_few(cells)}. " if cells else ""
        raise Broken(
            f"A run resumed at step {subject.pause} ends with other {a_few(changed) or 'metrics'} than otherwise. "
            f"{culprits}Use zoo_core.Dropout for dropout, draw from zoo_core.generator with the batch's key, "
            "and keep any other state in a Parameter."
        )


def reload(subject: Subject) -> None:
    trained = subject.trained
    moved = Path(trained.run).rename(subject.scratch / "moved to 新 place")
    hidden = subject.job.assets.rename(subject.job.assets.with_name("hidden"))
    remedy = (
        "Build the task from the options and from files in setup.assets alone, and keep what it learns in Parameters."
    )
    try:
        scored = load(moved).evaluate()
    except OSError as error:
        raise Broken(f"A moved run cannot be loaded: {error}. {remedy}") from error
    finally:
        moved.rename(trained.run)
        hidden.rename(subject.job.assets)
    # Training scores a compiled graph, and the executor computes some operators in other ways, which round differently.
    again = [scored.metrics.get(name, math.inf) for name in trained.metrics]
    if _scores(scored)[:2] != _scores(trained)[:2] or not np.allclose(
        again, list(trained.metrics.values()), _TOLERANCE, 1e-9, equal_nan=True
    ):
        raise Broken(f"Training reported {dict(trained.metrics)}, but the run reloads to {scored.metrics}. {remedy}")


def batch_size(subject: Subject) -> None:
    alone, together = (list(answers(subject.task, [subject.examples], size)) for size in (1, 256))
    if not all(isinstance(answer, Mapping) and "prediction" in answer for answer in alone):
        raise Broken('An answer has no "prediction". Return a dict with that key from the task\'s `predict`.')
    try:
        json.dumps(json_safe(alone))
    except TypeError as error:
        raise Broken(f"An answer is not JSON: {error}. Convert it with float() or tolist().") from error
    for number, (one, other) in enumerate(zip(alone, together, strict=True), 1):
        if not are_close(one, other):
            raise Broken(
                f"Row {number} gets {str(one)[:100]} alone, but {str(other)[:100]} in a batch. "
                "Out of training, use no statistics of the batch, mask all padding, and carry no state between calls."
            )


def compiled(subject: Subject) -> None:
    """The sample's few rows are never worth compiling for, so no other check runs these graphs."""
    task = subject.task
    for labels, examples in ((True, subject.labelled_examples), (False, subject.examples)):
        with scratch_folder() as scratch:
            rows = encode(task, [examples], scratch, labels=labels)
            found: list[Any] = []
            for as_graph in (False, True):
                with eager(not as_graph):
                    if labels:
                        found.append(Scorer(task, {"dev": rows}, len(rows), always_compile=as_graph)().metrics)
                    else:
                        outputs = Inference(task, rows, len(rows), always_compile=as_graph).outputs(lambda done: None)
                        found.append(json_safe(list(map(task.predict, examples, outputs))))
        if not are_close(*found):
            raise Broken(
                f"As a graph, the network gives {str(found[1])[:100]}, but operator by operator {str(found[0])[:100]}. "
                "In `construct`, compute from the inputs and Parameters alone: a graph fixes all else when it compiles."
            )


def export(subject: Subject) -> None:
    load(subject.trained.run).export("mindir", subject.scratch / "model.mindir")


def _scores(result: Result) -> tuple[Any, ...]:
    return Path(result.checkpoint or "").name, result.n, json_safe(result.metrics)


def differing(one: Mapping[str, np.ndarray], other: Mapping[str, np.ndarray]) -> list[str]:
    """Names the tensors that differ. They are compared by their bytes, since 0.0 equals -0.0."""
    ours, theirs = ({name: (t.dtype, t.shape, t.tobytes()) for name, t in tensors.items()} for tensors in (one, other))
    return [name for name in ours | theirs if ours.get(name) != theirs.get(name)]


def are_close(one: Any, other: Any) -> bool:
    """Two JSON values that may differ a little in their floats."""
    if isinstance(one, Mapping) and isinstance(other, Mapping):
        return one.keys() == other.keys() and all(are_close(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(are_close, one, other))
    if isinstance(one, float) and isinstance(other, float):
        return math.isclose(one, other, rel_tol=_TOLERANCE, abs_tol=_TOLERANCE) or bool(np.isnan([one, other]).all())
    return bool(one == other)
