"""The recipe under test. What several checks need is made once."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from zoo_core.api.callback import Callback, TrainState
from zoo_core.api.setup import OWN_TEACHER
from zoo_core.api.task import Task
from zoo_core.inference.encoding import first_examples
from zoo_core.inference.loaded_run import load_run
from zoo_core.runs.folder import RunFolder
from zoo_core.runs.result import Result
from zoo_core.runtime.parameters import parameters_of
from zoo_core.training.job import Job, Step
from zoo_core.training.train import set_up_new, train

_EXAMPLES = 37


class Broken(Exception):
    """A recipe breaks the contract. The message says what to change."""


class Subject(Callback):
    def __init__(self, recipe: str, scratch: Path, options: Mapping[str, Any]) -> None:
        self.recipe, self.scratch, self._options = recipe, scratch, dict(options)
        self.start_weights: list[dict[str, np.ndarray]] = []
        """The weights from each time that a new run was set up."""

    @cached_property
    def job(self) -> Job:
        """A job to make updates with, outside any run."""
        (folder := self.scratch / f"job-{len(list(self.scratch.iterdir()))}").mkdir()
        job = set_up_new(RunFolder(folder / "run"), self.recipe, [{"preset": "tiny"}, self._options], folder)
        self._note_start(job.task.network)
        return job

    @cached_property
    def first_step(self) -> Step:
        return self.job.step_for(self.job.plan[0])

    @cached_property
    def pause(self) -> int:
        """A step that `trained` has a checkpoint of."""
        return self.job.total_steps * 3 // 5 + 1

    @cached_property
    def trained(self) -> Result:
        return self.train({"train.save_every": self.pause, "train.keep": 1000}, [self])

    def train(self, options: Mapping[str, Any], callbacks: Sequence[Callback] = ()) -> Result:
        """A new run of the preset `tiny`."""
        teacher = self.scratch / OWN_TEACHER
        if (self.job.assets / OWN_TEACHER).is_dir():  # so that it is trained once
            shutil.copytree(self.job.assets / OWN_TEACHER, teacher, dirs_exist_ok=True)
        return train(
            self.recipe,
            preset="tiny",
            options=self._options | dict(options),
            teacher=teacher if teacher.is_dir() else None,
            out=self.scratch / f"run-{len(list(self.scratch.iterdir()))}",
            callbacks=callbacks,
        )

    @cached_property
    def task(self) -> Task:
        """The task with the trained weights."""
        return load_run(self.trained.run).task

    @cached_property
    def examples(self) -> Any:
        """One chunk of examples, read as for prediction."""
        return self._first_examples(labels=False)

    @cached_property
    def labelled_examples(self) -> Any:
        return self._first_examples(labels=True)

    def _first_examples(self, *, labels: bool) -> Any:
        splits = self.job.splits
        return first_examples(replace((splits.scored or [splits.train])[0], labels=labels), _EXAMPLES)

    def on_start(self, state: TrainState) -> None:
        self._note_start(state.network)

    def _note_start(self, network: Any) -> None:
        self.start_weights.append({path: p.asnumpy().copy() for path, p in parameters_of(network).items()})
