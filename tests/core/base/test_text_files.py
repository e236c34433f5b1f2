"""Text and JSON, as the bytes of a file give them."""

import gzip
import json
import tracemalloc
from pathlib import Path

import pytest

from zoo_core import UserError, text_files


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_text_is_the_same_however_it_was_saved(encoding, end):
    lines = ["第一\u2028行", "", "x\x85y "]
    Path("text.gz").write_bytes(gzip.compress(end.join(lines).encode(encoding)))
    assert list(text_files.read_lines(Path("text.gz"))) == lines


def test_gbk_is_an_error_that_gives_the_line_and_the_option():
    Path("train.csv").write_bytes("text,label\nok,1\n今天的天气很好，我们一起去公园散步吧,0\n".encode("gbk"))
    with pytest.raises(UserError, match=r"train\.csv, line 3: .*data\.encoding=NAME, such as gbk"):
        list(text_files.read_lines(Path("train.csv"), ""))
    with pytest.raises(UserError, match=r"Save the file as UTF-8\.$"):  # a vocabulary, say, has no such option
        list(text_files.read_lines(Path("train.csv")))
    assert list(text_files.read_lines(Path("train.csv"), "gbk"))[2].startswith("今天")


def test_a_gzip_file_that_is_cut_short_is_an_error():
    Path("text.gz").write_bytes(gzip.compress(b"line\n" * 100)[:-10])
    with pytest.raises(UserError, match="not a whole gzip"):
        list(text_files.read_lines(Path("text.gz")))


def test_a_stray_carriage_return_ends_a_line_only_with_universal_newlines():
    Path("a.txt").write_bytes(b"one\rtwo\nthree\r\n")
    assert list(text_files.read_lines(Path("a.txt"))) == ["one\rtwo", "three"]
    assert list(text_files.read_lines(Path("a.txt"), universal_newlines=True)) == ["one", "two", "three"]


def test_utf16_without_a_mark_needs_its_name():
    Path("a.txt").write_bytes("text\nfine\n".encode("utf-16-le"))
    with pytest.raises(UserError, match=r"a\.txt, line 1: .*NUL.*data\.encoding=NAME.*utf-16-le"):
        list(text_files.read_lines(Path("a.txt"), ""))
    assert list(text_files.read_lines(Path("a.txt"), "utf-16-le")) == ["text", "fine"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "gb18030"])
@pytest.mark.parametrize("indent", [None, 1])
def test_the_items_of_an_array_are_those_that_were_written(encoding, indent):
    items = [{"text": '很好 "]\n' * 20_000, "id": 2**70, "more": [{}, [], None]}, 0.1, -1e-300, [], False, "😀", 7]
    Path("a.json").write_text(json.dumps(items, indent=indent, ensure_ascii=False), encoding=encoding)
    assert repr(list(text_files.read_json_items(Path("a.json"), "gb18030"))) == repr(items)


@pytest.mark.parametrize("rest", ["NaN]", "2 3]", "2,]", "2] 3", '"open'])
def test_a_fault_in_an_array_is_named_by_its_line(rest):
    Path("a.json").write_text(f"[\n1,\n{rest}")
    with pytest.raises(UserError, match=r"a\.json, line 3: not valid JSON"):
        list(text_files.read_json_items(Path("a.json")))


def test_memory_does_not_grow_with_an_array():
    Path("a.json").write_text(json.dumps([{"text": "a" * 2000}] * 5000))
    next(text_files.read_json_items(Path("a.json")))  # what it imports does not count
    tracemalloc.start()
    count = sum(1 for _ in text_files.read_json_items(Path("a.json")))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert count == 5000 and peak < Path("a.json").stat().st_size / 5


@pytest.mark.parametrize("half", ["\ud83d", "\ud83dx", "\ud83d很", "\ud83d\n", "\\\ud83d", "\ud83d😀", "\ude00"])
def test_half_of_a_surrogate_pair_in_an_array_is_an_error(half):
    for padding in (0, *range(2**16 - 16, 2**16)):  # long lines are read in parts, which may cut an escape
        Path("a.json").write_text("[\n" + json.dumps("a" * padding + half) + "\n]")
        with pytest.raises(UserError, match=r"a\.json, line 2: "):
            list(text_files.read_json_items(Path("a.json")))


@pytest.mark.parametrize("text", ["😀😀", "\\😀", r"\ud83d is an escape", r"\\ud83d and so on"])
def test_whole_pairs_and_escaped_backslashes_in_an_array_are_read(text):
    for padding in (0, *range(2**16 - 30, 2**16)):
        Path("a.json").write_text(json.dumps(items := ["a" * padding + text]))
        assert list(text_files.read_json_items(Path("a.json"))) == items
