"""Random changes to a training image. Each is a function of the generator that it is given."""

import math
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

_WIDEST, _TRIES = 4 / 3, 10


def random_box(width: int, height: int, min_area: float, rng: np.random.Generator) -> tuple[int, int, int, int]:
    """Left, top, right and bottom of a part with `min_area` to all of the area, and sides from 3:4 to 4:3."""
    across = down = min(width, height)
    for _ in range(_TRIES):
        area, ratio = width * height * rng.uniform(min_area, 1), _WIDEST ** rng.uniform(-1, 1)
        sides = max(round(math.sqrt(area * ratio)), 1), max(round(math.sqrt(area / ratio)), 1)
        if sides[0] <= width and sides[1] <= height:
            across, down = sides
            break
    left, top = int(rng.integers(width - across + 1)), int(rng.integers(height - down + 1))
    return left, top, left + across, top + down


def _affine(image: Image.Image, *matrix: float) -> Image.Image:
    return image.transform(image.size, Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR)


# The wide search space of TrivialAugment (Müller and Hutter, 2021). A strength runs from -1 to 1. A shift of 32
# pixels in 224 is kept as that share.
_CHANGES: tuple[Callable[[Image.Image, float], Image.Image], ...] = (
    lambda image, strength: image,
    lambda image, strength: _affine(image, 1, 0.99 * strength, 0, 0, 1, 0),
    lambda image, strength: _affine(image, 1, 0, 0, 0.99 * strength, 1, 0),
    lambda image, strength: _affine(image, 1, 0, round(strength * image.width / 7), 0, 1, 0),
    lambda image, strength: _affine(image, 1, 0, 0, 0, 1, round(strength * image.height / 7)),
    lambda image, strength: image.rotate(135 * strength, Image.Resampling.BILINEAR),
    lambda image, strength: ImageEnhance.Brightness(image).enhance(1 + 0.99 * strength),
    lambda image, strength: ImageEnhance.Color(image).enhance(1 + 0.99 * strength),
    lambda image, strength: ImageEnhance.Contrast(image).enhance(1 + 0.99 * strength),
    lambda image, strength: ImageEnhance.Sharpness(image).enhance(1 + 0.99 * strength),
    lambda image, strength: ImageOps.posterize(image, 8 - round(6 * abs(strength))),
    lambda image, strength: ImageOps.solarize(image, round(255 * (1 - abs(strength)))),
    lambda image, strength: ImageOps.autocontrast(image),
    lambda image, strength: ImageOps.equalize(image),
)


def trivial_augment(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """One of fourteen changes, at a random strength."""
    return _CHANGES[rng.integers(len(_CHANGES))](image, rng.uniform(-1, 1))
