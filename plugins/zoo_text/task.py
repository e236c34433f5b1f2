"""What every task on a text encoder shares, with labels or without."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from zoo_core import Graph, Rows, Setup, Task, UserError, export_steps
from zoo_datasets import TokenIds, describe_unknown, unknown_share
from zoo_models import TextEncoder, attention_cost
from zoo_text.graphs import first_sequence, padded_graph
from zoo_text.tokenizer.tokenizer import Tokenizer, other_vocabulary

Joined = tuple[np.ndarray, np.ndarray]
"""The ids and the segments of one sequence."""


def model_of(setup: Setup) -> TextEncoder:
    """Give the run's model, which is a text encoder."""
    assert isinstance(setup.config.model, TextEncoder)
    return setup.config.model


def remedy_for_unknown(tokenizer: Tokenizer) -> str:
    case = "" if tokenizer.lowercase or tokenizer.has_capitals else "with --set recipe.lowercase=true for capitals, "
    return (
        f"Train {case}from a model of its language, such as --init-from google-bert/bert-base-multilingual-cased, "
        "or with --init-from scratch, which learns up to model.vocab_size tokens from it."
    )


class TextTask(Task):
    """The base of a task whose network stands on a text encoder. It has the run's `model`, `tokenizer` and
    `max_length`, and it exports through the encoder's adapter.
    """

    architecture: str = "Model"
    """What the name of the matching class of transformers ends with."""
    output_names: Sequence[str] = ("logits",)
    """The names of an exported graph's outputs."""
    about_outputs: str = ""
    """What the outputs of an exported graph mean."""
    not_exported: ClassVar[tuple[str, ...]] = ("lift.", "range.")
    """Parts of the paths of weights that only training or scoring needs."""

    def __init__(self, setup: Setup, model: TextEncoder | None = None) -> None:
        """`model` replaces the run's own, to make the same task for a teacher."""
        self.model, self.tokenizer = model or model_of(setup), Tokenizer.load(setup.assets)
        self.max_length: int = setup.config.value("data.max_length")

    def attention_cost(self) -> int | None:
        """The value that `fit_packer` takes as `hidden` for this network."""
        encoder, hidden = self.network.encoder, self.model.hidden
        return hidden if encoder.stock_attention or encoder.scores_whole_rows else attention_cost(hidden)

    def token_ids(
        self, examples: Sequence[Any], texts: Sequence[Sequence[str]], limit: int | None
    ) -> Iterator[list[list[int]]]:
        """For each example, give the ids of each of its `texts`. `limit` is as for `Tokenizer.split`."""
        places = [example.where for example, group in zip(examples, texts, strict=True) for _ in group]
        split = self.tokenizer.split([text for group in texts for text in group], limit, places)
        return ([next(split).ids for _ in group] for group in texts)

    def _checked_record(self, tokens: TokenIds, where: str) -> Joined:
        """Check a record's ids, and cut them to `max_length`. The engine would crash on a bad id, or wrap it around."""
        ids, segments = tokens
        self.tokenizer.check_ids(ids, where)
        if ids[0] != self.tokenizer.cls:
            raise other_vocabulary(where, f"it starts with the id {ids[0]}, but [CLS] is {self.tokenizer.cls}")
        last = max(getattr(self.model, "segments", 2), 2) - 1
        if segments.min() < 0 or segments.max() > last:
            raise UserError(f"{where}: segment_ids must be from 0 to {last}. Write the records again.")
        if len(ids) <= self.max_length:
            return ids.astype(np.int32), segments.astype(np.int8)
        second_start = int((segments == 0).sum())
        second = ids[second_start:-1].tolist() if second_start < len(ids) else None
        return self.tokenizer.join(ids[1 : second_start - 1].tolist(), second, self.max_length)

    def _check_positions(self, sequences: Sequence[Joined], where: str) -> None:
        """Refuse a sequence that the model cannot read. A new run's length fits, but `predict` may be given another."""
        longest = self.model.longest
        if longest and any(len(ids) > longest for ids, _ in sequences):
            raise UserError(
                f"{where} has more tokens than the model's {longest} positions. "
                f"Set data.max_length to at most {longest}, so that it is cut."
            )

    def _describe_limit(self) -> str:
        """Say what a long text is cut to."""
        return f"{self.max_length} tokens (data.max_length)"

    def describe(self, rows: Rows) -> Sequence[str]:
        cut, tokenizer = int(rows["cut"].sum()), self.tokenizer
        notes = [f"{cut:,} of {len(rows):,} rows were cut to {self._describe_limit()}."] if cut else []
        share = unknown_share(rows["ids"].values, tokenizer.unknown, (tokenizer.cls, tokenizer.sep))
        return notes + describe_unknown(share, "[UNK]", self.remedy_for_unknown())

    def remedy_for_unknown(self) -> str:
        """Say what to do about texts whose tokens are largely unknown."""
        return remedy_for_unknown(self.tokenizer)

    def describe_vectors(self, pooling: str, *, normalize: bool) -> None:
        """Name and describe the output of an exported graph that gives embeddings."""
        place = "averaged over the real tokens" if pooling == "mean" else "at [CLS]"
        self.output_names = ("embedding" if pooling == "mean" or normalize else "first_token",)
        self.about_outputs = f"The output is the last layer {place}{', scaled to length 1' if normalize else ''}."

    def graphs(self, length: int | None) -> Mapping[str, Graph]:
        fixed, length = length, length or self.max_length
        graph = padded_graph(self.network, self.model, length, self.output_names, self.about_outputs)
        if self._speaks_for("input_steps", "encode") and self.tokenizer.has_words:
            graph = replace(graph, preprocessing=self.input_steps(min(length, self.max_length)))
        if self._speaks_for("answer_steps", "decode", "answer", "predict"):
            graph = replace(graph, postprocessing=self.answer_steps())
        averages = export_steps.mean_of_rows() in graph.postprocessing  # then one sequence does not give the answer
        inputs_of = partial(first_sequence, model=self.model, length=fixed, may_have_others=not averages)
        return {"bert": replace(graph, inputs_of=inputs_of)}

    def input_steps(self, length: int) -> list[dict[str, Any]]:
        """What `encode` does, for an export's description: the `export_steps` to rows of at most `length` tokens.

        A subclass that replaces `encode` does not inherit them.
        """
        return []

    def answer_steps(self) -> list[dict[str, Any]]:
        """The `export_steps` from the exported graph's output to the answer.

        A subclass that replaces `decode`, `answer` or `predict` does not inherit them.
        """
        return []

    def _speaks_for(self, steps: str, *methods: str) -> bool:
        """A base class's steps do not describe a subclass that has replaced one of the methods."""
        nearest = next(vars(owner) for owner in type(self).__mro__ if vars(owner).keys() & {steps, *methods})
        return steps in nearest

    def exported_weights(self, weights: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The run's weights as other libraries need them, without those that only zoo uses."""
        return {path: weight for path, weight in weights.items() if not any(part in path for part in self.not_exported)}

    def imported_weights(self, tensors: Mapping[str, np.ndarray]) -> Mapping[str, np.ndarray]:
        """The reverse of `exported_weights`: weights that give the same outputs in this network."""
        return tensors

    def exported_config(self) -> dict[str, Any]:
        """The fields of config.json that describe the head."""
        return {}


def sequence_columns(sequences: Sequence[Sequence[np.ndarray]], cut: Sequence[bool]) -> dict[str, Any]:
    """Make the columns that every text task has, from the ids and the segments of each row and whether it was cut."""
    return {
        "ids": [ids for ids, _ in sequences],
        "segments": [segments for _, segments in sequences],
        "length": np.array([len(ids) for ids, _ in sequences], np.int32),
        "cut": np.array(cut, bool),
    }
