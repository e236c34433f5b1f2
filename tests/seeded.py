"""Weights and inputs that both the tests and the scripts that make reference values can draw, so none is stored."""

import zlib

import numpy as np


def rng(name):
    return np.random.RandomState(zlib.crc32(name.encode()))  # the legacy generator never changes its stream


def seeded_weights(shapes):
    """Scaled so that a signal neither dies nor explodes in a deep network."""
    weights = {}
    for name, shape in shapes.items():
        values = rng(name).standard_normal(shape)
        if len(shape) > 1:
            values *= np.sqrt(1.5 / np.prod(shape[1:]))
        else:
            values = 1 + 0.1 * np.tanh(values) if name.endswith(("weight", "running_var")) else 0.1 * values
        weights[name] = np.asarray(values, np.float32)
    return weights


def seeded_images(size):
    return rng("images").standard_normal((2, 3, size, size)).astype(np.float32)


def seeded_clicks():
    return rng("ids").randint(0, 50, (4, 6)).astype(np.int32), rng("values").rand(4, 6).astype(np.float32)


def seeded_photo():
    """Blocks of colour with noise, larger than a network takes it, and not square."""
    blocks = rng("blocks").randint(0, 200, (10, 14, 3)).repeat(30, 0).repeat(30, 1)
    return (blocks + rng("noise").randint(0, 56, blocks.shape)).astype(np.uint8)
