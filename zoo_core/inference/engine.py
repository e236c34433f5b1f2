"""How a loaded model computes: at which precision, and whether the executor runs it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Literal, get_args

import mindspore
from mindspore import nn

from zoo_core.base.console import say
from zoo_core.base.errors import UserError, suggest
from zoo_core.executor.executor import Executor
from zoo_core.executor.interception import Interceptor, intercepted_by
from zoo_core.executor.weights import PrepackedWeights
from zoo_core.ops.library import fused
from zoo_core.ops.precision import usable
from zoo_core.ops.prepacked import PreparedWeight
from zoo_core.runtime.device import on_cpu
from zoo_core.runtime.parameters import set_training

Precision = Literal["float32", "bfloat16", "int8"]


def check_precision(precision: str | None) -> None:
    if precision not in (None, *get_args(Precision)):
        known = get_args(Precision)
        raise UserError(
            f"There is no precision '{precision}'.{suggest(str(precision), known)} Give {', '.join(known)}."
        )
    if precision == "int8" and not on_cpu():
        raise UserError("int8 runs only on a CPU. Use --device cpu, or --precision bfloat16.")


class Engine:
    def __init__(self, network: nn.Cell, precision: str | None, prepared: Mapping[str, PreparedWeight]) -> None:
        """`prepared` holds the weights that the network has not been given."""
        self._network, self._shared = network, False
        self._prepared_precision = next((weight.precision for weight in prepared.values()), None)
        self.precision = usable(precision or "float32") if on_cpu() else precision or "float32"
        if self.precision == "bfloat16" and not on_cpu():  # from MindSpore's docs, and not verified
            network.to_float(mindspore.bfloat16)
        self.executor = Executor(PrepackedWeights(network, self.precision)) if fused("dense") else None
        if self.executor:
            self.executor.weights.adopt(prepared)
        set_training(network, False)

    @property
    def precision_in_use(self) -> str:
        """Prepared weights decide the precision for as long as the model holds them."""
        return self._prepared_precision or self.precision

    def share_network(self) -> None:
        """Other code will read or change the parameters, so from now on nothing that is made from them is kept."""
        self._shared = True
        self.unpack()

    def unpack(self) -> None:
        """Gives the network its parameters back."""
        self._prepared_precision = None
        if self.executor:
            self.executor.restore()

    @contextmanager
    def active(self) -> Iterator[None]:
        """Runs the cells of one public call. Hold the lock on MindSpore around it."""
        if not self.executor or (self._shared and self.precision == "float32"):
            with intercepted_by(Interceptor()) if on_cpu() else nullcontext():
                yield
            return
        if self._shared:
            set_training(self._network, False)
        try:
            with self.executor.active():
                yield
        finally:
            if self._shared:
                self.executor.restore()
        self.executor.weights.return_memory()
        if self.precision == "int8" and self.executor.weights.are_few():
            say("int8 changes little here: most weights of this network are not those of dense layers.", once=True)
