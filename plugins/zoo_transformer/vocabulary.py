"""The joint vocabulary of both languages: sentencepiece's, or a list of subwords as ModelZoo has it."""

import io
import re
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

import sentencepiece

from zoo_core import UserError, text_files
from zoo_models.decoding import Markers

PIECES, WORDS = "pieces.model", "vocab.txt"
_ROOM_FOR_BYTES = 2000


class Pieces:
    def __init__(self, file: Path) -> None:
        try:
            self._model = sentencepiece.SentencePieceProcessor(model_proto=file.read_bytes())
        except (RuntimeError, OSError) as error:
            raise UserError(f"{file} is not a sentencepiece model. Give its .model file.") from error
        end, start, self.size = self._model.eos_id(), self._model.bos_id(), self._model.get_piece_size()
        if end < 0:
            raise UserError(f"{file} has no piece for the end of a sentence. Train it with an eos_id.")
        special = [n for n in range(self.size) if n != end and (self._model.is_control(n) or self._model.is_unknown(n))]
        self.markers = Markers(start=start if start >= 0 else end, end=end, banned=special)

    def encode(self, text: str) -> list[int]:
        return self._model.encode(" ".join(text.split()))

    def decode(self, ids: Sequence[int]) -> str:
        return " ".join(self._model.decode(list(map(int, ids))).split())


class Subwords:
    """One on each line, after `<unk>`, `<s>` and `</s>`. One that ends in `@@` goes on in the next."""

    def __init__(self, file: Path) -> None:
        self._words = [re.split("[ \t]", line)[0] for line in text_files.read_lines(file) if line]
        if self._words[1:3] != ["<s>", "</s>"]:
            raise UserError(
                f"{file}: lines 2 and 3 must be <s> and </s>. Mend it, or give a sentencepiece .model file."
            )
        self._ids = {word: number for number, word in enumerate(self._words)}
        self.size, self.markers = len(self._words), Markers(start=1, end=2, banned=(0, 1))

    def encode(self, text: str) -> list[int]:
        """Text that is split into these subwords already stays so. Any other word is split by longest match."""
        ids = []
        for word in text.split():
            while word and word not in self._ids:
                end = next((n for n in range(min(len(word) - 1, 64), 0, -1) if f"{word[:n]}@@" in self._ids), 0)
                ids.append(self._ids[f"{word[:end]}@@"] if end else 0)
                word = word[end:] if end else ""
            ids += [self._ids[word]] if word else []
        return ids

    def decode(self, ids: Sequence[int]) -> str:
        return re.sub("@@( |$)", "", " ".join(self._words[number] for number in ids))


def load(folder: Path) -> Pieces | Subwords:
    return Pieces(folder / PIECES) if (folder / PIECES).exists() else Subwords(folder / WORDS)


def store(file: Path, folder: Path) -> None:
    is_pieces = file.suffix in (".model", ".spm")
    (Pieces if is_pieces else Subwords)(file)
    if is_pieces:
        shutil.copyfile(file, folder / PIECES)
    else:
        (folder / WORDS).write_text(text_files.read_text(file), encoding="utf-8")


def store_numerals(size: int, folder: Path) -> None:
    """For records that come with no vocabulary: each id is spelled as its number."""
    (folder / WORDS).write_text("\n".join(["0", "<s>", "</s>", *map(str, range(3, size))]), encoding="utf-8")


def learn(texts: Iterable[str], most: int, folder: Path) -> None:
    """Byte-pair encoding, with no normalisation, so that a translation is spelled as the references are."""
    model, spaced = io.BytesIO(), [spaced for text in texts if (spaced := " ".join(text.split()))]
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(spaced), model_writer=model, model_type="bpe", vocab_size=most,
            hard_vocab_limit=False, byte_fallback=most >= _ROOM_FOR_BYTES,
            character_coverage=0.9999 if most >= _ROOM_FOR_BYTES else 1.0,
            normalization_rule_name="identity", minloglevel=2,
        )  # fmt: skip
    except RuntimeError as error:
        characters = len({character for text in spaced for character in text})
        raise UserError(
            f"No vocabulary of {most:,} pieces can be learned from {len(spaced):,} sentences with {characters:,} "
            "distinct characters. Raise model.vocab_size, or check the data."
        ) from error
    (folder / PIECES).write_bytes(model.getvalue())
