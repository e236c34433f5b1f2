"""mixup and CutMix: training on blends of two images, against both labels."""

import math

import numpy as np


def mixed(images: np.ndarray, mixup: float, cutmix: float, rng: np.random.Generator) -> tuple[np.ndarray, float]:
    """Each image mixed with the one before it, and the share of it that is left. Given both ways, a coin picks one."""
    others = np.roll(images, 1, axis=0)
    if not cutmix or (mixup and rng.random() < 0.5):
        share = rng.beta(mixup, mixup)
        return images * np.float32(share) + others * np.float32(1 - share), share
    size = images.shape[-1]
    side = round(size * math.sqrt(1 - rng.beta(cutmix, cutmix)))
    down, across = (slice(max(start, 0), start + side) for start in (rng.integers(size, size=2) - side // 2).tolist())
    images = images.copy()
    images[:, :, down, across] = others[:, :, down, across]
    return images, 1 - images[0, 0, down, across].size / size**2
