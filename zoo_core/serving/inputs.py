"""The inputs of a request: held to the limits, and to the kind that the model takes."""

import base64
import io
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from typing import Any

from PIL import Image

from zoo_core.serving.confinement import ADVICE, names_a_place
from zoo_core.serving.limits import Limits, Refusal
from zoo_core.serving.models import ServedModel

# Pillow reads more, but some of those are programs, such as EPS, which may open files of their own.
_IMAGE_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "AVIF", "HEIF")
_DATA_URL = re.compile(r"data:[^,]{0,100};base64,")
_DEEPEST = 8
_WANTED = {
    "text": "a text, or a pair of texts",
    "pair": "a pair of texts",
    "choices": 'an object with a "question", its "choices" and perhaps a "context"',
    "row": "an object with a value for each column",
    "numbers": "a list of numbers",
}
_SEND_AN_IMAGE = "Send the bytes of a JPEG, PNG or other image file, in JSON as base64. A path or a URL is never read."


def checked(inputs: list[Any], model: ServedModel, limits: Limits) -> list[Any]:
    """What `predict` may be given. An image comes out as bytes, and never as a string."""
    if len(inputs) > limits.rows:
        raise Refusal(413, f"The request has {len(inputs):,} inputs, and the limit is {limits.rows:,}. Split it.")
    found = [(f"input {number}", given) for number, given in enumerate(inputs, 1)]
    if model.kind != "image":
        return [_value(given, where, model, limits) for where, given in found]
    images = [(where, _file(given, where)) for where, given in found]
    if (total := sum(_pixels(file, where, limits) for where, file in images)) > limits.pixels_in_all:
        raise Refusal(413, f"The images have {total:,} pixels, and the limit is {limits.pixels_in_all:,}. Send fewer.")
    return [file for _, file in images]


def _value(given: Any, where: str, model: ServedModel, limits: Limits) -> Any:
    kind = model.kind
    if kind is None and (isinstance(given, bytes) or _is_wrapped(given) or _is_data_url(given)):
        file = _file(given, where)
        if _size(file):
            _pixels(file, where, limits)
        return file
    if kind is not None and not _is_of_kind(given, kind):
        raise Refusal(422, f"{where} must be {_WANTED[kind]}.")
    for count, leaf in enumerate([given] if isinstance(given, str) else _leaves(given, where, _DEEPEST), 1):
        if count > limits.text and kind != "numbers":
            raise Refusal(413, f"{where} has more than {limits.text:,} values. Shorten it.")
        if isinstance(leaf, bytes):
            raise Refusal(422, f"{where} holds a file where a text or a number belongs.")
        if isinstance(leaf, str) and len(leaf) > limits.text:
            raise Refusal(413, f"{where} has {len(leaf):,} characters, and the limit is {limits.text:,}. Shorten it.")
        if isinstance(leaf, str) and model.guarded and names_a_place(leaf):
            raise Refusal(422, f"{where} looks like a path or a URL, which this server never reads. {ADVICE}")
    return given


def _is_of_kind(given: Any, kind: str) -> bool:
    """Any kind may come as one line, as on the command line, or as an object by column, as in a data file."""
    if isinstance(given, list) and kind in ("text", "pair"):
        return all(isinstance(part, str) for part in given)
    return isinstance(given, str | list | dict)


def _leaves(value: Any, where: str, depth: int) -> Iterator[Any]:
    if not isinstance(value, list | dict):
        yield value
    elif not depth:
        raise Refusal(422, f"{where} is nested too deeply.")
    else:
        for inner in (*value, *value.values()) if isinstance(value, dict) else value:
            yield from _leaves(inner, where, depth - 1)


def _is_wrapped(given: Any) -> bool:
    return isinstance(given, dict) and given.keys() == {"b64"}


def _is_data_url(given: Any) -> bool:
    return isinstance(given, str) and bool(_DATA_URL.match(given))


def _file(given: Any, where: str) -> bytes:
    given = given["b64"] if _is_wrapped(given) else given
    if isinstance(given, bytes):
        return given
    if isinstance(given, str):
        with suppress(ValueError):
            encoded = given.partition(",")[2] if _is_data_url(given) else given
            return base64.b64decode("".join(encoded.split()), validate=True)
    raise Refusal(422, f"{where} is not base64. {_SEND_AN_IMAGE}")


def _pixels(file: bytes, where: str, limits: Limits) -> int:
    if not (size := _size(file)):
        raise Refusal(422, f"{where} is not an image. {_SEND_AN_IMAGE}")
    if size > limits.pixels:
        raise Refusal(413, f"{where} has more than {limits.pixels:,} pixels, which is the limit. Shrink it.")
    return size


def _size(file: bytes) -> int:
    """The pixels of an image, from its header alone. Anything else has none."""
    if file[4:8] == b"ftyp":
        with suppress(ImportError):
            import_module("pillow_heif").register_heif_opener()
    Image.init()
    formats = [name for name in _IMAGE_FORMATS if name in Image.OPEN]
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(io.BytesIO(file), formats=formats) as image:
            return image.width * image.height
    except Image.DecompressionBombError:
        return 2**62
    except Exception:  # each of Pillow's readers fails in its own way
        return 0
