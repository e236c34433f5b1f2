"""Any number of labels for a text or a pair."""

from typing import Any, ClassVar

import numpy as np
from mindspore import Tensor, nn

from zoo_core import Labels, Rows, Setup, Splits
from zoo_datasets import TextExample
from zoo_models import SeveralLabels, TextEncoder
from zoo_text.heads.classification import WithReadout, activation_config
from zoo_text.heads.head import Output, data_of


class MultiLabel(WithReadout):
    """Each label has a probability of its own, and is predicted when that is above its threshold."""

    may_open_inputs = False
    kind: ClassVar[str] = SeveralLabels.kind
    has_labels: ClassVar[bool] = True
    readout: SeveralLabels

    @classmethod
    def learn_labels(cls, setup: Setup, data: Splits) -> Labels:
        return data_of(setup).learn_labels((example.label for example in data.whole_train), data.whole_train.origin)

    def __init__(self, setup: Setup, model: TextEncoder | None = None) -> None:
        super().__init__(setup, model)
        self.start_at(self.network, self.readout.start_logit)

    def _build_readout(self, setup: Setup) -> SeveralLabels:
        return SeveralLabels(self.labels, self.network)

    def start_at(self, network: nn.Cell, logit: float) -> None:
        network.classifier.bias.set_data(Tensor(np.full(len(self.labels), logit, np.float32)))

    def held_back(self, rows: Rows) -> np.ndarray:
        if self.calibrated and len(rows) < self.readout.FEWEST_TO_HOLD_BACK:
            return super().held_back(rows)  # which refuses
        return self.readout.held_back(
            rows, "the thresholds and the temperature" if self.calibrated else "the thresholds"
        )

    def calibrate(self, rows: Rows, held_back: np.ndarray) -> None:
        super().calibrate(rows, held_back)
        logits = [output.value for batch in self.batches_of(rows, held_back) for output in self.infer(rows, batch)]
        self.readout.fit_thresholds(rows, held_back, logits)

    def review(self, rows: Rows, row: int, example: TextExample, output: Output) -> dict[str, Any]:
        return super().review(rows, row, example, output) | self.readout.review(rows, row, output.value)

    def exported_config(self) -> dict[str, Any]:
        return super().exported_config() | activation_config("Sigmoid")
