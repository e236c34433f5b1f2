"""Decoding, cropping and resizing."""

import io
import warnings
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from zoo_core import UserError
from zoo_datasets.images.depth import is_deep

_LONGEST = 2  # a stored image is at most about this many times as long as it is wide
_PIXELS_AT_ONCE = 2**18
White = Callable[[np.ndarray], float]
"""Gives the value of white for pixels of floats or more than 8 bits."""


class BadImage(UserError):
    """A file is no readable image. `data.skip_bad` leaves such files out."""


def decode(file: Path | bytes | bytearray, shorter: int | None, where: str, white: White) -> Image.Image:
    """Decodes to upright RGB, as a viewer would. A large JPEG is decoded only as finely as any `shorter` side needs."""
    if isinstance(file, Path) and file.suffix.lower() in (".heic", ".heif"):
        _learn_heif(file)
    source = file if isinstance(file, Path) else io.BytesIO(file)
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(source) as opened:
            if shorter:
                opened.draft(None, (2 * shorter, 2 * shorter))
            opened.load()
            return as_rgb(ImageOps.exif_transpose(opened), white)
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        cause = "it is empty, or in no format that Pillow reads" if isinstance(error, UnidentifiedImageError) else error
        if not isinstance(file, Path):
            raise UserError(f"Cannot read {where} as an image: {cause}. Give the whole of its file.") from error
        raise BadImage(
            f"Cannot read the image {file}: {cause}. Replace or remove it, or add --set data.skip_bad=true."
        ) from error


def _learn_heif(path: Path) -> None:
    """The error is no BadImage: skipping would drop every photo that an iPhone took."""
    try:
        import_module("pillow_heif").register_heif_opener()
    except ImportError:
        raise UserError(f"{path} is a HEIF photo. To read those, run: pip install pillow-heif") from None


def _in_bytes(values: np.ndarray, white: float) -> np.ndarray:
    if white == 65535:
        return (np.nan_to_num(values).clip(0, 65535).astype(np.uint16) >> 8).astype(np.uint8)
    return (np.nan_to_num(values) * (255 / white)).round().clip(0, 255).astype(np.uint8)


def of_array(values: np.ndarray, where: str, white: White) -> Image.Image:
    """The image in an array of (height, width), or with 1, 3 or 4 channels last or first."""
    if values.ndim == 3 and values.shape[2] not in (1, 3, 4):
        values = values.transpose(1, 2, 0)
    if values.ndim == 3 and values.shape[2] == 1:
        values = values[..., 0]
    has_shape = values.size and values.ndim >= 2 and values.shape[2:] in ((), (3,), (4,))
    if not has_shape or values.dtype.kind not in "biuf":
        raise UserError(
            f"{where} has the shape {values.shape}. Give an image as (height, width) or (height, width, 3)."
        )
    if values.min() < -0.01:
        raise UserError(
            f"{where} has values below 0. Give the pixels before they are normalised: zoo does that itself."
        )
    return as_rgb(Image.fromarray(values if values.dtype == np.uint8 else _in_bytes(values, white(values))), white)


def as_rgb(image: Image.Image, white: White) -> Image.Image:
    if is_deep(image):  # which Pillow would clip to 8 bits rather than scale
        values = np.asarray(image)
        image = Image.fromarray(_in_bytes(values, white(values)))
    return _on_white(image) if image.has_transparency_data else image.convert("RGB")


def _on_white(image: Image.Image) -> Image.Image:
    """Lays an image over white. It goes by strips, since Pillow holds the GIL meanwhile, which stalls a server."""
    flat, rows = Image.new("RGB", image.size), max(_PIXELS_AT_ONCE // image.width, 1)
    for top in range(0, image.height, rows):
        strip = image.crop((0, top, image.width, min(top + rows, image.height))).convert("RGBA")
        flat.paste(Image.alpha_composite(Image.new("RGBA", strip.size, "white"), strip), (0, top))
    return flat


def scaled(image: Image.Image, shorter: int, resampling: Image.Resampling) -> Image.Image:
    width, height = (side * shorter // min(image.size) for side in image.size)
    return image.resize((width, height), resampling)


def shrunk(image: Image.Image, shorter: int, resampling: Image.Resampling) -> np.ndarray:
    """The pixels as (height, width, 3), with the shorter side at most `shorter`. Nothing is enlarged."""
    if min(image.size) > shorter:
        image = scaled(image, shorter, resampling)
    pixels = np.asarray(image)
    # An even margin on each side leaves the centre where it is, however that is rounded.
    top, left = (max(side - _LONGEST * min(image.size), 0) // 4 * 2 for side in pixels.shape[:2])
    return pixels[top : image.height - top, left : image.width - left]


def stretched(image: Image.Image, side: int, resampling: Image.Resampling) -> np.ndarray:
    """The pixels as a square of this side, unless they fit into one as they are."""
    return np.asarray(image.resize((side, side), resampling) if max(image.size) > side else image)


def centre_square(pixels: np.ndarray, share: float, *, rounds_down: bool = False) -> np.ndarray:
    side = _side(pixels, share)
    top, left = ((length - side) // 2 if rounds_down else round((length - side) / 2) for length in pixels.shape[:2])
    return pixels[top : top + side, left : left + side]


def random_square(pixels: np.ndarray, share: float, padding: float, flip: bool, rng: np.random.Generator) -> np.ndarray:
    side, margin = _side(pixels, share), round(min(pixels.shape[:2]) * padding)
    padded = np.pad(pixels, ((margin, margin), (margin, margin), (0, 0)))
    top, left = (rng.integers(length - side + 1) for length in padded.shape[:2])
    square = padded[top : top + side, left : left + side]
    return square[:, ::-1] if flip and rng.random() < 0.5 else square


def resized(pixels: np.ndarray, size: int, resampling: Image.Resampling) -> np.ndarray:
    if pixels.shape[:2] == (size, size):
        return pixels
    return np.asarray(Image.fromarray(pixels).resize((size, size), resampling))


def _side(pixels: np.ndarray, share: float) -> int:
    return max(round(min(pixels.shape[:2]) * share), 1)
