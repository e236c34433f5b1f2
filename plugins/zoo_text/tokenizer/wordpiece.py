"""BERT's own tokenizer, for a model that brings none: learned from text, or a stand-in for records."""

import io
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate, islice

from zoo_core import UserError
from zoo_text.tokenizer.files import BERT_NAMES, MARKERS, bert_tokenizer
from zoo_text.tokenizer.tokenizer import CONTINUES, Tokenizer

_MAX_TEXTS_TO_LEARN_FROM, _MAX_LETTERS_TO_MERGE, _LONGEST_WORD = 2_000_000, 2_000_000, 100
# BERT ends a word wherever one of these ends, so each different one needs normalising only once.
_FRAGMENT = re.compile(r"[\u4e00-\u9fff]|[^ \n\u4e00-\u9fff]{1,65536}")


class WordPiece(Tokenizer):
    def __init__(self, tokens: Sequence[str], *, lowercase: bool) -> None:
        super().__init__(bert_tokenizer(tokens, lowercase=lowercase), BERT_NAMES)

    @classmethod
    def learn(cls, texts: Iterable[str], size: int, *, lowercase: bool) -> "WordPiece":
        """Learn a vocabulary by sentencepiece's BPE. The trainer of `tokenizers` gives another one on each run."""
        words = count_words(texts, lowercase)
        if not words:
            raise UserError("There is no text to learn a vocabulary from. Name one with --set recipe.vocab=FILE.")
        letters: Counter[str] = Counter()
        for word, count in words.items():
            letters[word[0]] += count
            for letter in word[1:]:
                letters[CONTINUES + letter] += count
        commonest = sorted(letters, key=lambda letter: (-letters[letter], letter))
        return cls(
            list(dict.fromkeys([*MARKERS, *commonest, *_merged_pieces(words, size)]))[:size], lowercase=lowercase
        )

    @classmethod
    def nameless(cls, size: int) -> "WordPiece":
        """Make a stand-in for records whose vocabulary is not at hand, with Google's markers and no words."""
        tokens = [f"[id{number}]" for number in range(max(size, 104))]
        tokens[0], tokens[100:104] = MARKERS[0], MARKERS[1:]
        return cls(tokens, lowercase=True)


def word_splitter(lowercase: bool) -> Callable[[str], list[str]]:
    """Make the function that gives a text's words, as the tokenizer reads them."""
    backend = bert_tokenizer(MARKERS, lowercase=lowercase)
    normalise, split = backend.normalizer.normalize_str, backend.pre_tokenizer.pre_tokenize_str

    def words(text: str) -> list[str]:
        if text.isascii() and text.isalnum():  # most fragments are, and the library is slow to say so
            return [text.lower() if lowercase else text]
        return [word for word, _ in split(normalise(text))]

    return words


def count_words(texts: Iterable[str], lowercase: bool) -> Counter[str]:
    """A word that is longer than WordPiece reads counts by its start."""
    fragments: Counter[str] = Counter()
    for text in islice(texts, _MAX_TEXTS_TO_LEARN_FROM):
        fragments.update(map(re.Match.group, _FRAGMENT.finditer(text)))
    split, words = word_splitter(lowercase), Counter[str]()
    for fragment, count in fragments.items():
        for word in split(fragment):
            words[word[:_LONGEST_WORD]] += count
    return words


def _merged_pieces(words: Counter[str], size: int) -> list[str]:
    """Merge pieces of the commonest words only, since the trainer's time and memory grow with the letters."""
    import sentencepiece

    ranked = sorted(sorted(words), key=words.__getitem__, reverse=True)
    used = ranked[: sum(total <= _MAX_LETTERS_TO_MERGE for total in accumulate(map(len, ranked)))]
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(f"{word}\t{words[word]}" for word in sorted(used)),
        input_format="tsv",
        model_writer=model,
        model_type="bpe",
        vocab_size=size + len({letter for word in used for letter in word}),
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
    return [piece[1:] if piece[0] == "▁" else CONTINUES + piece for piece in pieces if len(piece.lstrip("▁")) > 1]
