"""Decoding, cropping and resizing."""

import warnings
from importlib import import_module
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from zoo_core import UserError

_LONGEST = 2  # a stored image is at most this many times as long as it is wide


class BadImage(UserError):
    pass


def decode(path: Path, shorter: int) -> Image.Image:
    """As RGB, upright, and as a viewer shows it. A large JPEG is decoded only as finely as `shorter` pixels need."""
    if path.suffix.lower() in (".heic", ".heif"):
        _learn_heif(path)
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path) as opened:
            opened.draft(None, (2 * shorter, 2 * shorter))
            opened.load()
            return as_rgb(ImageOps.exif_transpose(opened))
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        cause = (
            "it is empty, or not in a format that Pillow reads" if isinstance(error, UnidentifiedImageError) else error
        )
        raise BadImage(
            f"Cannot read the image {path}: {cause}. Replace or remove it, or add --set data.skip_bad=true."
        ) from error


def _learn_heif(path: Path) -> None:
    """The error is no BadImage: skipping would drop every photo that an iPhone took."""
    try:
        import_module("pillow_heif").register_heif_opener()
    except ImportError:
        raise UserError(f"{path} is a HEIF photo. To read those, run: pip install pillow-heif") from None


def as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # Pillow would clip 16 bits to 8 rather than scale them
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def shrunk(image: Image.Image, shorter: int) -> np.ndarray:
    """(height, width, 3), with the shorter side at most `shorter`. Nothing is enlarged."""
    if min(image.size) > shorter:
        width, height = (side * shorter // min(image.size) for side in image.size)
        image = image.resize((width, height), Image.Resampling.BILINEAR)
    pixels = np.asarray(image)
    return _centre(pixels, *(min(side, _LONGEST * min(image.size)) for side in pixels.shape[:2]))


def centre_square(pixels: np.ndarray, share: float) -> np.ndarray:
    side = _side(pixels, share)
    return _centre(pixels, side, side)


def random_square(
    pixels: np.ndarray, share: float, padding: float, flip: bool, dice: np.random.Generator
) -> np.ndarray:
    side, margin = _side(pixels, share), round(min(pixels.shape[:2]) * padding)
    padded = np.pad(pixels, ((margin, margin), (margin, margin), (0, 0)))
    top, left = (dice.integers(length - side + 1) for length in padded.shape[:2])
    square = padded[top : top + side, left : left + side]
    return square[:, ::-1] if flip and dice.random() < 0.5 else square


def resized(square: np.ndarray, size: int) -> np.ndarray:
    if len(square) == size:
        return square
    return np.asarray(Image.fromarray(square).resize((size, size), Image.Resampling.BILINEAR))


def _side(pixels: np.ndarray, share: float) -> int:
    return max(round(min(pixels.shape[:2]) * share), 1)


def _centre(pixels: np.ndarray, height: int, width: int) -> np.ndarray:
    top, left = round((pixels.shape[0] - height) / 2), round((pixels.shape[1] - width) / 2)
    return pixels[top : top + height, left : left + width]
