"""A sentencepiece vocabulary."""

import io
from collections.abc import Iterable, Sequence
from pathlib import Path

import sentencepiece

from zoo_core import UserError

_ROOM_FOR_BYTES = 2000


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
        self.special = [n for n in range(self.size) if n != self.end and (model.is_control(n) or model.is_unknown(n))]

    @classmethod
    def learn(cls, texts: Iterable[str], most: int, folder: Path) -> None:
        """Write `FILE`: byte-pair encoding with no normalisation, so that output is spelled as the data is."""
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
        (folder / cls.FILE).write_bytes(model.getvalue())

    def encode(self, text: str) -> list[int]:
        return self._model.encode(" ".join(text.split()))

    def ids_of(self, pieces: Sequence[str]) -> list[int]:
        """For text that is split into pieces already."""
        return self._model.piece_to_id(list(pieces))

    def decode(self, ids: Iterable[int]) -> str:
        return " ".join(self._model.decode(list(map(int, ids))).split())
