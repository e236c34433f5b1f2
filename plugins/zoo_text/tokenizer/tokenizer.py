"""A model's tokenizer: read from beside its weights, stored with a run, and used to lay out a text or a pair."""

import json
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tokenizers
from tokenizers import models, normalizers, pre_tokenizers

from zoo_core import UserError
from zoo_text.tokenizer.files import (
    NORMALIZER_SETTINGS,
    PIPELINE,
    SETTINGS,
    VOCAB,
    Files,
    has_capitals,
    read_model_tokenizer,
    read_object,
    read_tokenizer,
)
from zoo_text.tokenizer.long_texts import LongTexts, offsets_of, words_of

CONTINUES = "##"
_CHARACTERS_AT_ONCE, _LONGEST_WITH_OFFSETS = 2**19, 2**20
_WORD_STARTS = ("▁", "Ġ")  # a space, to SentencePiece and to byte-level BPE


class Tokenised(NamedTuple):
    """A text, or its start, without markers."""

    ids: list[int]
    words: np.ndarray | None = None
    """If asked for, a row for each word: its first token, its first character and the end of its characters."""
    offsets: np.ndarray | None = None
    """With the words, a row for each token: its first character and the end of its characters."""


class Tokenizer:
    """A model's tokenizer, which may be any pipeline of the library `tokenizers`.

    `settings` names its markers and its inputs, as tokenizer_config.json does.
    """

    def __init__(self, backend: tokenizers.Tokenizer, settings: Mapping[str, Any], source: object = "") -> None:
        self._backend, self._settings, self._source = backend, dict(settings), source
        self.cls, self.sep, self._separators, second_segment = _layout(backend, source)
        unknown = getattr(backend.model, "unk_token", None) or settings.get("unk_token", "")
        self.unknown: int | None = backend.token_to_id(unknown)
        self.mask_token: str = settings.get("mask_token", "")
        self.mask: int | None = backend.token_to_id(self.mask_token)
        self.pad: int = backend.token_to_id(settings.get("pad_token", "")) or 0
        self.size: int = backend.get_vocab_size()
        self.has_words: bool = backend.id_to_token(1) != "[id1]"
        """Whether it can read text. A model that was trained on records with no vocabulary cannot."""
        self.has_berts_words: bool = isinstance(backend.pre_tokenizer, pre_tokenizers.BertPreTokenizer)
        """Whether it splits a text into words at spaces and punctuation, as BERT does."""
        inputs = settings.get("model_input_names", ["token_type_ids"])
        self.has_segments: bool = second_segment == 1 and "token_type_ids" in inputs
        """Whether the second text of a pair is a segment of its own."""
        self.lowercase: bool = backend.normalizer is not None and "A" not in backend.normalizer.normalize_str("A")
        """Whether a text is lower-cased before it is split."""
        self._is_wordpiece = getattr(backend.model, "continuing_subword_prefix", None) == CONTINUES
        backend.encode_special_tokens = bool(settings.get("split_special_tokens"))
        self._long = LongTexts(backend)

    @staticmethod
    def read(file: Path) -> "Tokenizer":
        """Read a tokenizer from a `vocab.txt` or a `tokenizer.json` alone."""
        return Tokenizer(*read_tokenizer(file, {}, {}, is_bert=True), file)

    @staticmethod
    def find(file: Files, source: str, kind: str | None = None) -> "Tokenizer | None":
        """Read the tokenizer of weights from elsewhere. `kind` is the tokenizer_class of their config.json."""
        found = read_model_tokenizer(file, source, kind)
        return Tokenizer(*found, source) if found else None

    @staticmethod
    def load(folder: Path) -> "Tokenizer":
        """Read what `save` wrote. A tokenizer that had no words is only a vocab.txt, which the user may replace."""
        settings = read_object(folder / SETTINGS)
        if not (folder / PIPELINE).exists():
            return Tokenizer(*read_tokenizer(folder / VOCAB, settings, {}, is_bert=True), folder)
        try:
            backend = tokenizers.Tokenizer.from_file(str(folder / PIPELINE))
        except Exception as error:  # the library has no narrower class
            raise UserError(f"{folder / PIPELINE} is damaged ({error}). Copy the run again.") from error
        return Tokenizer(backend, settings, folder)

    def save(self, folder: Path, **more_settings: Any) -> None:
        """Write the tokenizer into a folder, in the files that transformers reads."""
        segments = ["token_type_ids"] if self.has_segments else []
        inputs = ["input_ids", *segments, "attention_mask"]
        settings = self._settings | {"tokenizer_class": "PreTrainedTokenizerFast", "model_input_names": inputs}
        if self._is_berts:
            settings["tokenizer_class"] = "BertTokenizer"
            settings |= {name: getattr(self._backend.normalizer, field) for name, field in NORMALIZER_SETTINGS.items()}
            lines = "".join(f"{token}\n" for token in self._without_added())
            (folder / VOCAB).write_text(lines, encoding="utf-8", newline="\n")
        if self.has_words:  # else the user may put a vocab.txt in place
            self._backend.save(str(folder / PIPELINE), pretty=False)
        (folder / SETTINGS).write_text(json.dumps(settings | more_settings, indent=2) + "\n", encoding="utf-8")

    @property
    def file_names(self) -> list[str]:
        """The names of the files that `save` writes."""
        saved = {SETTINGS: True, VOCAB: self._is_berts, PIPELINE: self.has_words}
        return [name for name in saved if saved[name]]

    @property
    def description(self) -> dict[str, Any]:
        """How a program without zoo loads it from the folder that it was loaded from."""
        settings = {"split_special_tokens": self._backend.encode_special_tokens}
        if not isinstance(self._source, Path) or (self._source / PIPELINE).exists():
            return {"file": PIPELINE} | settings
        pipeline = json.loads(self._backend.to_str())
        return {"file": VOCAB, "pipeline": pipeline | {"model": pipeline["model"] | {"vocab": {}}}} | settings

    @cached_property
    def tokens(self) -> list[str]:
        """All tokens in the order of their ids, the added ones included."""
        return [self._backend.id_to_token(number) or "" for number in range(self.size)]

    @cached_property
    def continues(self) -> np.ndarray:
        """For each id, whether it goes on with the word before it."""
        if self._is_wordpiece:
            return np.array([token.startswith(CONTINUES) for token in self.tokens])
        pieces = self._backend.decode_batch([[number] for number in range(self.size)])
        return np.array(
            [
                not token.startswith(_WORD_STARTS) and bool(piece) and not (piece[0].isspace() or _is_a_word(piece[0]))
                for token, piece in zip(self.tokens, pieces, strict=True)
            ]
        )

    def piece(self, number: int) -> str:
        """A token as a user reads it: as in the vocabulary for WordPiece, and else as the text that it stands for."""
        if number >= self.size:
            return f"[id{number}]"
        return self.tokens[number] if self._is_wordpiece else self._backend.decode([number], False).strip()

    @cached_property
    def has_capitals(self) -> bool:
        """Whether any word of the vocabulary has a capital letter."""
        return has_capitals(self._without_added())

    def check_ids(self, ids: np.ndarray, where: str) -> None:
        """Refuse a record whose ids are not all in the vocabulary."""
        if outside := ids[(ids < 0) | (ids >= self.size)].tolist():
            raise other_vocabulary(where, f"it has the id {outside[0]}, but there are {self.size:,} tokens")

    def markers(self, *, pair: bool) -> int:
        """The number of markers, such as [CLS], that `join` adds to a text or to a pair."""
        return 2 + self._separators * pair

    def with_case(self, *, lowercase: bool, strip_accents: bool | None = None) -> "Tokenizer":
        """A copy that lower-cases, or does not. BERT then also strips accents, unless `strip_accents` is False."""
        if lowercase == self.lowercase:
            return self
        saved = json.loads(self._backend.to_str())
        if isinstance(self._backend.normalizer, normalizers.BertNormalizer):
            saved["normalizer"] |= {"lowercase": lowercase, "strip_accents": strip_accents}
        elif lowercase:
            steps = filter(None, [{"type": "Lowercase"}, saved["normalizer"]])
            saved["normalizer"] = {"type": "Sequence", "normalizers": list(steps)}
        else:
            raise UserError(f"The tokenizer of {self._source} always lower-cases. Leave recipe.lowercase out.")
        return Tokenizer(tokenizers.Tokenizer.from_str(json.dumps(saved)), self._settings, self._source)

    def split(
        self, texts: Sequence[str], limit: int | None = None, places: Sequence[str] = (), *, words: bool = False
    ) -> Iterator[Tokenised]:
        """Split texts into token `ids`, without markers. With a `limit`, a text may stop anywhere after so many tokens.

        `words` adds the `words` and the tokens' `offsets`. `places` says where each text stands, for errors.
        """
        if not self.has_words and any(texts):
            raise UserError(
                "This model was trained on records with no vocabulary, so it cannot read text. "
                "Put the records' vocab.txt into the run's assets folder, in place of the one that is there."
            )
        longest = _LONGEST_WITH_OFFSETS if words and limit is None else 2 * self._long.first_window(limit)
        short = self._split_whole([text for text in texts if len(text) <= longest], words)
        for number, text in enumerate(texts):
            where = places[number] if places else f"text {number + 1}"
            if len(text) <= longest:
                yield next(short)
            elif limit is None and words:
                raise UserError(
                    f"{where} has {len(text):,} characters, and windows slide over at most {longest:,}. "
                    "Split it, or read only its start with --set recipe.windows=N."
                )
            elif limit is None:
                yield Tokenised([each for part in self._long.parts(text, where) for each in part])
            else:
                yield Tokenised(*self._long.start(text, limit, where))

    def words_in(self, text: str, found: Tokenised) -> np.ndarray:
        """Split `found.words` as BERT does. Other tokenizers leave spaces and punctuation in a word."""
        assert found.words is not None and found.offsets is not None
        if self.has_berts_words:
            return found.words
        words: list[list[int]] = []
        for token, (start, end) in enumerate(found.offsets.tolist()):
            start = end - len(text[start:end].lstrip())
            if start == end:
                continue
            last_end = words[-1][2] if words else -1
            if start < last_end or (start == last_end and not any(map(_is_a_word, text[start - 1 : start + 1]))):
                words[-1][2] = max(end, last_end)
            else:
                words.append([token, start, end])
        return np.array(words, np.int32).reshape(-1, 3)

    def join(
        self, first: Sequence[int], second: Sequence[int] | None, max_length: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The ids and segments of `[CLS] first [SEP] second [SEP]`. The longer text is cut first."""
        room = max_length - self.markers(pair=second is not None)
        if second is None:
            ids = [self.cls, *first[:room], self.sep]
            return np.array(ids, np.int32), np.zeros(len(ids), np.int8)
        kept = min(len(first), max(room - len(second), (room + 1) // 2))
        ids = [self.cls, *first[:kept], *[self.sep] * self._separators, *second[: room - kept], self.sep]
        return np.array(ids, np.int32), ((np.arange(len(ids)) > kept + 1) & self.has_segments).astype(np.int8)

    def _split_whole(self, texts: Sequence[str], words: bool) -> Iterator[Tokenised]:
        if len(texts) == 1:  # a batch wakes the tokenizer's threads, which then take cores from the network
            yield _tokenised(self._backend.encode(texts[0], add_special_tokens=False), words)
            return
        encode = self._backend.encode_batch if words else self._backend.encode_batch_fast
        groups = np.cumsum([len(text) for text in texts]) // _CHARACTERS_AT_ONCE
        for group in np.split(np.arange(len(texts)), np.flatnonzero(np.diff(groups)) + 1):
            for encoding in encode([texts[number] for number in group], add_special_tokens=False):
                yield _tokenised(encoding, words)

    def _without_added(self) -> list[str]:
        return self.tokens[: self._backend.get_vocab_size(with_added_tokens=False)]

    @property
    def _is_berts(self) -> bool:
        """Whether transformers' BertTokenizer, which builds its pipeline anew, would build this one."""
        backend, model = self._backend, self._backend.model
        return (
            isinstance(model, models.WordPiece)
            and (model.continuing_subword_prefix, model.max_input_chars_per_word) == (CONTINUES, 100)
            and isinstance(backend.normalizer, normalizers.BertNormalizer)
            and backend.normalizer.clean_text
            and self.has_berts_words
            and self._separators == 1
            and [self._settings.get(f"{role}_token") for role in ("cls", "sep", "unk")]
            == [backend.id_to_token(self.cls), backend.id_to_token(self.sep), model.unk_token]
        )


def _tokenised(encoding: tokenizers.Encoding, words: bool) -> Tokenised:
    return Tokenised(encoding.ids, words_of(encoding), offsets_of(encoding)) if words else Tokenised(encoding.ids)


def other_vocabulary(where: str, sign: str) -> UserError:
    return UserError(
        f"{where} was encoded with another vocabulary: {sign}. "
        "Use weights with the records' vocabulary, or name it with --set recipe.vocab=FILE."
    )


def _is_a_word(character: str) -> bool:
    """Punctuation, a symbol and a Chinese character are each a word by themselves."""
    return unicodedata.category(character)[0] in "PS" or unicodedata.name(character, "").startswith("CJK")


def _layout(backend: tokenizers.Tokenizer, source: object) -> tuple[int, int, int, int]:
    """[CLS] and [SEP] or what stands for them, the separators between two texts, and the segment of the second."""
    probe = backend.encode("a", add_special_tokens=False).ids
    one, two = backend.encode("a"), backend.encode("a", "a")
    if probe and len(one) == len(probe) + 2 and not any(one.type_ids):
        cls, sep = one.ids[0], one.ids[-1]
        for separators, segment in ((1, 1), (1, 0), (2, 0)):
            first, second = [cls, *probe, *[sep] * separators], [*probe, sep]
            if (two.ids, two.type_ids) == (first + second, [0] * len(first) + [segment] * len(second)):
                return cls, sep, separators, segment
    raise UserError(
        f"The tokenizer of {source} lays out the texts a and a as '{' '.join(two.tokens)}'. zoo has BERT's "
        "'[CLS] a [SEP] a [SEP]' and RoBERTa's '<s> a </s> </s> a </s>'. Give a model with one of those."
    )
