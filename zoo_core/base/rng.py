"""Random numbers as functions of a key. Nothing random in zoo keeps state, which is what makes resuming exact."""

import hashlib

import numpy as np


def key_of(*parts: int | str) -> int:
    spelled = "/".join(str(part) for part in parts).encode()
    return int.from_bytes(hashlib.blake2b(spelled, digest_size=8).digest(), "little")


def generator(*key: int | str) -> np.random.Generator:
    """The same random numbers whenever the key is the same, such as `generator(batch_key, "mask", row)`."""
    return np.random.Generator(np.random.PCG64(key_of(*key)))


def permuted(positions: np.ndarray, size: int, key: int) -> np.ndarray:
    """Where some positions go in a random permutation of `range(size)`, without holding the permutation in memory."""
    if size <= 4096:  # a Feistel network mixes few bits poorly
        return generator(key).permutation(size)[positions]
    half = np.uint64(((size - 1).bit_length() + 1) // 2)
    low_bits = (np.uint64(1) << half) - np.uint64(1)
    round_keys = generator(key).integers(2**63, size=6, dtype=np.uint64)
    values = positions.astype(np.uint64)
    outside = np.ones(len(values), bool)
    while outside.any():  # the network permutes a power of four; walk on until the value is in range
        left, right = values[outside] >> half, values[outside] & low_bits
        for round_key in round_keys:
            left, right = right, left ^ (mix(right + round_key) & low_bits)
        values[outside] = (left << half) | right
        outside = values >= size
    return values.astype(np.int64)


def mix(values: np.ndarray) -> np.ndarray:
    """The finaliser of SplitMix64."""
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))
