"""A recipe that needs only a network and sample arrays."""

import json
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from mindspore import nn

from zoo_arrays.task import ArrayTask, RowLoss, checked_inputs
from zoo_core import (
    Dataset,
    Labels,
    Model,
    Phase,
    Recipe,
    Setup,
    Splits,
    UserError,
    Weights,
    load_weights,
    say,
    shell_option,
    text_files,
)
from zoo_datasets import Arrays
from zoo_models import head_paths, in_head_order, keeps_head, run_labels

_SCALING = "scaling.json"


class OwnNetwork(Model):
    """Stands for the network that an ArrayRecipe or a TokenRecipe builds itself."""


class ArrayRecipe(Recipe):
    """Classifies or regresses on an .npz file or a table of numbers. Override `sample`, `network` and `criterion`.

    In place of `network`, `model.name` may name any model whose `build` takes `shape` and `outputs`.
    """

    data_kind: ClassVar[type[Dataset]] = Arrays
    loss: ClassVar[str] = "the recipe's criterion, by default cross-entropy or the squared error"
    real_data: ClassVar[str] = "YOUR_TABLE.csv"
    defaults: ClassVar[Mapping[str, Any]] = {
        "model.name": "own",
        "data.name": "arrays",
        "schedule.name": "cosine",
        "train.epochs": 20,
        "train.lr": 0.01,
    }
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "demo": {"train.steps": 300, "train.eval_every": 100},
        "tiny": {"train.steps": 40, "train.eval_every": 0},
        "cpu": {},
    }

    standardize: bool = True
    """Shift and scale the inputs by the training rows: each column of a table, or all of a larger array alike."""

    def sample(self) -> tuple[Any, Any]:
        """The inputs and the targets of the demo, the same each time."""
        raise UserError("This recipe has no sample data. Give it yours with --data.")

    def network(self, shape: tuple[int, ...], outputs: int) -> nn.Cell:
        """A cell from (rows, *shape) to (rows, outputs): a logit for each class, or one number."""
        raise UserError("This recipe builds no network of its own. Name one with --set model.name=NAME.")

    def criterion(self) -> nn.Cell | None:
        """A cell from the outputs and the targets to each row's loss, or to their mean. None is the usual one."""
        return None

    def write_sample(self, folder: Path) -> None:
        inputs, targets = self.sample()
        np.savez(folder / "train.npz", x=inputs, y=targets)

    def prepare(self, setup: Setup, data: Splits | None) -> None:
        if data is None:
            raise UserError("The shape of the inputs and the labels come from the data. Add --data.")
        scaling = (setup.start and self._start_scaling(setup, setup.start)) or self._scaling(data)
        (setup.assets / _SCALING).write_text(json.dumps(scaling), encoding="utf-8")
        if setup.config.value("data.task") == "classify":
            found = _arrays(setup).learn_classes((point.target for point in data.whole_train), data.train.origin)
            known = run_labels(setup.start) if setup.start else None
            labels = known if known and setup.importing else in_head_order(found, known)
            labels.save(setup.assets)
            _arrays(setup).settle_positive(setup, labels, setup.start, learned=found)

    def _start_scaling(self, setup: Setup, start: Weights) -> dict[str, Any] | None:
        """Read the scaling that the start weights were trained with, unless the user has asked for the other kind."""
        if not (file := start.file(_SCALING)):
            return None
        theirs, ours = (start.options or {}).get("data.columns"), setup.config.value("data.columns")
        if theirs and ours and list(theirs) != list(ours):
            say(
                f"{start.name} was trained on the columns {', '.join(theirs)}, in that order, and this run differs. "
                f"{shell_option('data.columns', theirs)} gives the same."
            )
        scaling = text_files.read_json(file)
        standardized = (scaling["mean"], scaling["deviation"]) != (0, 1)
        if setup.given("recipe.standardize") and self.standardize != standardized:
            say(f"{start.name} was trained on {'standardised' if standardized else 'raw'} inputs, and this run is not.")
            return None
        setup.prefer({"recipe.standardize": standardized}, f"the run {start.name}")
        return scaling

    def _scaling(self, data: Splits) -> dict[str, Any]:
        shape, count, sums = None, 0, np.zeros((2, 1))
        for chunk in data.train.chunks("Measuring"):
            shape = shape or chunk[0].inputs.shape
            values = checked_inputs(chunk, shape).astype(np.float64).reshape(-1, shape[0] if len(shape) == 1 else 1)
            count, sums = count + len(values), sums + np.stack([values.sum(0), (values**2).sum(0)])
        if not (count and self.standardize):
            return {"shape": shape or [1], "mean": 0, "deviation": 1}
        mean, deviation = sums[0] / count, np.sqrt(np.maximum(sums[1] / count - (sums[0] / count) ** 2, 0))
        return {"shape": shape, "mean": mean.tolist(), "deviation": np.where(deviation > 1e-6, deviation, 1).tolist()}

    def task(self, setup: Setup) -> ArrayTask:
        scaling, labels = text_files.read_json(setup.assets / _SCALING), Labels.find(setup.assets)
        positive = _arrays(setup).positive_in(labels) if labels else 1
        network = self._build(setup, len(labels) if labels else 1)
        return ArrayTask(network, scaling, labels, positive, _arrays(setup).input_columns)

    def start(self, setup: Setup, task: ArrayTask) -> None:
        if (start := setup.start) is None:
            return
        labels = Labels.find(setup.assets)
        head = head_paths(task.network, len(labels) if labels else 1, partial(self._build, setup))
        kept = setup.importing or keeps_head(task.network, head, labels, start.tensors, run_labels(start))
        load_weights(task.network, start.tensors, start.name, new=() if kept else head)

    def _build(self, setup: Setup, outputs: int) -> nn.Cell:
        shape, model = tuple(text_files.read_json(setup.assets / _SCALING)["shape"]), setup.config.model
        if isinstance(model, OwnNetwork):
            return self.network(shape, outputs)
        try:
            return model.build(shape=shape, outputs=outputs)
        except (KeyError, TypeError) as error:
            raise UserError(
                f"{setup.config.name} cannot use the model '{setup.config.names['model']}' ({error!r}): "
                "it needs one whose `build` takes `shape` and `outputs`."
            ) from error

    def phases(self, setup: Setup, task: ArrayTask) -> Sequence[Phase]:
        usual = nn.CrossEntropyLoss if setup.config.value("data.task") == "classify" else nn.MSELoss
        criterion = self.criterion()
        weighted = bool(setup.config.train.class_weights)
        criterion = usual(reduction="none" if weighted else "mean") if criterion is None else criterion
        if weighted and getattr(criterion, "reduction", "none") != "none":
            raise UserError("train.class_weights needs each row's loss. Give the recipe's criterion reduction='none'.")
        if getattr(criterion, "reduction", "") == "sum":
            raise UserError("The recipe's criterion sums over the rows. Give it reduction='none' or 'mean'.")
        return [Phase(RowLoss(task.network, criterion))]


def _arrays(setup: Setup) -> Arrays:
    assert isinstance(setup.config.data, Arrays)
    return setup.config.data
