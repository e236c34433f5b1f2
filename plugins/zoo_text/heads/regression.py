"""One number for a text or a pair."""

import json
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from mindspore import nn

from zoo_core import Outcomes, Rows, Setup, Splits, export_steps
from zoo_datasets import TextExample
from zoo_text import steps
from zoo_text.heads.classification import WholeText, activation_config, sigmoid
from zoo_text.heads.head import Output
from zoo_text.heads.losses import Criterion, SquaredError
from zoo_text.pretrained import TARGET_SCALE, Pretrained, read_scale


class Regression(WholeText):
    """The classifier learns standardised numbers, and the network turns them back into the data's units.

    With `recipe.sigmoid` the number is a score from 0 to 1, as some rerankers give, and is not scaled.
    """

    may_open_inputs = False
    kind: ClassVar[str] = "regression"
    takes_options: ClassVar[tuple[str, ...]] = ("windows", "overlap", "sigmoid")

    @classmethod
    def adopt(cls, setup: Setup, weights: Pretrained, data: Splits | None) -> None:
        if weights.has_sigmoid:
            setup.prefer({"recipe.sigmoid": True}, weights.source)
        if not setup.importing:  # imported numbers keep their scale
            super().adopt(setup, weights, data)

    @classmethod
    def prepare(cls, setup: Setup, data: Splits) -> None:
        if not setup.config.flat().get("recipe.sigmoid"):
            numbers = np.fromiter((example.label for example in data.train), np.float64)
            scale = {"mean": numbers.mean(), "deviation": numbers.std() or 1.0}
            (setup.assets / TARGET_SCALE).write_text(json.dumps(scale), encoding="utf-8")

    def build_network(self, setup: Setup) -> nn.Cell:
        self.scale, self.sigmoid = read_scale(setup.assets / TARGET_SCALE), self.options.get("recipe.sigmoid", False)
        self.about_outputs = "The score is the sigmoid of the one logit." if self.sigmoid else "It gives one number."
        network = super().build_network(setup)
        self.metric_names = list(dict.fromkeys([*self.metric_names, "mae", "rmse"]))
        return network

    def targets_of(self, examples: Sequence[TextExample]) -> np.ndarray:
        return np.array([example.label for example in examples], np.float32)

    def criterion(self) -> Criterion:
        return SquaredError(self.scale[1] if self.scale else 1.0, sigmoid=self.sigmoid, pools=self.several)

    def decode(self, rows: Rows, row: int, outputs: Sequence[np.ndarray]) -> float:
        (number,) = super().decode(rows, row, outputs)
        return float(sigmoid(number) if self.sigmoid else number)

    def outcomes(self, rows: Rows, chosen: np.ndarray, outputs: Sequence[Output]) -> Outcomes:
        return Outcomes.of_numbers(np.array([output.value for output in outputs]), rows["target"][chosen])

    def answer(self, example: TextExample, value: float) -> dict[str, Any]:
        return {"prediction": value}

    def answer_steps(self) -> list[steps.Step]:
        activation = [export_steps.sigmoid()] if self.sigmoid else []
        return [export_steps.mean_of_rows(), *activation, export_steps.number()]

    def exported_config(self) -> dict[str, Any]:
        if self.sigmoid:  # which transformers' pipeline gives one output too, unless it is called a regression
            return {"id2label": {0: "LABEL_0"}} | activation_config("Sigmoid")
        return {"id2label": {0: "LABEL_0"}, "problem_type": "regression"} | activation_config("Identity")
