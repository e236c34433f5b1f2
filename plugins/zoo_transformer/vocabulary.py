"""The joint vocabulary of both languages: sentencepiece's, or a list of subwords as ModelZoo has it."""

import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from zoo_core import UserError, text_files
from zoo_datasets import Pieces

PIECES, WORDS = Pieces.FILE, "vocab.txt"
REMEDY = "Train on such text with neither --init-from nor recipe.vocab, so that one is learned from it."


class Subwords:
    """Subwords, one on each line after `<unk>`, `<s>` and `</s>`. One that ends in `@@` goes on in the next."""

    def __init__(self, file: Path) -> None:
        self._words = [re.split("[ \t]", line)[0] for line in text_files.read_lines(file) if line]
        if self._words[1:3] != ["<s>", "</s>"]:
            raise UserError(
                f"{file}: lines 2 and 3 must be <s> and </s>. Mend it, or give a sentencepiece .model file."
            )
        self._ids = {word: number for number, word in enumerate(self._words)}
        self.size, self.start, self.end, self.special = len(self._words), 1, 2, [0, 1]
        self.unknown = 0

    def encode(self, text: str, limit: int | None = None, where: str = "") -> list[int]:
        """Text that is split into these subwords already stays so. Any other word is split by longest match.

        With a `limit`, it may stop anywhere after so many subwords.
        """
        ids: list[int] = []
        for word in text.split(maxsplit=limit or -1)[:limit]:
            while word and word not in self._ids:
                if limit and len(ids) >= limit:
                    return ids
                end = next((n for n in range(min(len(word) - 1, 64), 0, -1) if f"{word[:n]}@@" in self._ids), 0)
                ids.append(self._ids[f"{word[:end]}@@"] if end else 0)
                word = word[end:] if end else ""
            ids += [self._ids[word]] if word else []
        return ids

    def decode(self, ids: Iterable[int]) -> str:
        return re.sub("@@( |$)", "", " ".join(self._words[number] for number in ids))


def load(folder: Path) -> Pieces | Subwords:
    return Pieces(folder / PIECES) if (folder / PIECES).exists() else Subwords(folder / WORDS)


def store(file: Path, folder: Path) -> None:
    """Copy a vocabulary into a run's assets. It is read first, so that an error names the user's file."""
    if file.suffix in (".model", ".spm"):
        Pieces(file)
        shutil.copyfile(file, folder / PIECES)
    else:
        Subwords(file)
        (folder / WORDS).write_text(text_files.read_text(file), encoding="utf-8")


def store_numerals(size: int, folder: Path) -> None:
    """Store a vocabulary that spells each id as its number, for records that come without one."""
    (folder / WORDS).write_text("\n".join(["0", "<s>", "</s>", *map(str, range(3, size))]), encoding="utf-8")
