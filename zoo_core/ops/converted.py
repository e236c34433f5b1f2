"""The base of what a cell of `mindspore.nn` becomes."""

from collections.abc import Mapping
from typing import Any, ClassVar

from mindspore import Tensor, nn


class Converted(nn.Cell):
    """Is mixed into a class of `mindspore.nn`, so that the cell runs an operation's kernel where it can.

    The cell keeps its parameters, its attributes and every reference to it. Its own code becomes `stock_construct`.
    For a cell with one input, write `kernel_takes` and `with_kernel`. For any other, write `construct`.
    """

    stands_in_for: ClassVar[Mapping[str, tuple[str, ...]]] = {}
    """By attribute, the operators that the kernel replaces. A cell that holds another one there is not converted."""

    @staticmethod
    def settings(cell: Any) -> dict[str, Any] | None:
        """Returns the attributes that the kernel needs, or None for a cell that it does not suit.

        A stock cell hands most of its arguments to an operator when it is built, and ignores a later change to its own
        attributes. So take them from that operator.
        """
        return {}

    @staticmethod
    def follow_attributes(cell: Any) -> None:
        """Builds the stock cell's operators again from its attributes, for `train.follow_attributes`."""

    def construct(self, x: Tensor = None, **named: Tensor) -> Tensor:
        if named:  # the stock classes have several names for their one argument
            return self.stock_construct(**named)
        return self.with_kernel(x) if self.kernel_takes(x) else self.stock_construct(x)

    def kernel_takes(self, x: Tensor) -> bool:
        """Tells whether `with_kernel` runs for this input, or else the stock code."""
        raise NotImplementedError

    def with_kernel(self, x: Tensor) -> Tensor:
        """Computes what the stock code does, by the operation."""
        raise NotImplementedError
