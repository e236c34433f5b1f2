"""TFRecord and MindRecord files as dicts, in the order in which they were written."""

import io
import re
import struct
import sys
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import chain, count, islice
from pathlib import Path
from typing import IO, Any

import google_crc32c
import numpy as np

from zoo_core import UserError, say, text_files

SUFFIXES = (r"\.tf_?records?(-\d+-of-\d+)?", r"\.mindrecord\d*", r"\.data")
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32
Record = tuple[str, dict[str, Any]]
"""The place of a record, and its features."""


def is_record_file(path: Path) -> bool:
    return _is_mindrecord(path) or _is_tfrecord(path)


def read_records(files: Sequence[Path], schema: str = "") -> Iterator[Record]:
    """`schema` names MindSpore's JSON description of TFRecords. One beside them is used without being named."""
    if _is_mindrecord(files[0]):
        return _read_mindrecord(files)
    records = chain.from_iterable(map(_read_tfrecord, files))
    described = Path(schema) if schema else schema_beside(files[0])
    return _as_described(records, described) if described else records


def schema_beside(path: Path) -> Path | None:
    found = [each for each in path.parent.glob("*.json") if "schema" in each.name.lower()]
    return found[0] if len(found) == 1 else None


def _is_mindrecord(path: Path) -> bool:
    return bool(re.search(r"\.mindrecord\d*$", path.name.lower())) or Path(f"{path}.db").is_file()


def _is_tfrecord(path: Path) -> bool:
    with _open_tfrecord(path) as file:
        head = file.read(12)
    return bool(re.search(r"\.tf_?record", path.name.lower())) or _is_head(head)


def _is_head(head: bytes) -> bool:
    """A record begins with its length and that length's checksum."""
    return head[8:] == _checksum(head[:8])


@contextmanager
def _open_tfrecord(path: Path) -> Iterator[IO[bytes]]:
    """TensorFlow compresses records with gzip or zlib, and leaves the file's name as it is."""
    with text_files.open_bytes(path) as file:
        start = file.read(2**12)
        file.seek(0)
        if _is_head(start[:12]) or not _is_compressed(start):
            yield file
            return
        try:
            yield io.BufferedReader(_Inflated(file))
        except (zlib.error, EOFError) as error:
            raise _damaged(str(path), "its compression is cut short or fails its checksum") from error


def _is_compressed(start: bytes) -> bool:
    stream = zlib.decompressobj(_GZIP_OR_ZLIB)
    try:
        head = stream.decompress(start, 12)
    except zlib.error:
        return False
    return _is_head(head) or (stream.eof and not head)


class _Inflated(io.RawIOBase):
    """The content of gzip or zlib streams, one after another. Python has no file object for zlib."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._stream, self._position = file, zlib.decompressobj(_GZIP_OR_ZLIB), 0

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def readinto(self, buffer: Any) -> int:
        content = b""
        while not content:
            ended = self._stream.eof
            packed = (self._stream.unused_data if ended else self._stream.unconsumed_tail) or self._file.read(2**16)
            if ended and not packed:
                return 0
            if ended:
                self._stream = zlib.decompressobj(_GZIP_OR_ZLIB)
            content = self._stream.decompress(packed, len(buffer))
            if not (content or packed or self._stream.eof):
                raise EOFError
        buffer[: len(content)] = content
        self._position += len(content)
        return len(content)


def _checksum(raw: bytes) -> bytes:
    crc = google_crc32c.value(raw)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def _read_tfrecord(path: Path) -> Iterator[Record]:
    """MindSpore's own reader neither checks the checksums nor says where a fault is."""
    from google.protobuf.message import DecodeError

    with _open_tfrecord(path) as file:
        for number in count(1):
            where = f"{path}, record {number} (byte {file.tell()})"
            if not (head := file.read(12)):
                return
            if not _is_head(head):
                raise _damaged(where, "its length is cut short or fails its checksum")
            body = file.read(min(struct.unpack("<Q", head[:8])[0], 2**31))
            if file.read(4) != _checksum(body):
                raise _damaged(where, "it is cut short or fails its checksum")
            try:
                entries = _example_class().FromString(body).features.feature
                features = {entry.key.decode(): _feature(entry.value) for entry in entries}
            except (DecodeError, UnicodeDecodeError) as error:
                raise _damaged(where, "it is not a tf.train.Example of numbers and UTF-8 text") from error
            yield where, features


def _feature(feature: Any) -> Any:
    if feature.HasField("bytes"):
        texts = [value.decode() for value in feature.bytes.value]
        return texts[0] if len(texts) == 1 else texts
    if feature.HasField("floats"):
        return np.array(feature.floats.value, np.float32)
    return np.array(feature.integers.value, np.int64)


@cache
def _example_class() -> Any:
    """tf.train.Example, declared here so that reading it needs no TensorFlow."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    field = descriptor_pb2.FieldDescriptorProto
    one, many = field.LABEL_OPTIONAL, field.LABEL_REPEATED
    messages = {
        "Bytes": [("value", many, field.TYPE_BYTES)],
        "Floats": [("value", many, field.TYPE_FLOAT)],
        "Integers": [("value", many, field.TYPE_INT64)],
        "Feature": [("bytes", one, "Bytes"), ("floats", one, "Floats"), ("integers", one, "Integers")],
        "Entry": [("key", one, field.TYPE_BYTES), ("value", one, "Feature")],
        "Features": [("feature", many, "Entry")],
        "Example": [("features", one, "Features")],
    }
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")
    for name, fields in messages.items():
        message = file.message_type.add(name=name)
        for number, (field_name, label, kind) in enumerate(fields, 1):
            typed = {"type": field.TYPE_MESSAGE, "type_name": kind} if isinstance(kind, str) else {"type": kind}
            message.field.add(name=field_name, number=number, label=label, **typed)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))


def _as_described(records: Iterator[Record], path: Path) -> Iterator[Record]:
    schema = text_files.read_json(path)
    try:
        sizes = {name: int(np.prod(column.get("shape", [-1]))) for name, column in schema["columns"].items()}
        most = int(schema.get("numRows", 0))
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError) as error:
        raise UserError(
            f'{path} is not a schema: it needs "columns", each with a "shape". Mend or remove it.'
        ) from error
    for where, features in islice(records, min(most, sys.maxsize) if most > 0 else None):
        for name, size in sizes.items():
            if name not in features or (size > 0 and np.size(features[name]) != size):
                raise UserError(f"{where}: '{name}' is absent or not of the shape that {path} gives. Mend the schema.")
        yield where, features
    if next(records, None):
        say(f"Only the first {most:,} records are read, as numRows in {path} asks.", once=True)


def _read_mindrecord(files: Sequence[Path]) -> Iterator[Record]:
    from mindspore.mindrecord import FileReader

    for path in files:
        if not Path(f"{path}.db").is_file():
            raise UserError(f"{path} has no index, {path.name}.db, beside it. Keep a MindRecord's files together.")
        number = 1
        try:
            reader = FileReader([str(path)], num_consumer=1)  # in a list, a shard is read without its siblings
            try:
                for record in reader.get_next():
                    yield f"{path}, record {number}", record
                    number += 1
                complete = number > reader.len()
            finally:
                reader.close()
        except (RuntimeError, ValueError, OSError) as error:
            raise _damaged(f"{path}, record {number}", "MindSpore cannot read it") from error
        if not complete:
            raise _damaged(f"{path}, record {number}", "the file ends before its index does")


def _damaged(where: str, cause: str) -> UserError:
    return UserError(f"{where} is damaged: {cause}. Copy or write the file again.")
