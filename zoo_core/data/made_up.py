"""Inputs that are nobody's data, for trying a model out."""

import io
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image

from zoo_core.base.rng import generator

COUNT, UNNAMED_COLUMNS = 8, 16
_PICTURES = 4  # each costs far more than a text
_COMMON = 5  # rows; a rarer value may be somebody's name
_TEXTS = (
    "A fine film, with a good cast.",
    "it was dull and far too long",
    "Ada Lovelace was born in London in 1815.",
    "Why has my card NOT arrived yet?",
    "Two dogs run through the snow.",
    "Der Zug nach Köln fährt um 9 Uhr.",
    "今天北京的天气很好。",
    "这家公司的股票上涨了3%",
)


def texts() -> list[str]:
    return list(_TEXTS)


def pairs() -> list[list[str]]:
    return [[_TEXTS[number - 1], text] for number, text in enumerate(_TEXTS)]


def choices() -> list[dict[str, Any]]:
    return [{"question": text, "choices": [_TEXTS[n - 1], _TEXTS[n - 2]]} for n, text in enumerate(_TEXTS)]


def pictures() -> list[bytes]:
    """PNG files with smooth patches of colour."""
    files = []
    for number in range(_PICTURES):
        patches = generator("picture", number).integers(256, size=(3 + number, 4, 3), dtype=np.uint8)
        Image.fromarray(patches).resize((48, 40), Image.Resampling.BICUBIC).save(file := io.BytesIO(), "PNG")
        files.append(file.getvalue())
    return files


BY_KIND: Mapping[str, Callable[[], Sequence[Any]]] = {"pair": pairs, "choices": choices, "image": pictures}


def rows(names: Sequence[str], columns: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
    """Each value is like those of its column in `columns`, if that has it."""
    spellings = {spelled.strip().lower(): spelled for spelled in columns}
    known = {name: columns[spellings[name.lower()]] for name in names if name.lower() in spellings}
    values = {name: _values_like(known.get(name, ()), generator("column", name)) for name in names}
    return [{name: values[name][row] for name in names} for row in range(COUNT)]


def _values_like(cells: Sequence[Any], rng: np.random.Generator) -> list[Any]:
    """The values that fill most of a column, or else numbers with its mean and its deviation."""
    plain = [cell for cell in cells if isinstance(cell, str | int | float) and cell == cell and cell != ""]
    common = [cell for cell, count in Counter(plain).items() if count >= _COMMON for _ in range(count)]
    if 2 * len(common) > len(plain):
        return [common[place] for place in rng.integers(len(common), size=COUNT)]
    try:
        numbers = np.array(plain, float)
    except ValueError:
        numbers = np.empty(0)
    numbers = numbers[np.isfinite(numbers)]
    mean, deviation = (numbers.mean(), numbers.std()) if len(numbers) >= _COMMON else (0, 1)
    return rng.normal(mean, deviation, COUNT).tolist()
