from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bert_helpers import PRETRAINER
from zoo_core import UserError
from zoo_datasets.text import LabelledText
from zoo_text.tokenizer.wordpiece import MARKERS, WordPiece


@given(st.integers(0, 20), st.integers(0, 20), st.integers(5, 30))
def test_a_pair_is_cut_one_token_at_a_time_from_the_longer_text(first, second, limit):
    a, b = [7] * first, [8] * second
    ids, segments = WordPiece(MARKERS, lowercase=True).join(a, b, limit)
    while len(a) + len(b) > limit - 3:
        (a if len(a) > len(b) else b).pop()
    assert (ids.tolist(), segments.tolist()) == ([2, *a, 3, *b, 3], [0] * (len(a) + 2) + [1] * (len(b) + 1))


def test_a_vocabulary_with_a_byte_order_mark_and_windows_line_ends():
    Path("vocab.txt").write_bytes(b"\xef\xbb\xbf" + (PRETRAINER / "vocab.txt").read_bytes().replace(b"\n", b"\r\n"))
    assert WordPiece.read(Path("vocab.txt")).tokens == WordPiece.read(PRETRAINER / "vocab.txt").tokens


def test_casing_is_read_off_the_vocabulary():
    for words, lowercase in (("the", True), ("the\nThe", False)):
        Path("vocab.txt").write_text("\n".join([*MARKERS, words]))
        assert WordPiece.read(Path("vocab.txt")).lowercase == lowercase
    Path("vocab.txt").write_text("the\t0\n")
    with pytest.raises(UserError, match="not a BERT vocabulary"):
        WordPiece.read(Path("vocab.txt"))


def test_a_learned_vocabulary_repeats_covers_its_text_and_keeps_to_its_size():
    texts = ["Playing players played plays", "unplayable 中文", "the the the player"] * 5
    learned = WordPiece.learn(texts, 40, lowercase=True)
    assert learned.tokens == WordPiece.learn(texts[::-1], 40, lowercase=True).tokens
    assert len(learned.tokens) <= 40 and "play" in learned.tokens
    assert not any(learned.unknown in pieces.ids for pieces in learned.split(texts))


@pytest.mark.real_data
def test_the_chinese_vocabulary_keeps_its_odd_tokens(data, tmp_path):
    WordPiece.read(data / "vocab/bert-base-chinese/vocab.txt").save(tmp_path)
    tokens = WordPiece.load(tmp_path).tokens
    assert (len(tokens), tokens[343], tokens[13502]) == (21128, "\u2028", "##\u2028")


@pytest.mark.real_data
@pytest.mark.parametrize(("table", "records"), [("train.tsv", "train.tf_record.gz"), ("dev.tsv", "eval.tf_record")])
def test_mrpc_is_encoded_as_google_encodes_it(data, table, records):
    def read(name):
        files = [data / "mrpc" / name]
        return list(replace(LabelledText(), **LabelledText().recognise(files)).read(files, labels=True))

    tokenizer = WordPiece.read(data / "vocab/bert-base-uncased/vocab.txt")
    for ours, theirs in zip(read(table), read(records), strict=True):
        ids, segments = tokenizer.join(*(pieces.ids for pieces in tokenizer.split(ours.texts)), 128)
        assert (ids.tolist(), segments.tolist(), int(ours.label)) == (
            *(each.tolist() for each in theirs.tokens),
            theirs.label,
        )
