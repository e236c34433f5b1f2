"""A conversation, which is what every file for a generative model is read as."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from zoo_datasets.tables.rows import Row


class Turn(NamedTuple):
    """One message."""

    role: Literal["system", "user", "assistant"]
    content: str


@dataclass(frozen=True, slots=True)
class Conversation:
    """What `Conversations` reads: the turns before an answer, perhaps with that answer."""

    where: str
    """The file and the line, for errors."""
    turns: tuple[Turn, ...]
    """A pair of texts has one, of the user. Plain text has none, and is all answer."""
    answer: str | None = None
    """The last turn, of the assistant. It is None for an input to answer."""
    references: tuple[str, ...] = ()
    """Every answer that the data gives to these turns, `answer` included. It is empty if there is only that one."""
    row: Row | None = field(default=None, compare=False, repr=False)
    """The row of a table that it comes from."""
    unlearned: frozenset[int] = frozenset()
    """The places in `turns` of the assistant's turns that are only context, and are neither learned nor scored."""
