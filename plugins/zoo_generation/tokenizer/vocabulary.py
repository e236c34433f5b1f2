"""The two kinds of stored vocabulary: a pipeline of the library `tokenizers`, and Marian's SentencePiece models."""

import re
from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from pathlib import Path

import tokenizers
from tokenizers import AddedToken, Regex, normalizers, pre_tokenizers

from zoo_core import UserError
from zoo_text import LongTexts, tokenizer_files

# Unicode reserves these two for use inside programs. ESCAPE before any other character is dropped, and before
# _ITSELF it stands for itself, so that a text may still contain both.
ESCAPE, _ITSELF = "\ufdd0", "\ufdd1"
_LONGEST_AT_ONCE = 2**20


class Vocabulary:
    """Turns a string into ids, and ids into text. In the string, a special token's spelling is that token."""

    FILES: tuple[str, ...]
    size: int
    special: dict[str, int]
    """The special tokens, by their spelling."""
    before: list[int]
    """The markers that go before a whole text."""
    strips = False
    """Whether a whole decoded text loses the white space at its ends."""

    def escape(self, text: str) -> str:
        """Returns the string for which `ids` gives this text's ordinary tokens, whatever the text spells."""
        raise NotImplementedError

    def ids(self, string: str, where: str = "A text") -> list[int]:
        raise NotImplementedError

    def answer_ids(self, string: str) -> list[int]:
        """Gives the ids on the decoder's side of an encoder-decoder."""
        return self.ids(string)

    def text(self, ids: Sequence[int]) -> str:
        """Joins ordinary tokens."""
        raise NotImplementedError

    def is_byte(self, number: int) -> bool:
        """Says whether a token is one byte of a character that has no piece of its own."""
        return False


class Pipeline(Vocabulary):
    """A tokenizer.json.

    The library looks for special tokens before it normalises. So `escape` puts a character into each spelling of one,
    and a first normaliser takes it out again. Everything around it is tokenised as if it had never been there.
    """

    FILES = ("tokenizer.json",)

    def __init__(self, folder: Path) -> None:
        file = folder / "tokenizer.json"
        try:
            self._backend = backend = tokenizers.Tokenizer.from_file(str(file))
        except Exception as error:  # the library has no narrower class
            raise UserError(f"{file} is damaged ({error}). Copy the run again.") from error
        added = {number: token for number, token in backend.get_added_tokens_decoder().items() if token.special}
        self.special = {token.content: number for number, token in added.items()}
        self.size = backend.get_vocab_size()

        framed = backend.encode("a")
        text = [place for place, owner in enumerate(framed.sequence_ids) if owner == 0] or [0]
        self.before = framed.ids[: text[0]]
        backend.post_processor = None  # it would trim the offsets

        self._spellings = re.compile(_starts_of(self.special))
        unescape = normalizers.Replace(Regex(f"{ESCAPE}(?!{_ITSELF})|(?<={ESCAPE}){_ITSELF}"), "")
        backend.normalizer = normalizers.Sequence([unescape, *filter(_is_set, [backend.normalizer])])
        backend.add_special_tokens([_found_early(token) for token in added.values() if token.normalized])

        # T5's special tokens are also pieces of its vocabulary, which text could reach after normalising.
        pieces = [token for token, number in self.special.items() if self._is_piece(token, number)]
        if pieces:
            apart = pre_tokenizers.Split(Regex(_starts_of(pieces)), "merged_with_previous")
            backend.pre_tokenizer = pre_tokenizers.Sequence([*filter(_is_set, [backend.pre_tokenizer]), apart])

    def escape(self, text: str) -> str:
        return self._spellings.sub(rf"\g<0>{ESCAPE}", text.replace(ESCAPE, ESCAPE + _ITSELF))

    def ids(self, string: str, where: str = "A text") -> list[int]:
        if len(string) > _LONGEST_AT_ONCE and self._has_words:
            return [number for part in LongTexts(self._backend).parts(string, where) for number in part]
        return self._backend.encode(string).ids

    def offsets(self, string: str) -> list[tuple[int, int]]:
        """Gives the start and the end of each token's characters."""
        return self._backend.encode(string).offsets

    def text(self, ids: Sequence[int]) -> str:
        return self._backend.decode(ids)

    def is_byte(self, number: int) -> bool:
        return re.fullmatch("<0x[0-9A-Fa-f]{2}>", self._backend.id_to_token(number) or "") is not None

    @cached_property
    def _has_words(self) -> bool:
        return len(set(self._backend.encode("a b").word_ids)) > 1

    def _is_piece(self, token: str, number: int) -> bool:
        model = self._backend.model
        return model.token_to_id(token) is not None and [each.id for each in model.tokenize(token)] == [number]


class MarianPieces(Vocabulary):
    """A SentencePiece model for each language, and one table of ids for the pieces of both."""

    FILES = ("source.spm", "target.spm", "vocab.json")
    strips = True

    def __init__(self, folder: Path, names: dict[str, str]) -> None:
        from sentencepiece import SentencePieceProcessor

        table = tokenizer_files.read_object(folder / "vocab.json")
        try:
            self._source, self._target = (SentencePieceProcessor(str(folder / name)) for name in self.FILES[:2])
            self.special = {token: table[token] for token in names.values()}
            self.size = max(table.values()) + 1
        except (KeyError, OSError, RuntimeError, TypeError) as error:
            raise UserError(
                f"{', '.join(self.FILES)} are not a Marian tokenizer ({error!r}). Download or copy them again."
            ) from error
        self._ids = {piece: number for piece, number in table.items() if piece not in self.special}
        self._pieces = {number: piece.replace("▁", " ") for piece, number in self._ids.items()}
        self._unknown: int = table[names["unk_token"]]
        self.before = []

    def escape(self, text: str) -> str:
        return text  # no template is used with it, so `ids` never gives a special token for a spelling

    def ids(self, string: str, where: str = "A text") -> list[int]:
        return self._split(string, self._source.encode_as_pieces)

    def answer_ids(self, string: str) -> list[int]:
        return self._split(string, self._target.encode_as_pieces)

    def text(self, ids: Sequence[int]) -> str:
        return "".join(self._pieces.get(number, "") for number in ids)

    def _split(self, string: str, split: Callable[[str], list[str]]) -> list[int]:
        """A model for several languages is told which to write by a first token such as `>>fra<<`."""
        code = re.match(">>.*?<<", string, re.DOTALL)
        pieces = [code[0], *split(string[code.end() :])] if code else split(string)
        return [self._ids.get(piece, self._unknown) for piece in pieces]


def _starts_of(tokens: Collection[str]) -> str:
    """Returns a pattern for the first character of any of the tokens, for both `re` and the library."""
    rests: dict[str, list[str]] = {}
    for token in tokens:
        if len(token) > 1:
            rests.setdefault(token[0], []).append(re.escape(token[1:]))
    return "|".join(f"{re.escape(first)}(?={'|'.join(rest)})" for first, rest in rests.items()) or "(?!)"


def _is_set(step: object) -> bool:
    return step is not None


def _found_early(token: AddedToken) -> AddedToken:
    flags = {name: getattr(token, name) for name in ("single_word", "lstrip", "rstrip")}
    return AddedToken(token.content, special=True, normalized=False, **flags)
