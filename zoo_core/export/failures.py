"""Why one way of writing a graph has failed. A way with fewer free axes may still succeed."""

from collections.abc import Callable


class Failure(Exception):
    remedy = "Write the network with other operators."

    def __init__(self, reason: str, find_line: Callable[[], str | None] = lambda: None) -> None:
        """`find_line` gives the author's file and line. It may have to compile again, so it is called on demand."""
        super().__init__(reason)
        self.find_line = find_line


class Untraceable(Failure):
    """MindSpore cannot compile the cell, or cannot write what it has compiled."""

    remedy = "Write `construct` with tensors and MindSpore's operators alone."


class Unrunnable(Failure):
    """The file was written, and its runtime refuses it."""


class NoTranslation(Failure):
    remedy = "Use other operators there, or make that part a `kernels.operation` with an `onnx` form."


class Differs(Failure):
    remedy = "Out of training, the network must compute from its inputs and weights alone."


class AnswersDiffer(Differs):
    remedy = "A task that changes what `infer` or `predict` does must describe that in its `graphs` too."


def first_line(error: Exception) -> str:
    """Returns what an engine's message says before its frames and advice."""
    lines = (line.strip() for line in str(error).splitlines())
    return next((line for line in lines if line.strip("-")), type(error).__name__)[:300].rstrip(".")
