import gzip
import zlib
from pathlib import Path

import numpy as np
import pytest

from helpers import write_tfrecord
from zoo_core import UserError
from zoo_datasets.formats.records import is_record_file, read_records

VALUES = np.random.default_rng(0).random((40, 1000), np.float32)  # more than is read at once, even when compressed


def in_two_streams(raw):
    return gzip.compress(raw[:5000]) + gzip.compress(raw[5000:])


def compressed(compress, name="train.tfrecord"):
    path = write_tfrecord(Path(name), [{"values": row} for row in VALUES])
    path.write_bytes(compress(path.read_bytes()))
    return path


@pytest.mark.parametrize("name", ["train.tfrecord", "part-00000"])
@pytest.mark.parametrize("compress", [gzip.compress, zlib.compress, in_two_streams])
def test_compression_is_told_by_the_content(compress, name):
    path = compressed(compress, name)
    empty = Path("empty.tfrecord")
    empty.write_bytes(compress(b""))
    assert is_record_file(path)
    np.testing.assert_array_equal([record["values"] for _, record in read_records([path, empty])], VALUES)


@pytest.mark.parametrize("compress", [gzip.compress, zlib.compress])
@pytest.mark.parametrize("lost", [1, 50_000])
def test_a_stream_that_is_cut_short_is_damaged(compress, lost):
    with pytest.raises(UserError, match=r"train\.tfrecord is damaged"):
        list(read_records([compressed(lambda raw: compress(raw)[:-lost])]))


def test_a_text_that_only_begins_like_a_zlib_stream_is_no_record_file():
    Path("train.txt").write_text("x^2 is a square\n")
    assert not is_record_file(Path("train.txt"))
