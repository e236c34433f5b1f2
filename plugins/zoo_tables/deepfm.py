"""DeepFM on the rows of a table."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from mindspore import Tensor, nn

from zoo_core import Batch, Compiled, Graph, Rows
from zoo_datasets import Block, Clicks, Features, Table, TableFields
from zoo_models import DeepFm
from zoo_tables.targets import Target
from zoo_tables.task import TableTask
from zoo_tables.unknown import marks_of


class PenalisedLoss(nn.Cell):
    """The rows' losses under the name `term`, and half the squared norm of both of DeepFM's whole tables."""

    def __init__(self, network: nn.Cell, criterion: nn.Cell, l2: float, term: str = "rows") -> None:
        super().__init__()
        self.network, self.criterion, self.half_l2, self.term = network, criterion, l2 / 2, term

    def construct(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        outputs = self.network(batch["ids"], batch["values"])
        squares = self.network.linear.squares() + self.network.embeddings.squares()
        losses = self.criterion(outputs, batch["targets"])
        if "weights" in batch:
            losses = losses * batch["weights"]
        return {self.term: losses.sum(), "l2": squares * self.half_l2}

    def term_weights(self, batch: Mapping[str, np.ndarray]) -> dict[str, float]:
        """What each term is a sum over."""
        return {self.term: float(batch["weights"].sum()) if "weights" in batch else len(batch["targets"]), "l2": 1}


class DeepFmTask(TableTask):
    """DeepFM with its fields and what it predicts."""

    may_open_inputs = False

    def __init__(
        self,
        sizes: DeepFm,
        data: Clicks | Table,
        fields: Features | TableFields,
        target: Target,
        allow_unknown: Sequence[str] = (),
    ) -> None:
        super().__init__(data, fields, target, allow_unknown)
        self._vocab_size = sizes.vocab_size
        self.network = sizes.build(fields=fields.fields, outputs=target.outputs)
        self._forward = Compiled(self.network)

    def encode(self, examples: Block, *, labels: bool) -> dict[str, Any]:
        if examples.is_encoded:
            columns = dict(zip(("ids", "values"), self._fields.encode(examples, self._vocab_size), strict=True))
        else:
            read = self._fields.read(examples)
            columns = {"ids": read.ids, "values": read.values} | marks_of(read.unknown, read.known, read.truncated)
        return columns | ({"target": self.target.encode(examples)} if labels else {})

    def collate(self, rows: Rows, chosen: np.ndarray, key: int | None) -> dict[str, np.ndarray]:
        values = np.ones((len(chosen), self._fields.fields), np.float32)
        values[:, : rows["values"].shape[1]] = rows["values"][chosen]
        arrays = {"ids": rows["ids"][chosen], "values": values}
        if key is not None:
            arrays["targets"] = self.target.for_training(truth := rows["target"][chosen])
            if self.class_weights is not None:
                arrays["weights"] = self.class_weights[truth]
        return arrays

    def infer(self, rows: Rows, batch: Batch) -> Sequence[Any]:
        return list(self._forward(batch.arrays["ids"], batch.arrays["values"])[: len(batch.rows)].astype(np.float64))

    def column_parts(self) -> Mapping[str, Mapping[str, Sequence[int]]]:
        columns = zip(self._data.input_columns, self._fields.of_columns(), strict=False)
        return {name: {"ids": fields, "values": self._fields.with_values(fields)} for name, fields in columns}

    def graphs(self, length: int | None) -> Mapping[str, Graph]:
        def example(size: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
            shape = size, self._fields.fields
            return {
                "ids": rng.integers(self._vocab_size, size=shape, dtype=np.int32),
                "values": rng.random(shape, np.float32),
            }

        graph = Graph(
            cell=self.network,
            example=example,
            outputs=(self.target.output_name,),
            about=f"It takes an id and a value for each field, and gives {self.target.about}.",
            preprocessing=self._fields.export_steps(self._data.input_columns),
            postprocessing=self.target.export_steps(),
        )
        return {"deepfm": graph}
