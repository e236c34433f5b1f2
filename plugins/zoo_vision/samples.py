"""The data of the demos: generated pictures of coloured shapes."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from zoo_core import generator

_SIDE = 32
_COLOURS = {"red-disc": (210, 50, 50), "green-square": (50, 190, 70), "blue-cross": (60, 80, 220)}


def write_shapes(folder: Path) -> None:
    for split, count in (("train", 160), ("val", 20)):
        for name, colour in _COLOURS.items():
            (folder / split / name).mkdir(parents=True)
            for number in range(count):
                _shape(name, colour, generator(split, name, number)).save(folder / split / name / f"{number}.png")


def _shape(name: str, colour: tuple[int, int, int], rng: np.random.Generator) -> Image.Image:
    image = Image.fromarray(rng.integers(70, 170, (_SIDE, _SIDE, 3), np.uint8))
    side = int(rng.integers(14, 24))
    left, top = rng.integers(_SIDE - side, size=2).tolist()
    right, bottom, fill = left + side, top + side, tuple((colour + rng.integers(-35, 35, 3)).tolist())
    draw = ImageDraw.Draw(image)
    if name.endswith("cross"):
        draw.line((left, top, right, bottom), fill, 5)
        draw.line((left, bottom, right, top), fill, 5)
    else:
        (draw.ellipse if name.endswith("disc") else draw.rectangle)((left, top, right, bottom), fill)
    return image
