"""How an image becomes a network's input, as an export's description states it."""

from typing import Any

from zoo_core import export_steps


def steps_of(data: Any) -> list[dict[str, Any]]:
    """Restates `to_store` and `to_input` of some `Images` in words."""
    side, filter = data.stored_side, data.interpolation
    scaling = (
        "If the shorter side is {} than `shorter_side`, multiply both sides by `shorter_side` over it, round them "
        "down, and resize with Pillow's antialiased `filter`, on 8-bit pixels."
    )
    shrink, enlarge = (
        export_steps.step("scale", scaling.format(when), shorter_side=side, only_if=when, filter=filter)
        for when in ("larger", "smaller")
    )
    scalings = [shrink, enlarge] if data.enlarges_first else [shrink]
    if data.resizing == "stretch":
        scalings = [_resize_step(side, filter)]
    centred = (
        "The left and top margins are half of what is cut off, rounded down if `round_down`. Other rounding takes a "
        "half to the even number."
    )
    return [
        export_steps.step(
            "decode_image",
            "Decode to 8-bit RGB, turned upright as its EXIF says, with any transparency laid over `background`. In "
            "an image of floats or 16 bits, `white` is the value of white. If it is 0, take 1 for floats up to 1.01, "
            "255 for values up to 255.5, and otherwise 65535. For 65535, clip to it and keep the high 8 bits. For any "
            "other, multiply by 255 over it, round, and clip to 8 bits. NaN is black. Unless `jpeg_draft` is null, "
            "decode a JPEG at 1/8, 1/4 or 1/2 of its size, the smallest that leaves both sides at least that long, as "
            "Pillow's `draft` does.",
            white=data.white or max(data.whites, default=0),
            background=[255, 255, 255],
            jpeg_draft=2 * side if data.draft else None,
        ),
        *scalings,
        export_steps.step(
            "centre_square",
            f"Cut out a square whose side is `share` times the shorter side, rounded, and at least 1. {centred}",
            share=data.crop,
            round_down=data.resizing != "torchvision",
        ),
        _resize_step(data.size, filter),
        export_steps.step(
            "normalize",
            "Divide by 255, subtract `mean`, divide by `std`, and put the channels first.",
            mean=list(data.mean),
            std=list(data.std),
        ),
    ]


def _resize_step(side: int, filter: str) -> dict[str, Any]:
    return export_steps.step("resize", "Resize to `size` with Pillow's `filter`.", size=[side] * 2, filter=filter)
