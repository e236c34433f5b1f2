"""What every task on a text encoder shares, with labels or without."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from zoo_core import Graph, Rows, Setup, Task, export_steps
from zoo_models import TextEncoder, attention_cost
from zoo_text.encoded import describe_rows
from zoo_text.graphs import first_sequence, padded_graph
from zoo_text.tokenizer.tokenizer import Tokenizer


def model_of(setup: Setup) -> TextEncoder:
    assert isinstance(setup.config.model, TextEncoder)
    return setup.config.model


class TextTask(Task):
    """The base of a task whose network stands on a text encoder. It has the run's `model`, `tokenizer` and
    `max_length`, and it exports through the encoder's adapter.
    """

    architecture: str = "Model"
    """What the name of the matching class of transformers ends with."""
    output_names: Sequence[str] = ("logits",)
    """Of an exported graph."""
    about_outputs: str = ""
    """What they mean."""
    not_exported: ClassVar[tuple[str, ...]] = ("lift.", "range.")
    """Parts of the paths of weights that only training or scoring needs."""

    def __init__(self, setup: Setup, model: TextEncoder | None = None) -> None:
        """`model` replaces the run's own, to make the same task for a teacher."""
        self.model, self.tokenizer = model or model_of(setup), Tokenizer.load(setup.assets)
        self.max_length: int = setup.config.value("data.max_length")

    def attention_cost(self) -> int | None:
        """The value that `fit_packer` takes as `hidden` for this network."""
        return self.model.hidden if self.network.encoder.stock_attention else attention_cost(self.model.hidden)

    def describe(self, rows: Rows) -> Sequence[str]:
        return describe_rows(rows, self.tokenizer, f"{self.max_length} tokens (data.max_length)")

    def describe_vectors(self, pooling: str, *, normalize: bool) -> None:
        """Name and describe the output of an exported graph that gives embeddings."""
        place = "averaged over the real tokens" if pooling == "mean" else "at [CLS]"
        self.output_names = ("embedding" if pooling == "mean" or normalize else "first_token",)
        self.about_outputs = f"The output is the last layer {place}{', scaled to length 1' * normalize}."

    def graphs(self, length: int | None) -> Mapping[str, Graph]:
        fixed, length = length, length or self.max_length
        graph = padded_graph(self.network, self.model, length, self.output_names, self.about_outputs)
        if self._speaks_for("input_steps", "encode") and self.tokenizer._has_words:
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
        return {path: own for path, own in weights.items() if not any(part in path for part in self.not_exported)}

    def own_weights(self, tensors: Mapping[str, np.ndarray]) -> Mapping[str, np.ndarray]:
        """The reverse of `exported_weights`: weights that give the same outputs in this network."""
        return tensors

    def exported_config(self) -> dict[str, Any]:
        """The fields of config.json that describe the head."""
        return {}
