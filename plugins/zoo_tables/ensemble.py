"""The ensemble of perceptrons on the rows of a table.

Member m of each design never trains on fold m. So every row both trains most members and tests the others, and no
second training on all the rows is needed. Shapes: K designs, M members of each, R rows, C outputs.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from mindspore import Tensor, float32, nn

from zoo_core import Batch, Compiled, EarlyStopping, Graph, InputField, Phase, Rows, generator
from zoo_datasets import Block
from zoo_models import MlpEnsemble
from zoo_tables.calibration import Blend, blend_amounts, blend_logits, log_loss
from zoo_tables.features import TableFeatures
from zoo_tables.folds import Folds
from zoo_tables.losses import MemberLoss, held_out_loss, ratios_of
from zoo_tables.targets import BoundedAmount, Target
from zoo_tables.task import TableTask

_ROWS_AT_ONCE = 512
_LEAST_HELD_OUT_ROWS, _MOST_HELD_OUT_ROWS, _MOST_HELD_OUT_LOGITS = 4000, 50_000, 200_000
_MOST_TOLERANCE = 0.01


class _OfMembers(nn.Cell):
    def __init__(self, network: nn.Cell) -> None:
        super().__init__(auto_prefix=False)
        self.network = network

    def construct(self, features: Tensor) -> tuple[Tensor, ...]:
        return self.network.of_members(features)


class _Hidden(_OfMembers):
    def construct(self, features: Tensor) -> tuple[Tensor, ...]:
        return tuple(design.hidden(features) for design in self.network.designs)


class EnsembleTask(TableTask):
    may_open_inputs = False

    def __init__(
        self, sizes: MlpEnsemble, features: TableFeatures, folds: Folds, target: Target, allow_unknown: Sequence[str]
    ) -> None:
        super().__init__(features.table, features.fields, target, allow_unknown)
        self._sizes, self._features, self._folds = sizes, features, folds
        self._width = sum(features.shape.values())
        scale = target.for_network() if isinstance(target, BoundedAmount) else {}
        self.network = sizes.build(**features.shape, outputs=target.outputs, **scale)
        self._forward, self._of_members = Compiled(self.network), Compiled(_OfMembers(self.network), as_graph=False)
        self._hidden = Compiled(_Hidden(self.network), as_graph=False)

    def phase(self, *, from_scratch: bool) -> Phase:
        parts = [f"designs.{number}" for number in range(len(self._sizes.designs))]
        # An average gains from members that are trained a little longer than suits each alone.
        # The tolerance shrinks with the noise of the held-out loss.
        tolerance = min(0.5 / math.sqrt(self._fields.rows), _MOST_TOLERANCE)
        return Phase(
            MemberLoss(self.network, self.target),
            initialize=self._start_from_shares if from_scratch and self.target.labels else None,
            early_stopping=EarlyStopping(parts=parts, losses=self._held_out_losses, tolerance=tolerance),
        )

    def encode(self, examples: Block, *, labels: bool) -> dict[str, Any]:
        if not labels:
            return self._features.encode(examples, None)
        folds = self._folds.of(self._features.table, examples)
        return self._features.encode(examples, folds) | {"target": self.target.encode(examples)}

    def _features_of(self, rows: Rows, chosen: np.ndarray, *, are_training_rows: bool) -> np.ndarray:
        features, start = np.zeros((*chosen.shape, self._width), np.float32), 0
        for column in (rows["numbers"], rows["flags"], rows["held_out_scores" if are_training_rows else "scores"]):
            features[..., start : start + column.shape[1]] = column.take(chosen, 0)
            start += column.shape[1]
        return features

    def collate(self, rows: Rows, chosen: np.ndarray, key: int | None) -> dict[str, np.ndarray]:
        if key is None:
            return {"features": self._features_of(rows, chosen, are_training_rows=False)}
        # Each member gets a batch of its own, or the luck of the last few batches would not average out.
        members = np.arange(self._sizes.members)[:, None]
        chosen = (chosen + members * len(rows) // len(members)) % len(rows)
        truth = rows["target"][chosen].ravel()
        arrays = {
            "features": self._features_of(rows, chosen, are_training_rows=True),
            "weights": (rows["fold"][chosen] != members).ravel() * self._weights_of(truth),
            "targets": self.target.for_training(truth),
        }
        if self.target.outputs > 1:  # their places among all the logits
            arrays["targets"] += np.arange(len(truth), dtype=np.int32) * self.target.outputs
        if isinstance(self.target, BoundedAmount) and any(self.network.logarithmic):
            arrays["ratios"] = ratios_of(self.target, truth).astype(np.float32)
        return arrays

    def _weights_of(self, truth: np.ndarray) -> np.ndarray:
        return np.ones(len(truth), np.float32) if self.class_weights is None else self.class_weights[truth]

    def infer(self, rows: Rows, batch: Batch) -> Sequence[Any]:
        return list(self._forward(batch.arrays["features"])[: len(batch.rows)].astype(np.float64))

    def embed(self, rows: Rows, batch: Batch) -> tuple[Sequence[Any], Sequence[np.ndarray]]:
        """Each member has a head of its own, so their last hidden layers stand side by side."""
        members = [member for design in self._hidden(batch.arrays["features"][None]) for member in design]
        return self.infer(rows, batch), list(np.hstack(members)[: len(batch.rows)])

    def _start_from_shares(self, rows: Rows) -> None:
        truth = rows["target"]
        logs = np.log(np.bincount(truth, self._weights_of(truth), max(self.target.outputs, 2)) + 1)
        self.network.start_from(np.diff(logs) if self.target.outputs == 1 else logs - logs.mean())

    def _held_out(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """The outputs, (K, R, C), of the members that have not trained on each of some rows, and the rows' truth."""
        most = min(_MOST_HELD_OUT_ROWS, max(_MOST_HELD_OUT_LOGITS // self.target.outputs, _LEAST_HELD_OUT_ROWS))
        folds = [np.flatnonzero(rows["fold"] == member) for member in range(self._sizes.members)]
        folds = [generator("held out").permutation(fold)[: most // len(folds)] for fold in folds]
        is_real = np.arange(max(*map(len, folds), 1)) < np.array(list(map(len, folds)))[:, None]
        chosen = np.zeros(is_real.shape, np.int64)
        chosen[is_real] = np.concatenate(folds)
        batches = np.array_split(chosen, math.ceil(chosen.shape[1] / _ROWS_AT_ONCE), axis=1)
        outputs = [self._of_members(self._features_of(rows, batch, are_training_rows=True)) for batch in batches]
        return np.concatenate(outputs, axis=2, dtype=np.float64)[:, is_real], rows["target"][chosen[is_real]]

    def _blend(self, outputs: np.ndarray, truth: np.ndarray) -> Blend:
        if isinstance(self.target, BoundedAmount):
            return blend_amounts(outputs, held_out_loss(self.target, truth))
        return blend_logits(outputs, log_loss(truth, self._weights_of(truth), self.target.outputs))

    def _held_out_losses(self, rows: Rows) -> list[float]:
        """They are taken after calibration, since a network grows too confident long before it ranks rows worse."""
        outputs, truth = self._held_out(rows)
        return [self._blend(each[None], truth).loss if len(truth) else 0.0 for each in outputs]

    def calibrate(self, rows: Rows, held_back: np.ndarray) -> None:
        outputs, truth = self._held_out(rows)
        if len(truth):
            blend = self._blend(outputs, truth)
            self.network.blend.set_data(Tensor(blend.weights, float32))
            self.network.shift.set_data(Tensor(blend.shift, float32))

    def input_fields(self) -> Sequence[InputField]:
        table = self._features.table
        further = [InputField(name, "date") for name in table.dates] + [InputField(name, "text") for name in table.text]
        return [*super().input_fields(), *further]

    def _usual_numbers(self, column: int) -> Sequence[float]:
        source = "amount", (self._data.numeric[column],)
        return next((number.knots for number in self._features.numbers if number.source == source), [np.nan])

    def column_parts(self) -> Mapping[str, Mapping[str, Sequence[int]]]:
        parts: dict[str, dict[str, list[int]]] = {name: defaultdict(list) for name in self._data.input_columns}
        for array, sources in self._features.layout.items():
            for place, columns in enumerate(sources):
                for name in columns:
                    parts[name][array].append(place)
        return parts

    def graphs(self, length: int | None) -> Mapping[str, Graph]:
        graph = Graph(
            cell=self.network,
            example=lambda size, rng: {"features": rng.random((size, self._width), np.float32)},
            outputs=(self.target.output_name,),
            about=f"It takes the features of each row, and gives {self.target.about}.",
            preprocessing=[self._features.export_step()],
            postprocessing=self.target.export_steps(),
        )
        return {"ensemble": graph}
