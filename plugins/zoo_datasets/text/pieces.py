"""A sentencepiece vocabulary."""

import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import sentencepiece

from zoo_core import UserError

_ROOM_FOR_BYTES = 2000
_LONGEST_TO_LEARN_FROM = 4192  # in bytes: sentencepiece passes over any longer sentence
_CHARACTERS_FOR_A_PIECE, _MOST_CHARACTERS = 16, 2**20
_SPACE = re.compile(r"\s")


class Pieces:
    """Text to ids and back. `special` holds the ids that no text has, other than `end`."""

    FILE = "pieces.model"

    def __init__(self, file: Path) -> None:
        try:
            self._model = sentencepiece.SentencePieceProcessor(model_proto=file.read_bytes())
        except (RuntimeError, OSError) as error:
            raise UserError(f"{file} is not a sentencepiece model. Give its .model file.") from error
        model = self._model
        self.size: int = model.get_piece_size()
        self.end: int = model.eos_id()
        if self.end < 0:
            raise UserError(f"{file} has no piece for the end of a sentence. Train it with an eos_id.")
        self.start: int = model.bos_id() if model.bos_id() >= 0 else self.end
        self.unknown: int = model.unk_id()
        self.special = [n for n in range(self.size) if n != self.end and (model.is_control(n) or model.is_unknown(n))]

    @classmethod
    def learn(cls, texts: Iterable[str], most: int, folder: Path) -> None:
        """Write `FILE`: byte-pair encoding with no normalisation, so that output is spelled as the data is."""
        model, spaced = io.BytesIO(), [spaced for text in texts if (spaced := _start_to_learn_from(text))]
        try:
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=iter(spaced),
                model_writer=model,
                model_type="bpe",
                vocab_size=most,
                hard_vocab_limit=False,
                byte_fallback=most >= _ROOM_FOR_BYTES,
                character_coverage=0.9999 if most >= _ROOM_FOR_BYTES else 1.0,
                normalization_rule_name="identity",
                minloglevel=2,
            )
        except RuntimeError as error:
            characters = len({character for text in spaced for character in text})
            raise UserError(
                f"No vocabulary of {most:,} pieces can be learned from {len(spaced):,} sentences with {characters:,} "
                "distinct characters. Raise model.vocab_size, or check the data."
            ) from error
        (folder / cls.FILE).write_bytes(model.getvalue())

    def encode(self, text: str, limit: int | None = None, where: str = "") -> list[int]:
        """The ids of a text. With a `limit`, it may stop after so many, and reads at most a million characters."""
        if limit is None:
            return self._model.encode(" ".join(text.split()))
        text, size = text.lstrip(), _CHARACTERS_FOR_A_PIECE * limit
        while True:
            space = _SPACE.search(text, size, _MOST_CHARACTERS)
            ids = self.encode(text[: space.start() if space else _MOST_CHARACTERS])
            # The margin is for a vocabulary from elsewhere, whose pieces may hold a space.
            if len(ids) >= 2 * limit or not space:
                break
            size *= 4
        if len(ids) < limit and text[_MOST_CHARACTERS:].strip():
            raise UserError(
                f"{where}: the vocabulary knows next to nothing in the text's first {_MOST_CHARACTERS:,} characters. "
                "Shorten it, or remove that row."
            )
        return ids

    def ids_of(self, pieces: Sequence[str]) -> list[int]:
        """The ids of a text that is split into pieces already."""
        return self._model.piece_to_id(list(pieces))

    def decode(self, ids: Iterable[int]) -> str:
        """The text that some ids spell."""
        return " ".join(self._model.decode(list(map(int, ids))).split())


def _start_to_learn_from(text: str) -> str:
    words = text.split(maxsplit=_LONGEST_TO_LEARN_FROM)[:_LONGEST_TO_LEARN_FROM]
    return " ".join(words).encode()[:_LONGEST_TO_LEARN_FROM].decode(errors="ignore")
