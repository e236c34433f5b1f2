"""What classification, regression and tagging share: encoding and packing."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from mindspore import nn
from tokenizers import Encoding

from zoo_bert.base import max_length_of, sizes_of
from zoo_bert.batches import Packed, fit_packer, pack
from zoo_bert.encoded import checked_ids, describe_cuts
from zoo_bert.exporting import padded_graph
from zoo_bert.wordpiece import WordPiece
from zoo_core import Batch, Compiled, Graph, Labels, Rows, Setup, Task
from zoo_datasets.text import LabelledText, TextExample
from zoo_models.bert import Bert


def data_of(setup: Setup) -> LabelledText:
    assert isinstance(setup.config.data, LabelledText)
    return setup.config.data


class LabelledTask(Task):
    criterion: ClassVar[type[nn.Cell]]

    def __init__(self, setup: Setup, sizes: Bert | None = None) -> None:
        """`sizes` replaces the run's own, to make the same task for a teacher."""
        self.sizes, self.max_length = sizes or sizes_of(setup), max_length_of(setup)
        self.kind, self.metric_names = data_of(setup).known.kind, data_of(setup).known.metrics
        self.tokenizer = WordPiece.load(setup.assets)
        self.labels = Labels.find(setup.assets) or Labels([])
        self.network = self.build_network(self.sizes)
        self.forward = Compiled(self.network)

    def build_network(self, sizes: Bert) -> nn.Cell:
        raise NotImplementedError

    def place_targets(self, packed: Packed, rows: Rows, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The target of each row of the network's output, and whether that row counts."""
        raise NotImplementedError

    def answer(self, example: TextExample, output: Any) -> dict[str, Any]:
        raise NotImplementedError

    def encode_texts(self, examples: Sequence[TextExample]) -> tuple[dict[str, Any], list[Encoding]]:
        """The columns that every task has, and the pieces of the first texts."""
        firsts = self.tokenizer.split([example.text for example in examples])
        seconds = self.tokenizer.split([example.second or "" for example in examples])
        ids, segments, cut = [], [], []
        for example, first, second in zip(examples, firsts, seconds, strict=True):
            if example.tokens is not None:
                joined = checked_ids(example.tokens, example.where, self.tokenizer, self.sizes, self.max_length)
                whole = len(example.tokens.ids)
            else:
                is_pair = example.second is not None
                joined = self.tokenizer.join(first.ids, second.ids if is_pair else None, self.max_length)
                whole = len(first) + len(second) + 2 + is_pair
            ids.append(joined[0])
            segments.append(joined[1])
            cut.append(whole > self.max_length)
        lengths = np.array([len(each) for each in ids], np.int32)
        return {"ids": ids, "segments": segments, "length": lengths, "cut": np.array(cut)}, firsts

    def describe(self, rows: Rows) -> Sequence[str]:
        return describe_cuts(rows, self.max_length)

    def batcher(
        self, rows: Rows, sample: Sequence[np.ndarray], *, training: bool
    ) -> Callable[[np.ndarray, int], list[Batch]]:
        compares_scores = training and self.teacher is not None  # those are kept for a whole row
        cost = self.sizes.hidden if compares_scores else self.network.encoder.attention_cost()
        packer = fit_packer(rows["length"], sample, cost)

        def batches(chosen: np.ndarray, key: int) -> list[Batch]:
            packs = pack(packer, [rows["ids"][row] for row in chosen], [rows["segments"][row] for row in chosen])
            return [self.batch(packed, rows, chosen[packed.members], training=training) for packed in packs]

        return batches

    def batch(self, packed: Packed, rows: Rows, chosen: np.ndarray, *, training: bool) -> Batch:
        if not training:
            return Batch(packed.arrays, chosen, places=packed)
        targets, counted = self.place_targets(packed, rows, chosen)
        return Batch(packed.arrays | {"targets": targets, "counted": counted}, chosen, packed)

    def predict(self, example: TextExample, output: Any) -> dict[str, Any]:
        return self.answer(example, output) | ({"truncated": True} if output.cut else {})

    def graphs(self, length: int | None) -> Mapping[str, Graph]:
        return padded_graph(self.network, self.sizes, length or self.max_length)
