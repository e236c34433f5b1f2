"""Files of word vectors, and the vocabulary and the table that are made from them."""

import bz2
import gzip
import lzma
import zipfile
from pathlib import Path

import numpy as np
import pytest
from mindspore import nn

from zoo_core import UserError
from zoo_text.tokens.vectors import VectorFile
from zoo_text.tokens.vocabulary import fitting_vectors, learn_words, load_vectors, table_widths

WORDS = ["the", "Film", "film", "Paris", "café", "好", "1999", ". . .", "later"]
VALUES = np.random.default_rng(0).normal(size=(len(WORDS), 3)).astype(np.float32)
GLOVE = "".join(f"{word} {' '.join(map(str, row))}\n" for word, row in zip(WORDS, VALUES, strict=True)).encode()
HEADER = f"{len(WORDS)} 3\n".encode()


def binary(end=b"\n", words=WORDS, values=VALUES):
    records = (word.replace(" ", "_").encode() + b" " + row.tobytes() for word, row in zip(words, values, strict=True))
    return f"{len(words)} {values.shape[1]}\n".encode() + end.join(records) + end


def zipped(**members):
    with zipfile.ZipFile("archive.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return Path("archive.zip").read_bytes()


def opened(content):
    Path("vectors").write_bytes(content)
    return VectorFile.find(Path("vectors"), [3])


def read(content):
    file = opened(content)
    return {entry.word.replace("_", " "): file.vector(entry) for entry in file}


@pytest.mark.parametrize(
    "content",
    [GLOVE, b"\xef\xbb\xbf" + GLOVE, HEADER + GLOVE.replace(b"\n", b" \r\n"), binary(), binary(b"")],
    ids=["glove", "byte-order mark", "word2vec", "binary", "binary without line feeds"],
)
def test_each_layout_in_each_compression(content):
    for pack in (bytes, gzip.compress, bz2.compress, lzma.compress, lambda inner: zipped(only=inner)):
        found = read(pack(content))
        assert list(found) == WORDS and np.array_equal(list(found.values()), VALUES)


def test_a_binary_file_of_several_chunks():
    words, values = [f"w{n}" for n in range(3000)], np.random.default_rng(0).normal(size=(3000, 300)).astype("<f4")
    found = read(binary(b"", words, values))
    assert list(found) == words and np.array_equal(list(found.values()), values)


def test_of_an_archive_the_file_with_the_tables_width_is_taken():
    assert opened(zipped(README="Read me, 2014", narrow="a 1 2\n", right=GLOVE, wide="a 1 2 3 4\n")).member == "right"
    with pytest.raises(UserError, match="holds 2 files"):
        opened(zipped(one=GLOVE, other=GLOVE))


def test_a_word_that_is_a_space_or_is_cut_within_a_character_is_passed_over():
    assert list(read(b"a 1 2 3\n  1 2 3\n" + "好".encode()[:2] + b" 1 2 3\n\nb 4 5 6\n")) == ["a", "b"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "vectors, line 1: expected a word and its numbers"),
        (b"just some words\n", "vectors, line 1: expected a word and its numbers"),
        (b"a 1 2 3\nb 1 2\n", "vectors, line 2: expected a word and 3 numbers, but found 2"),
        (b"a 1 2 3\nb 1 2 3 4\n", "vectors, line 2: expected a word and 3 numbers, but found 4"),
        (b"2 3\na 1 2\nb 1 2 3\n", "vectors, line 2: expected a word and 3 numbers"),
        (b"a 1 2 3\nb 1 x 3\n", "vectors, line 2: the vector of 'b'"),
        (b"a 1 2 3\nb 1 nan 3\n", "vectors, line 2: the vector of 'b'"),
        (b"a 1 2 3\nb 1 1e60 3\n", "vectors, line 2: the vector of 'b'"),
        (b"a 1 2 3\n" + "电影".encode("gbk") + b" 1 2 3\n", "vectors, line 2: this word is not UTF-8"),
        (b"3 3\na 1 2 3\n", "announces 3 words, but the file has 1"),
        (binary()[:-5], "vectors, word 9: the file is cut short"),
        (gzip.compress(GLOVE, mtime=0)[:-20], "cannot be decompressed"),
        (b"\xba\x16\x4f\x2f\x0c\0\0\0", r"\.vec file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_faulty_file_is_refused_with_its_place(content, message):
    with pytest.raises(UserError, match=message):
        read(content)


def test_a_missing_file_and_a_table_that_does_not_fit():
    opened(GLOVE)
    widths = table_widths(lambda size: nn.SequentialCell(nn.Embedding(size, 5), nn.Dense(5, 3)))
    with pytest.raises(UserError, match=r"the width 3, but the network's table 0\.embedding_table has the width 5"):
        fitting_vectors(Path("vectors"), widths)
    with pytest.raises(UserError, match=r"no table .* nn\.Embedding\(vocab_size, 3\)"):
        fitting_vectors(Path("vectors"), table_widths(lambda size: nn.Dense(5, 3)))
    with pytest.raises(UserError, match="Cannot read absent"):
        fitting_vectors(Path("absent"), widths)


def test_the_vocabulary_has_the_texts_words_and_then_the_files(capsys):
    file, texts = opened(GLOVE), ["The film, the CAFÉ", "once twice twice 好看"]
    tokenizer = learn_words(texts, file, 100, lowercase=True)
    assert tokenizer.tokens[5:] == ["the", "twice", "cafe", "film", "好", "paris", "1999", "later"]
    assert "vectors for 4 of the 8 words of the training rows. 50%" in " ".join(capsys.readouterr().err.split())
    assert learn_words(texts, file, 11, lowercase=True).tokens == tokenizer.tokens[:11]
    assert next(tokenizer.split(["once films"])).ids == [tokenizer.unknown] * 2

    table = nn.Embedding(tokenizer.size, 3).embedding_table
    expected = table.asnumpy().copy()
    for token, word in {"cafe": "café", "paris": "Paris", **{w: w for w in WORDS if w in tokenizer.tokens}}.items():
        expected[tokenizer.tokens.index(token)] = VALUES[WORDS.index(word)]
    load_vectors(file, tokenizer, [table])
    assert np.array_equal(table.asnumpy(), expected)

    with pytest.raises(UserError, match="none of this run's words"):
        learn_words(["ganz andere Wörter"], file, 100, lowercase=True)
