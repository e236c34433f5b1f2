"""Which value is white in images of floats or more than 8 bits. Their type does not tell: 10 bits are saved as 16."""

import io
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from zoo_core import UserError, say

EACH_ITS_OWN = (0,)
"""In place of a run's whites: every image goes up to 1, 255 or 65535, whichever fits it."""
_WHITES, _ENOUGH = (255, 1023, 4095, 16383), 8


def is_deep(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def white_of(source: Any) -> int:
    """The least of the usual ranges that holds an array, a Pillow image or a file. It is 0 for one of 8 bits."""
    if isinstance(source, Path | bytes | bytearray):
        file = source if isinstance(source, Path) else io.BytesIO(source)
        with (
            suppress(OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError),
            Image.open(file) as image,
        ):
            return white_of(image)  # a fault is reported when the image is decoded
    if isinstance(source, Image.Image) and is_deep(source):
        source = np.asarray(source)
    if not isinstance(source, np.ndarray) or source.dtype == np.uint8 or source.dtype.kind not in "biuf":
        return 0
    peak = float(np.nanmax(source, initial=0))
    if source.dtype.kind in "fb" and peak <= 1.01:
        return 1
    return next((white for white in _WHITES if peak <= white + 0.5), 65535)


def settled(fitting: int, count: int, trained: Sequence[int], where: object) -> int:
    """The white of `count` images that fit into `fitting`, for a run whose images fitted into those of `trained`.

    A few images may just be dark, so they say less about their camera than many do.
    """
    if trained and trained != EACH_ITS_OWN:
        white = max(trained)
        if min(trained) <= fitting <= white or (count < _ENOUGH and fitting < white < 16 * fitting):
            return white
        if max(fitting, white) > 255:
            raise UserError(
                f"{where}: the pixels fit the range up to {fitting}, and the run was trained on one up to {white}. Say "
                f"which value is white here, with --set data.white={fitting} or --set data.white={white}."
            )
    elif trained:
        fitting = fitting if fitting <= 255 else 65535
    elif fitting in _WHITES[1:] and count < _ENOUGH:
        raise UserError(
            f"{where} has no value above {fitting}, so it is dark or has {fitting.bit_length()} bits. "
            f"Say which value is white, with --set data.white={fitting} or --set data.white=65535."
        )
    if fitting != 65535:
        say(f"Some images have floats or 16 bits, and {fitting} is read as white. data.white names another.", once=True)
    return fitting
