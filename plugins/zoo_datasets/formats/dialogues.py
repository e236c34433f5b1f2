"""Formats that hold whole dialogues."""

from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

from zoo_core import DataFile, Format, UserError
from zoo_datasets.formats.tables import write_lines
from zoo_datasets.text.turns import Conversation, Turn

_END_OF_TURN = "__eou__"


class DailyDialog(Format):
    """DailyDialog: a dialogue on each line, with __eou__ after each turn."""

    gives: ClassVar[str] = "conversations"

    def recognises(self, file: DataFile) -> bool:
        return any(line.rstrip().endswith(_END_OF_TURN) for line in file.head[:10])

    def read(self, file: DataFile) -> Iterator[Conversation]:
        """Each turn but the first is the answer of one conversation, in which its speaker is the assistant."""
        for number, line in enumerate(file.lines(), 1):
            where = f"{file.path}, line {number}"
            if line.strip() and _END_OF_TURN not in line:
                raise UserError(f"{where}: no turn ends with {_END_OF_TURN}. Mend or remove that line.")
            texts = list(filter(None, map(str.strip, line.split(_END_OF_TURN))))
            for end in range(1, len(texts)):
                turns = tuple(Turn("user" if (end - at) % 2 else "assistant", texts[at]) for at in range(end))
                yield Conversation(where, turns, texts[end], unlearned=frozenset(range(end % 2, end, 2)))

    def write_sample(self, folder: Path) -> Path:
        line = f"Is it far ? {_END_OF_TURN} Two miles . {_END_OF_TURN} Then I will walk . {_END_OF_TURN}"
        return write_lines(folder / "dialogues_train.txt", [line])
