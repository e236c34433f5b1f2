"""Start values of weights."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_BLANK: ContextVar[bool] = ContextVar("blank", default=False)


@contextmanager
def blank_weights() -> Iterator[None]:
    """For building a network whose every weight is loaded next. Drawing BERT-base's takes two seconds."""
    token = _BLANK.set(True)
    try:
        yield
    finally:
        _BLANK.reset(token)


def weights_are_blank() -> bool:
    """Whether the network that is being built is loaded next, so that a layer need not draw start values."""
    return _BLANK.get()
