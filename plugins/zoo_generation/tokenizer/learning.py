"""Learns a byte-level BPE, which can spell any text, for a model that is trained from scratch."""

from collections.abc import Iterable, Iterator, Sequence

import tokenizers
from tokenizers import Regex, decoders, models, pre_tokenizers, trainers

from zoo_generation.tokenizer.foreign import QWEN_WORDS

# The trainer's time grows with the square of a word's length, and its memory with the text.
_SLICE, _MOST_CHARACTERS = 2**12, 2**26


def learn_pipeline(texts: Iterable[str], size: int, special: Sequence[str]) -> tokenizers.Tokenizer:
    """Learns about `size` tokens, of which `special` are the first. The same texts give the same tokens."""
    backend = tokenizers.Tokenizer(models.BPE())
    # llama.cpp knows only a few ways to split words, and transformers assumes this one for any model of Qwen2's type.
    words = pre_tokenizers.Split(Regex(QWEN_WORDS), "isolated")
    backend.pre_tokenizer = pre_tokenizers.Sequence([words, pre_tokenizers.ByteLevel(False, use_regex=False)])
    backend.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=size, special_tokens=list(special), initial_alphabet=alphabet, show_progress=False
    )
    backend.train_from_iterator(list(_slices(texts)), trainer)  # as a list, so that the caller's thread reads the data
    return backend


def _slices(texts: Iterable[str]) -> Iterator[str]:
    left = _MOST_CHARACTERS
    for text in texts:
        for start in range(0, min(len(text), left), _SLICE):
            yield text[start : start + _SLICE]
        left -= len(text)
        if left <= 0:
            return
