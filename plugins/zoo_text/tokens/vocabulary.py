"""A vocabulary of whole words for a file of vectors, and those vectors in the network's embedding tables."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np
from mindspore import Parameter, Tensor, nn

from zoo_core import UserError, a_few, say
from zoo_text.tokenizer.files import MARKERS
from zoo_text.tokenizer.tokenizer import Tokenizer
from zoo_text.tokenizer.wordpiece import WordPiece, count_words, word_splitter
from zoo_text.tokens.vectors import Entry, VectorFile

_ODD_SIZE = 1009


def table_widths(build: Callable[[int], nn.Cell]) -> dict[str, int]:
    """The width of each weight that has a row for each word, by its path. `build` takes the vocabulary's size."""
    shapes = {path: weight.shape for path, weight in build(_ODD_SIZE).parameters_and_names()}
    return {path: shape[1] for path, shape in shapes.items() if len(shape) == 2 and shape[0] == _ODD_SIZE}


def fitting_vectors(path: Path, widths: Mapping[str, int]) -> VectorFile:
    """Open the vectors, if one of the network's tables has their width."""
    file = VectorFile.find(path, widths.values())
    if not widths:
        raise UserError(
            f"The network has no table with a row for each word, so it cannot take the vectors of {file}. "
            f"Give it an nn.Embedding(vocab_size, {file.width}), or leave recipe.vectors out."
        )
    if file.width not in widths.values():
        tables = a_few(f"{name} has the width {width}" for name, width in widths.items())
        raise UserError(
            f"The vectors of {file} have the width {file.width}, but the network's table {tables}. "
            f"Make the table {file.width} wide, or give vectors of its width."
        )
    return file


def learn_words(texts: Iterable[str], file: VectorFile, size: int, *, lowercase: bool) -> Tokenizer:
    """Take the commonest words of the texts, and then the first of the file, which later texts are likely to have.

    A word that occurs once and has no vector is left out, so that training sees [UNK] too.
    """
    counts, room = count_words(texts, lowercase), size - len(MARKERS)
    with_vectors, others = set[str](), dict[str, None]()
    for word, _ in _entries(file, lowercase):
        if word in counts:
            with_vectors.add(word)
        elif len(others) < room:
            others[word] = None
    kept = [word for word in counts if counts[word] > 1 or word in with_vectors]
    words = sorted(kept, key=lambda word: (-counts[word], word))[:room]
    if not (found := with_vectors.intersection(words)):
        raise _nothing_found(file)
    share = sum(map(counts.__getitem__, found)) / counts.total()
    say(
        f"{file} has vectors for {len(with_vectors):,} of the {len(counts):,} words of the training rows. "
        f"{share:.0%} of their tokens get one."
    )
    return WordPiece([*MARKERS, *words, *others][:size], lowercase=lowercase)


def load_vectors(file: VectorFile, tokenizer: Tokenizer, tables: Collection[Parameter]) -> None:
    """A word takes the vector of its own spelling, or else of the first that is read as it, such as `Paris`."""
    ids = {token: number for number, token in enumerate(tokenizer.tokens)}
    vectors: dict[int, np.ndarray] = {}
    exact = set[str]()
    for word, entry in _entries(file, tokenizer.lowercase):
        if word in ids and word not in exact and (entry.word == word or ids[word] not in vectors):
            vectors[ids[word]] = file.vector(entry)
            if entry.word == word:
                exact.add(word)
    if not vectors:
        raise _nothing_found(file)
    for table in tables:
        values = table.asnumpy().copy()
        values[list(vectors)] = np.stack(list(vectors.values()))
        table.set_data(Tensor(values))
    say(f"{len(vectors):,} of the vocabulary's {tokenizer.size:,} tokens start from their vectors.")


def _entries(file: VectorFile, lowercase: bool) -> Iterator[tuple[str, Entry]]:
    """The entries that the tokenizer reads as one word, each with that word."""
    split = word_splitter(lowercase)
    return ((words[0], entry) for entry in file if len(words := split(entry.word)) == 1)


def _nothing_found(file: VectorFile) -> UserError:
    return UserError(f"{file} has a vector for none of this run's words. Give vectors of the texts' language.")
