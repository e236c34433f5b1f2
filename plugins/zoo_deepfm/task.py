"""DeepFM on the rows of a table."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from mindspore import Tensor, nn

from zoo_core import Batch, Compiled, Graph, InputField, Outcomes, Rows, Task
from zoo_datasets import Block, BlockRow, Clicks, Features, Table, TableFields
from zoo_deepfm.targets import Target
from zoo_deepfm.unknown import UnknownValues
from zoo_models import DeepFm


class PenalisedLoss(nn.Cell):
    """The rows' losses under the name `term`, and half the squared norm of both whole tables."""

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
        return {self.term: float(batch["weights"].sum()) if "weights" in batch else len(batch["targets"]), "l2": 1}


class DeepFmTask(Task):
    may_open_inputs = False

    def __init__(
        self,
        sizes: DeepFm,
        data: Clicks | Table,
        encoding: Features | TableFields,
        target: Target,
        allow_unknown: Sequence[str] = (),
    ) -> None:
        self._unknown = UnknownValues(data, encoding, allow_unknown)
        self._data, self._encoding, self._vocab_size = data, encoding, sizes.vocab_size
        self.target, self.metric_names = target, target.metric_names
        self.network = sizes.build(fields=encoding.fields, outputs=target.outputs)
        self._forward = Compiled(self.network)

    def encode(self, examples: Block, *, labels: bool) -> dict[str, Any]:
        if examples.is_encoded:
            columns = dict(zip(("ids", "values"), self._encoding.encode(examples, self._vocab_size), strict=True))
        else:
            columns = self._encoding.read(examples)._asdict()
            # A bit for each mark, since Criteo has a billion cells.
            columns |= {name: np.packbits(columns[name], axis=1) for name in ("unknown", "known")}
        return columns | ({"target": self.target.encode(examples)} if labels else {})

    def describe(self, rows: Rows) -> Sequence[str]:
        cut = int(rows["truncated"].sum()) if "truncated" in rows else 0
        return [f"{cut:,} of {len(rows):,} rows have a cell with more values than the model reads."] if cut else []

    def remarks(self, rows: Rows, chosen: np.ndarray) -> Mapping[int, Mapping[str, Any]]:
        return self._unknown.remarks(rows, chosen) if "unknown" in rows else {}

    def check_inputs(self, rows: Rows, origin: str) -> None:
        if "unknown" in rows:
            self._unknown.check(rows, origin)

    def class_counts(self, rows: Rows) -> Mapping[str, float] | None:
        return self.target.labels.counts(rows["target"]) if self.target.labels else None

    def collate(self, rows: Rows, chosen: np.ndarray, key: int | None) -> dict[str, np.ndarray]:
        values = np.ones((len(chosen), self._encoding.fields), np.float32)
        values[:, : rows["values"].shape[1]] = rows["values"][chosen]
        arrays = {"ids": rows["ids"][chosen], "values": values}
        if key is not None:
            arrays["targets"] = self.target.for_training(truth := rows["target"][chosen])
            if self.class_weights is not None:
                arrays["weights"] = self.class_weights[truth]
        return arrays

    def infer(self, rows: Rows, batch: Batch) -> Sequence[Any]:
        return list(self._forward(batch.arrays["ids"], batch.arrays["values"])[: len(batch.rows)].astype(np.float64))

    def outcomes(self, rows: Rows, chosen: np.ndarray, outputs: Sequence[Any]) -> Outcomes:
        return self.target.outcomes(np.array(outputs), rows["target"][chosen])

    def predict(self, example: BlockRow, output: Any) -> dict[str, Any]:
        return self.target.answer(output)

    def input_fields(self) -> Sequence[InputField]:
        numbers = [InputField(name, "number") for name in self._data.numeric]
        columns = zip(self._data.categorical, self._encoding.categories, self._encoding.separators, strict=False)
        return numbers + [InputField(name, "category", categories, joint) for name, categories, joint in columns]

    def review(self, rows: Rows, row: int, example: BlockRow, output: Any) -> dict[str, Any]:
        truth, labels = rows["target"][row].item(), self.target.labels
        shown = {"input": self._data.spelled(example), "truth": labels.names[truth] if labels else truth}
        return self.predict(example, output) | shown

    def graphs(self, length: int | None) -> Mapping[str, Graph]:
        def example(size: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
            shape = size, self._encoding.fields
            return {
                "ids": rng.integers(self._vocab_size, size=shape, dtype=np.int32),
                "values": rng.random(shape, np.float32),
            }

        graph = Graph(
            cell=self.network,
            example=example,
            outputs=(self.target.output_name,),
            about=f"It takes an id and a value for each field, and gives {self.target.about}.",
            preprocessing=self._encoding.export_steps(self._data.input_columns),
            postprocessing=self.target.export_steps(),
        )
        return {"deepfm": graph}
