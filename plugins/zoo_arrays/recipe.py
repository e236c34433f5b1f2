"""A recipe that needs only a network and sample arrays."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from mindspore import nn

from zoo_arrays.task import ArrayTask, RowLoss, checked_inputs
from zoo_core import Dataset, Labels, Model, Phase, Recipe, Setup, Splits, UserError, text_files
from zoo_datasets.arrays import Arrays

_SCALING = "scaling.json"


class OwnNetwork(Model):
    """Stands for the network that an ArrayRecipe builds itself."""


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
        known = setup.start and setup.start.file(_SCALING)
        scaling = text_files.read_json(known) if known else self._scaling(data)
        (setup.assets / _SCALING).write_text(json.dumps(scaling), encoding="utf-8")
        if setup.config.value("data.task") == "classify":
            Labels.learn((point.target for point in data.whole_train), data.train.origin).save(setup.assets)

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
        scaling, model = text_files.read_json(setup.assets / _SCALING), setup.config.model
        labels = Labels.find(setup.assets)
        shape, outputs = tuple(scaling["shape"]), len(labels) if labels else 1
        if isinstance(model, OwnNetwork):
            return ArrayTask(self.network(shape, outputs), scaling, labels)
        try:
            return ArrayTask(model.build(shape=shape, outputs=outputs), scaling, labels)
        except (KeyError, TypeError) as error:
            raise UserError(
                f"{setup.config.name} cannot use the model '{setup.config.names['model']}' ({error!r}): "
                "it needs one whose `build` takes `shape` and `outputs`."
            ) from error

    def phases(self, setup: Setup, task: ArrayTask) -> Sequence[Phase]:
        usual = nn.CrossEntropyLoss if setup.config.value("data.task") == "classify" else nn.MSELoss
        criterion = self.criterion()
        criterion = usual() if criterion is None else criterion
        if getattr(criterion, "reduction", "") == "sum":
            raise UserError("The recipe's criterion sums over the rows. Give it reduction='none' or 'mean'.")
        return [Phase(RowLoss(task.network, criterion))]
