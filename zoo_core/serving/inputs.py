"""The inputs of a request: held to the limits, and to the kind that the model takes."""

import base64
import io
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from itertools import chain
from typing import Any

from PIL import Image

from zoo_core.serving.confinement import ADVICE, names_a_place
from zoo_core.serving.limits import Limits, Refusal
from zoo_core.serving.models import ServedModel

# Pillow reads more, but some of those are programs, such as EPS, which may open files of their own.
_IMAGE_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "AVIF", "HEIF")
_DATA_URL = re.compile(r"data:[^,]{0,100};base64,")
_DEEPEST = 8
_BASE64_AT_ONCE = 2**20
# An input's size is in characters, or in what takes about as long as one.
_LEAST_SIZE, _PIXELS_IN_A_CHARACTER = 16, 1000
LARGE_INPUT = 1000
"""The size from which an input is worth another thread: that of an image of a million pixels."""
_WANTED = {
    "text": "a text, or a pair of texts",
    "pair": "a pair of texts",
    "choices": 'an object with a "question", its "choices" and perhaps a "context"',
    "row": "an object with a value for each column",
    "numbers": "a list of numbers",
}
_SEND_AN_IMAGE = "Send the bytes of a JPEG, PNG or other image file, in JSON as base64. A path or a URL is never read."
_HEIF_BRANDS = (b"ftyphei", b"ftyphev", b"ftypmif")


def checked(inputs: list[Any], model: ServedModel, limits: Limits) -> tuple[list[Any], list[int]]:
    """Returns what `predict` may be given, and the size of each. An image comes out as bytes, and never as a string."""
    values, sizes, all_pixels = [], [], 0
    for number, given in enumerate(inputs, 1):
        where = f"input {number}"
        if model.kind == "image" or (model.kind is None and _is_file(given)):
            given = _file(given, where)
            pixels = _pixels(given, where, limits, required=model.kind == "image")
            size = pixels // _PIXELS_IN_A_CHARACTER if pixels else len(given)
            all_pixels += pixels
        else:
            size = _checked_size(given, where, model, limits)
        values.append(given)
        sizes.append(_LEAST_SIZE + size)
    if all_pixels > limits.pixels_in_all:
        most = limits.pixels_in_all
        raise Refusal(413, f"The images have {all_pixels:,} pixels, and the limit is {most:,}. Send fewer.")
    return values, sizes


def _checked_size(given: Any, where: str, model: ServedModel, limits: Limits) -> int:
    kind, count, characters = model.kind, 0, 0
    if kind is not None and not _is_of_kind(given, kind):
        raise Refusal(422, f"{where} must be {_WANTED[kind]}.")
    for count, leaf in enumerate([given] if isinstance(given, str) else _leaves(given, where, _DEEPEST), 1):
        if count > limits.text and kind != "numbers":
            raise Refusal(413, f"{where} has more than {limits.text:,} values. Shorten it.")
        if isinstance(leaf, bytes):
            raise Refusal(422, f"{where} holds a file where a text or a number belongs.")
        if not isinstance(leaf, str):
            continue
        if len(leaf) > limits.text:
            raise Refusal(413, f"{where} has {len(leaf):,} characters, and the limit is {limits.text:,}. Shorten it.")
        if model.guarded and names_a_place(leaf):
            raise Refusal(422, f"{where} looks like a path or a URL, which this server never reads. {ADVICE}")
        characters += len(leaf)
    if characters > limits.text_in_all and kind in ("text", "pair", "choices"):
        raise Refusal(413, f"{where} has more than {limits.text_in_all:,} characters in all its texts. Shorten it.")
    return count + characters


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
        for inner in chain(value, value.values()) if isinstance(value, dict) else value:
            yield from _leaves(inner, where, depth - 1)


def _is_file(given: Any) -> bool:
    return isinstance(given, bytes) or _is_wrapped(given) or (isinstance(given, str) and bool(_DATA_URL.match(given)))


def _is_wrapped(given: Any) -> bool:
    return isinstance(given, dict) and given.keys() == {"b64"}


def _file(given: Any, where: str) -> bytes:
    given = given["b64"] if _is_wrapped(given) else given
    if isinstance(given, bytes):
        return given
    if isinstance(given, str):
        with suppress(ValueError):
            return _from_base64(given.partition(",")[2] if _DATA_URL.match(given) else given)
    raise Refusal(422, f"{where} is not base64. {_SEND_AN_IMAGE}")


def _from_base64(text: str) -> bytes:
    starts = range(0, len(text), _BASE64_AT_ONCE)
    bare = b"".join(text[n : n + _BASE64_AT_ONCE].encode().translate(None, b" \t\r\n") for n in starts)
    return b"".join(base64.b64decode(bare[n : n + _BASE64_AT_ONCE], validate=True) for n in starts)


def _pixels(file: bytes, where: str, limits: Limits, *, required: bool) -> int:
    if not (size := _size(file)) and required:
        if file[4:11] in _HEIF_BRANDS and "HEIF" not in Image.OPEN:
            raise Refusal(422, f"{where} is a HEIC photo. Send it as a JPEG, or install pillow-heif on the server.")
        raise Refusal(422, f"{where} is not an image. {_SEND_AN_IMAGE}")
    if size > limits.pixels:
        raise Refusal(413, f"{where} has more than {limits.pixels:,} pixels, which is the limit. Shrink it.")
    return size


def _size(file: bytes) -> int:
    """Returns the pixels of an image, from its header alone. Anything else has none."""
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
