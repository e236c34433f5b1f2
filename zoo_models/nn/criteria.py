"""The losses of heads. Each takes a network's outputs and a batch, and gives a sum over what is `counted`."""

from collections.abc import Mapping

from mindspore import Tensor, nn, ops

from zoo_models.nn.losses import cross_entropies

Arrays = Mapping[str, Tensor]


class Criterion(nn.Cell):
    """A head's loss. `construct(outputs, batch)` gives a sum over the entries of `batch["counted"]`.

    With `pools`, the outputs of a text's windows are first averaged, by the matrix `batch["shares"]`.
    """

    def __init__(self, *, pools: bool = False) -> None:
        super().__init__()
        self.pools = pools

    def arranged(self, outputs: Tensor, batch: Arrays) -> Tensor:
        """The network's outputs, with one row for each target."""
        return ops.matmul(batch["shares"], outputs.float()) if self.pools else outputs

    def imitating(self, outputs: Tensor, batch: Arrays, sharpness: float) -> Tensor:
        """The loss against `batch["teacher_outputs"]`, with both sides' logits multiplied by `sharpness`.

        By default it is the loss against the labels, which is how TinyBERT distils a regression.
        """
        return self.construct(outputs, batch)


class CrossEntropy(Criterion):
    """The loss for one class in each row of logits, numbered in `batch["targets"]`."""

    def __init__(self, *, pools: bool = False, smoothing: float = 0.0) -> None:
        super().__init__(pools=pools)
        self.smoothing = smoothing

    def construct(self, logits: Tensor, batch: Arrays) -> Tensor:
        losses = cross_entropies(self.arranged(logits, batch), batch["targets"], self.smoothing)
        return (losses * batch["counted"]).sum()

    def imitating(self, outputs: Tensor, batch: Arrays, sharpness: float) -> Tensor:
        """The loss is divided by the number of classes, as published."""
        return (self.by_class(outputs, batch, sharpness).mean(1) * batch["counted"]).sum()

    def by_class(self, outputs: Tensor, batch: Arrays, sharpness: float) -> Tensor:
        wanted = ops.softmax(self.arranged(batch["teacher_outputs"] * sharpness, batch), -1)
        return -wanted * ops.log_softmax(self.arranged(outputs * sharpness, batch), -1)


class BinaryCrossEntropy(Criterion):
    """The mean over a row's labels, each of which is 0 or 1 in `batch["targets"]`."""

    def construct(self, logits: Tensor, batch: Arrays) -> Tensor:
        return self.against(self.arranged(logits, batch), batch["targets"], batch)

    def imitating(self, outputs: Tensor, batch: Arrays, sharpness: float) -> Tensor:
        wanted = ops.sigmoid(self.arranged(batch["teacher_outputs"], batch) * sharpness)
        return self.against(self.arranged(outputs, batch) * sharpness, wanted, batch)

    def against(self, logits: Tensor, wanted: Tensor, batch: Arrays) -> Tensor:
        return ((ops.softplus(logits.float()) - logits * wanted).mean(1) * batch["counted"]).sum()


class SquaredError(Criterion):
    """The squared error in units of `deviation`, so that the size of the numbers does not matter."""

    def __init__(self, deviation: float = 1.0, *, sigmoid: bool = False, pools: bool = False) -> None:
        super().__init__(pools=pools)
        self.unit, self.sigmoid = 1 / deviation, sigmoid

    def construct(self, outputs: Tensor, batch: Arrays) -> Tensor:
        numbers = self.arranged(outputs, batch).reshape(-1)
        error = ((ops.sigmoid(numbers) if self.sigmoid else numbers) - batch["targets"]) * self.unit
        return (error * error * batch["counted"]).sum()
