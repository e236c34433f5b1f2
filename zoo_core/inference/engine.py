"""How a loaded model computes: at which precision, and whether its cells are replayed."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Literal, get_args

import mindspore
from mindspore import nn

from zoo_core.base.console import say
from zoo_core.base.errors import UserError, suggest
from zoo_core.base.ternary import TernaryMatrix
from zoo_core.ops.library import fused
from zoo_core.ops.precision import products, usable
from zoo_core.ops.prepacked import PrepackedWeights
from zoo_core.ops.replay import Replayer
from zoo_core.runtime.device import on_cpu
from zoo_core.runtime.parameters import set_training

Precision = Literal["float32", "bfloat16", "int8"]


def keeps_ternary(precision: str | None) -> bool:
    """Whether the ternary matrices of a packed file stay at two bits. To ask for another type is to expand them."""
    return precision in (None, "int8") and fused("dense") and products().int8


def check_precision(precision: str | None) -> None:
    if precision not in (None, *get_args(Precision)):
        known = get_args(Precision)
        raise UserError(
            f"There is no precision '{precision}'.{suggest(str(precision), known)} Give {', '.join(known)}."
        )
    if precision == "int8" and not on_cpu():
        raise UserError("int8 runs only on a CPU. Use --device cpu, or --precision bfloat16.")


class Engine:
    def __init__(self, network: nn.Cell, precision: str | None, ternary: Mapping[str, TernaryMatrix]) -> None:
        """`ternary` holds the weights that the network has not been given."""
        self._network, self._shared, self._has_ternary = network, False, bool(ternary)
        self.precision = usable(precision or "float32") if on_cpu() else precision or "float32"
        if self.precision == "bfloat16" and not on_cpu():  # from MindSpore's docs, and not verified
            network.to_float(mindspore.bfloat16)
        self.replayer = Replayer(PrepackedWeights(network, self.precision)) if fused("dense") else None
        if self.replayer:
            self.replayer.weights.load_ternary(ternary)
        set_training(network, False)

    @property
    def precision_in_use(self) -> str:
        """Ternary weights are multiplied in int8 for as long as they are not expanded."""
        return "int8" if self._has_ternary else self.precision

    def share_network(self) -> None:
        """Other code will read or change the parameters, so from now on nothing that is made from them is kept."""
        self._shared = True
        self.unpack()

    def unpack(self) -> None:
        """Gives the network its parameters back."""
        self._has_ternary = False
        if self.replayer:
            self.replayer.restore()

    @contextmanager
    def active(self) -> Iterator[None]:
        """For one public call. Hold the lock on MindSpore around it."""
        if not self.replayer or (self._shared and self.precision == "float32"):
            yield
            return
        if self._shared:
            set_training(self._network, False)
        try:
            with self.replayer.active():
                yield
        finally:
            if self._shared:
                self.replayer.restore()
        self.replayer.weights.return_memory()
        if self.precision == "int8" and self.replayer.weights.are_few():
            say("int8 changes little here: most weights of this network are not those of dense layers.", once=True)
