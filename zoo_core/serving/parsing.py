"""A body as JSON or as a form. Its size is checked before anything is built from it."""

import json
import re
from collections.abc import Callable
from json.decoder import JSONArray, scanstring  # type: ignore[attr-defined]
from json.scanner import py_make_scanner  # type: ignore[attr-defined]
from typing import Any, TypeVar

import orjson
from pydantic import BaseModel, ValidationError
from python_multipart import create_form_parser
from python_multipart.multipart import Field, File

from zoo_core.serving.limits import LIST_WEIGHT, MEGABYTE, Limits, Refusal
from zoo_core.serving.messages import to_json

Body = TypeVar("Body", bound=BaseModel)

_BYTES_AT_ONCE = 2**18
_VALUES_AT_ONCE = 2**17  # orjson holds the GIL for some 20 ms over these
_MOST_FIELDS = 256
_SCALARS = re.compile(r'(?:\s{0,99}+(?:[-+.\w]{1,99}+|"[^"\\]{0,99}+"),){1,4096}+', re.ASCII)


def parsed(content: bytes, schema: type[Body], limits: Limits) -> Body:
    limits.check_values(values := count_values(content))
    try:
        fields = from_json(content, values)
    except ValueError as error:
        raise Refusal(400, f"The body is not JSON: {error}.") from None
    if isinstance(fields, dict) and len(fields) > _MOST_FIELDS:  # pydantic would make an error of each
        raise _unexpected(schema, f"It has {len(fields):,} fields.")
    try:
        return schema.model_validate(fields)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        if not first["loc"]:
            raise _unexpected(schema, "It is not an object.") from None
        problem = f"{'.'.join(map(str, first['loc']))}: {first['msg']}."
        code = "missing_required_parameter" if first["type"] == "missing" else "invalid_value"
        raise _unexpected(schema, problem, param=str(first["loc"][0]), code=code) from None


def _unexpected(schema: type[BaseModel], problem: str, *, param: str | None = None, code: str | None = None) -> Refusal:
    example = to_json(schema.model_json_schema()["examples"][0]).decode()
    return Refusal(422, f"The body is not as expected. {problem} Send, for example: {example}", param=param, code=code)


def count_values(content: bytes) -> int:
    """Counts the values and keys that parsing would build, from the punctuation outside strings."""
    count, in_string, backslash = 1, False, b""
    for start in range(0, len(content), _BYTES_AT_ONCE):
        piece = (backslash + content[start : start + _BYTES_AT_ONCE]).replace(b"\\\\", b"").replace(b'\\"', b"")
        backslash = b"\\" if piece.endswith(b"\\") else b""
        parts = piece.split(b'"')
        outside = b"".join(parts[in_string::2])
        in_string ^= len(parts) % 2 == 0
        count += outside.count(b",") + outside.count(b":") + LIST_WEIGHT * (outside.count(b"[") + outside.count(b"{"))
    return count


def from_json(content: bytes, values: int) -> Any:
    """`values` comes from `count_values`. It raises ValueError for anything but strict JSON."""
    if values <= _VALUES_AT_ONCE and len(content) <= 4 * MEGABYTE:
        return orjson.loads(content)
    # The standard library's parser in Python finds the structure, so other threads get their turns.
    decoder: Any = json.JSONDecoder(parse_float=orjson.loads, parse_int=orjson.loads, parse_constant=orjson.loads)
    decoder.parse_array, decoder.parse_string = _array, _string
    decoder.scan_once = py_make_scanner(decoder)
    try:
        return decoder.decode(content.decode())
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _array(place: tuple[str, int], scan: Callable[..., Any]) -> tuple[list[Any], int]:
    """Short numbers and strings go to orjson by the thousand, for speed."""
    (text, start), items = place, []
    while scalars := _SCALARS.match(text, start):
        items += orjson.loads(f"[{scalars[0][:-1]}]")
        start = scalars.end()
    rest, end = JSONArray((text, start), scan)
    if items and not rest:
        raise ValueError("a list ends with a comma")
    items += rest
    return items, end


def _string(text: str, start: int, strict: bool) -> tuple[str, int]:
    string, end = scanstring(text, start, strict)
    string.encode()  # refuses half of a surrogate pair, as orjson does
    return string, end


def form_parts(content: bytes, content_type: str, limits: Limits) -> list[str | bytes]:
    """Returns each file as its bytes and each other field as a text, whatever their names."""
    parts: list[str | bytes] = []

    def add(part: str | bytes) -> None:
        parts.append(part)
        if len(parts) > limits.rows:
            raise Refusal(413, f"The form has more than {limits.rows:,} parts, which is the limit. Split it.")

    def on_field(field: Field) -> None:
        add((field.value or b"").decode(errors="replace"))

    def on_file(file: File) -> None:
        file.file_object.seek(0)
        add(file.file_object.read())

    headers, in_memory = {"Content-Type": content_type.encode("latin-1")}, {"MAX_MEMORY_FILE_SIZE": len(content)}
    try:
        parser = create_form_parser(headers, on_field, on_file, config=in_memory)
        for start in range(0, len(content), _BYTES_AT_ONCE):
            parser.write(content[start : start + _BYTES_AT_ONCE])
        parser.finalize()
    except ValueError as error:
        raise Refusal(400, f"The body is not a valid form: {error}.") from None
    return parts
