"""BERT's tokenizer: read from beside some weights, learned from text, and stored with a run."""

import io
import json
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Encoding, Tokenizer, models, normalizers, pre_tokenizers

from zoo_core import UserError, text_files

VOCAB, SETTINGS = "vocab.txt", "tokenizer_config.json"
MARKERS = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")
_CONTINUES = "##"
_MAX_TEXTS_TO_LEARN_FROM, _MAX_TOKENS = 2_000_000, 10_000_000


class WordPiece:
    def __init__(
        self, tokens: Sequence[str], *, lowercase: bool, strip_accents: bool | None = None, split_cjk: bool = True
    ) -> None:
        self.tokens, self.lowercase = list(tokens), lowercase
        self._settings = {
            "do_lower_case": lowercase,
            "strip_accents": strip_accents,
            "tokenize_chinese_chars": split_cjk,
        }
        ids = {token: number for number, token in enumerate(tokens)}
        self.cls, self.sep, self.mask = ids["[CLS]"], ids["[SEP]"], ids["[MASK]"]
        self.marker_ids = np.array([ids[marker] for marker in MARKERS])
        self.continues = np.array([token.startswith(_CONTINUES) for token in tokens])
        self._tokenizer = Tokenizer(models.WordPiece(ids, unk_token="[UNK]"))
        self._tokenizer.normalizer = normalizers.BertNormalizer(True, split_cjk, strip_accents, lowercase)
        self._tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        self._tokenizer.add_special_tokens(list(MARKERS))

    @classmethod
    def read(cls, vocab: Path, settings_file: Path | None = None) -> "WordPiece":
        """From `vocab.txt` or `tokenizer.json`. Where nothing says, a vocabulary with no capitals is lower-case."""
        settings: dict[str, Any] = {}
        if ".json" in vocab.suffixes[-2:]:
            tokens, settings = _from_tokenizer_json(vocab)
        else:
            tokens = [line.strip(" \t") for line in text_files.read_text(vocab).rstrip(" \t\n").split("\n")]
        if absent := [marker for marker in MARKERS if marker not in tokens]:
            raise UserError(f"{vocab} is not a BERT vocabulary: it lacks {absent[0]}. It needs one token on each line.")
        settings |= text_files.read_json(settings_file) if settings_file else {}
        return cls(
            tokens,
            lowercase=settings.get("do_lower_case", not has_capitals(tokens)),
            strip_accents=settings.get("strip_accents"),
            split_cjk=settings.get("tokenize_chinese_chars", True),
        )

    @classmethod
    def find(cls, file: Callable[[str], Path | None]) -> "WordPiece | None":
        vocab = file(VOCAB) or file("tokenizer.json")
        return cls.read(vocab, file(SETTINGS)) if vocab else None

    @classmethod
    def load(cls, folder: Path) -> "WordPiece":
        return cls.read(folder / VOCAB, folder / SETTINGS)

    @classmethod
    def learn(cls, texts: Iterable[str], size: int, *, lowercase: bool) -> "WordPiece":
        """By sentencepiece's BPE, because the trainer of `tokenizers` gives another vocabulary on each run."""
        splitter = cls(MARKERS, lowercase=lowercase)._tokenizer
        words: Counter[str] = Counter()
        for _, text in zip(range(_MAX_TEXTS_TO_LEARN_FROM), texts, strict=False):
            words.update(
                word for word, _ in splitter.pre_tokenizer.pre_tokenize_str(splitter.normalizer.normalize_str(text))
            )
        if not words:
            raise UserError("There is no text to learn a vocabulary from. Name one with --set recipe.vocab=FILE.")
        letters: Counter[str] = Counter()
        for word, count in words.items():
            for place, letter in enumerate(word):
                letters[_CONTINUES * (place > 0) + letter] += count
        commonest = sorted(letters, key=lambda letter: (-letters[letter], letter))
        return cls(
            list(dict.fromkeys([*MARKERS, *commonest, *_merged_pieces(words, size)]))[:size], lowercase=lowercase
        )

    @classmethod
    def nameless(cls, size: int) -> "WordPiece":
        """For records whose vocabulary is not at hand: the markers where Google has them, and no words."""
        tokens = [f"[id{number}]" for number in range(max(size, 104))]
        tokens[0], tokens[100:104] = MARKERS[0], MARKERS[1:]
        return cls(tokens, lowercase=True)

    @property
    def has_words(self) -> bool:
        return self.tokens[1] != "[id1]"

    def save(self, folder: Path) -> None:
        (folder / VOCAB).write_text("".join(f"{token}\n" for token in self.tokens), encoding="utf-8", newline="\n")
        (folder / SETTINGS).write_text(json.dumps(self._settings) + "\n", encoding="utf-8")

    def with_case(self, *, lowercase: bool) -> "WordPiece":
        if lowercase == self.lowercase:
            return self
        return WordPiece(self.tokens, lowercase=lowercase, split_cjk=bool(self._settings["tokenize_chinese_chars"]))

    def split(self, texts: Sequence[str]) -> list[Encoding]:
        """Tokens without markers, with their offsets in the texts."""
        if not self.has_words and any(texts):
            raise UserError(
                "This model was trained on records with no vocabulary, so it cannot read text. "
                "Put the records' vocab.txt into the run's assets folder, in place of the one that is there."
            )
        return self._tokenizer.encode_batch(list(texts), add_special_tokens=False)

    def join(
        self, first: Sequence[int], second: Sequence[int] | None, max_length: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The ids and segments of `[CLS] first [SEP] second [SEP]`. The longer text is cut first."""
        if second is None:
            ids = [self.cls, *first[: max_length - 2], self.sep]
            return np.array(ids, np.int32), np.zeros(len(ids), np.int8)
        room = max_length - 3
        kept = min(len(first), max(room - len(second), (room + 1) // 2))
        ids = [self.cls, *first[:kept], self.sep, *second[: room - kept], self.sep]
        return np.array(ids, np.int32), (np.arange(len(ids)) > kept + 1).astype(np.int8)


def has_capitals(tokens: Iterable[str]) -> bool:
    return any(token.isascii() and token.isalpha() and not token.islower() for token in tokens)


def _from_tokenizer_json(path: Path) -> tuple[list[str], dict[str, Any]]:
    saved = text_files.read_json(path)
    model, normalizer = (_object_in(saved, name) for name in ("model", "normalizer"))
    ids = _object_in(model, "vocab").values()
    has_ids = bool(ids) and all(isinstance(number, int) and 0 <= number < _MAX_TOKENS for number in ids)
    if model.get("type", "WordPiece") != "WordPiece" or not has_ids:
        raise UserError(f"{path} is not a WordPiece tokenizer, which BERT needs. Give the weights of a BERT.")
    by_id = {number: token for token, number in model["vocab"].items()}
    names = {
        "lowercase": "do_lower_case",
        "strip_accents": "strip_accents",
        "handle_chinese_chars": "tokenize_chinese_chars",
    }
    settings = {ours: normalizer[theirs] for theirs, ours in names.items() if theirs in normalizer}
    return [by_id.get(number, f"[gap{number}]") for number in range(max(by_id) + 1)], settings


def _object_in(parent: Any, name: str) -> dict[str, Any]:
    return parent[name] if isinstance(parent, dict) and isinstance(parent.get(name), dict) else {}


def _merged_pieces(words: Counter[str], size: int) -> list[str]:
    import sentencepiece

    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(f"{word}\t{count}" for word, count in sorted(words.items())),
        input_format="tsv",
        model_writer=model,
        model_type="bpe",
        vocab_size=size + len({letter for word in words for letter in word}),
        hard_vocab_limit=False,
        character_coverage=1.0,
        normalization_rule_name="identity",
        num_threads=1,
        minloglevel=3,
    )
    learned = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    pieces = (
        learned.id_to_piece(n) for n in range(len(learned)) if not (learned.is_control(n) or learned.is_unknown(n))
    )
    return [piece[1:] if piece[0] == "▁" else _CONTINUES + piece for piece in pieces if len(piece.lstrip("▁")) > 1]
