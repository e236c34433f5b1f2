"""Formats that hold whole dialogues."""

import re
from collections.abc import Iterator
from itertools import islice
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
        """A table may have such dialogues in its cells."""
        lines = [line.rstrip() for line in islice(filter(str.strip, file.head), 10) if _END_OF_TURN in line]
        is_table = bool(re.search(r"\.([ct]sv|jsonl?)$", file.name))
        return any(line.endswith(_END_OF_TURN) or not is_table for line in lines)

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
