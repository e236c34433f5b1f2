"""TFRecord and MindRecord files as dicts, in the order in which they were written."""

import re
import struct
import sys
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain, count, islice
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np

from zoo_core import UserError, say, text_files

SUFFIXES = (r"\.tf_?records?(-\d+-of-\d+)?", r"\.mindrecord\d*", r"\.data")
Record = tuple[str, dict[str, Any]]
"""Where it stands, and its features."""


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
    with text_files.open_bytes(path) as file:
        head = file.read(12)
    return bool(re.search(r"\.tf_?record", path.name.lower())) or (len(head) == 12 and head[8:] == _checksum(head[:8]))


def _checksum(raw: bytes) -> bytes:
    crc = google_crc32c.value(raw)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def _read_tfrecord(path: Path) -> Iterator[Record]:
    """MindSpore's own reader neither checks the checksums nor says where a fault is."""
    from google.protobuf.message import DecodeError

    with text_files.open_bytes(path) as file:
        for number in count(1):
            where = f"{path}, record {number} (byte {file.tell()})"
            if not (head := file.read(12)):
                return
            if head[8:] != _checksum(head[:8]):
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
