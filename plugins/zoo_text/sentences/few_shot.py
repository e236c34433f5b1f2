"""`few-shot`: a logistic regression on a sentence encoder's vectors, and then both are fine-tuned together."""

import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar

import numpy as np
from annotated_types import Gt
from mindspore import Tensor, nn

from zoo_core import Compiled, Phase, Rows, Setup, Splits, UserError, WeightFormat
from zoo_models import TextClassifier, fit_logistic_head
from zoo_text.exporting import SentenceTransformersFolder
from zoo_text.fine_tuning import FineTuning
from zoo_text.heads.classification import Classification
from zoo_text.heads.head import Head, data_of
from zoo_text.heads.losses import Arrays, LabelLoss
from zoo_text.sentences.embedding import SentenceRecipe

_MOST_ROWS_TO_FIT = 20_000


class _Vectors(nn.Cell):
    """Gives the vectors that the classifier reads."""

    def __init__(self, network: TextClassifier) -> None:
        super().__init__(auto_prefix=False)
        self.network = network

    def construct(self, tokens: Arrays) -> Tensor:
        return self.network.vectors(tokens)


class OnVectors(Classification):
    may_open_inputs = False

    def classifier(self, outputs: int, **more: Any) -> TextClassifier:
        return super().classifier(outputs, embedding=(self.options["recipe.pooling"] or "mean", True))

    def fit_classifier(self, rows: Rows) -> None:
        """Fit the classifier to the vectors of the encoder as it is."""
        chosen = np.setdiff1d(np.arange(len(rows)), self.held_back(rows))
        chosen = chosen[:: math.ceil(len(chosen) / _MOST_ROWS_TO_FIT)]
        embed, vectors, targets = Compiled(_Vectors(self.network).set_train(False)), [], []
        for batch in self.batches_of(rows, chosen, targets=True):
            vectors.append(embed(batch.arrays)[batch.places.slots])
            targets.append(rows["target"][batch.rows])
        unit, truth = np.concatenate(vectors), np.concatenate(targets)
        unit /= np.linalg.norm(unit, axis=1, keepdims=True)
        weights = None if self.class_weights is None else self.class_weights[truth]
        if len(set(truth)) > 1:
            fit_logistic_head(self.network.classifier, unit, truth, weights, self.options["recipe.inverse_penalty"])


class FewShot(SentenceRecipe, FineTuning):
    """Learn a classifier from a few texts of each class, on a sentence encoder."""

    heads: ClassVar[Sequence[type[Head]]] = (OnVectors,)
    holds_out_rows: ClassVar[bool] = False
    loss: ClassVar[str] = "cross-entropy, from the head that a logistic regression gives"
    real_data: ClassVar[str] = "YOUR_TEXTS.csv"
    defaults: ClassVar[Mapping[str, Any]] = {
        **SentenceRecipe.defaults,
        "data.name": "labelled-text",
        "recipe.normalize": True,
        "train.batch_size": 32,
        "train.epochs": 6,
        "train.lr": 1e-4,
        "train.eval_every": 0,
    }
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {**SentenceRecipe.presets, "cpu": {"train.budget": 1_000_000}}
    weight_formats: ClassVar[Mapping[str, WeightFormat]] = {
        **SentenceRecipe.weight_formats,
        "huggingface": SentenceTransformersFolder(classifier=True),
    }

    inverse_penalty: Annotated[float, Gt(0)] = 30.0
    """The logistic regression's C. A higher one fits the rows more closely."""

    def prepare(self, setup: Setup, data: Splits | None) -> None:
        if setup.importing or data is None:
            raise UserError("few-shot has nothing to import. Name the encoder with --init-from when you train.")
        start, head = self.start_weights(setup), self.head_for(setup)
        self.follow_pooling(setup, start)
        setup.settle({"recipe.normalize": True}, "the recipe few-shot")
        self.prepare_encoder(setup, start, data)
        labels = head.learn_labels(setup, data)
        labels.save(setup.assets)
        data_of(setup).settle_positive(setup, labels, setup.start)
        self.lengthen_for_few_rows(setup, data, updates=40)
        self.lengthen_for_long_texts(setup, data)

    def search_space(self, defaults: Mapping[str, Any]) -> dict[str, str | Sequence[Any]]:
        return super().search_space(defaults) | {"recipe.inverse_penalty": "3:300"}

    def phases(self, setup: Setup, task: Head) -> Sequence[Phase]:
        assert isinstance(task, OnVectors)
        return [Phase(LabelLoss(task.network, task.criterion()), initialize=task.fit_classifier)]
