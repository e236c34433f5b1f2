"""One number for a text or a pair."""

from typing import Any, ClassVar

from mindspore import nn

from zoo_core import Setup, Splits
from zoo_models import OneNumber
from zoo_text.heads.classification import WithReadout, activation_config
from zoo_text.pretrained import Pretrained


class Regression(WithReadout):
    """The classifier learns standardised numbers, and the network turns them back into the data's units.

    With `recipe.sigmoid` the number is a score from 0 to 1, as some rerankers give, and is not scaled.
    """

    may_open_inputs = False
    kind: ClassVar[str] = OneNumber.kind
    takes_options: ClassVar[tuple[str, ...]] = ("windows", "overlap", "sigmoid")
    readout: OneNumber

    @classmethod
    def adopt(cls, setup: Setup, weights: Pretrained, data: Splits | None) -> None:
        if weights.has_sigmoid:
            setup.prefer({"recipe.sigmoid": True}, weights.source)
        if not setup.importing:  # imported numbers keep their scale
            super().adopt(setup, weights, data)

    @classmethod
    def prepare(cls, setup: Setup, data: Splits) -> None:
        if not setup.config.flat().get("recipe.sigmoid"):
            OneNumber.save_scale((example.label for example in data.train), setup.assets)

    def build_network(self, setup: Setup) -> nn.Cell:
        self.scale = OneNumber.read_scale(setup.assets / OneNumber.FILE)
        network = super().build_network(setup)
        self.metric_names = list(dict.fromkeys([*self.metric_names, "mae", "rmse"]))
        return network

    def _build_readout(self, setup: Setup) -> OneNumber:
        return OneNumber(self.scale, in_units=True, sigmoid=self.options.get("recipe.sigmoid", False))

    def exported_config(self) -> dict[str, Any]:
        return super().exported_config() | (activation_config("Sigmoid") if self.readout.sigmoid else {})
