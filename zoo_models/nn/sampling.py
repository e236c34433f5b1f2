"""Picks tokens from the scores of all words, without sorting them all."""

import numpy as np

_FEW = 16  # up to so many passes of argmax are quicker than any other way


def best_columns(scores: np.ndarray, count: int) -> np.ndarray:
    """Returns the columns of each row's highest scores, in order. Of equals, the first comes first."""
    if count >= scores.shape[1]:
        return np.argsort(-scores, axis=1, kind="stable")
    left = np.fmax(scores, np.finfo(scores.dtype).min)  # so that no column is taken twice
    if count > _FEW:
        return np.stack([_reaching(row, _bar(row, count))[:count] for row in left])
    rows, columns = np.arange(len(left)), np.empty((len(left), count), np.intp)
    for rank in range(count):
        columns[:, rank] = best = left.argmax(axis=1)
        left[rows, best] = -np.inf
    return columns


def sample(scores: np.ndarray, draw: float, *, temperature: float, top_k: int, top_p: float) -> int:
    """Returns the token that a `draw` from 0 to 1 falls on, with the tokens laid out from the likeliest down.

    The scores are logits or log-probabilities. The temperature comes first, then `top_k` unless it is 0, and then
    `top_p` of what is left.
    """
    tokens = best_columns(scores[None], top_k)[0] if top_k else np.arange(len(scores))
    kept = (scores[tokens] if top_k else scores).astype(np.float64)
    if not np.isfinite(highest := kept.max()):
        return int(scores.argmax())
    with np.errstate(over="ignore"):
        weights = np.exp((kept - highest) / temperature)
    total = weights.sum()
    # The tokens below this bar hold so little in all that the draw cannot reach them.
    order = _reaching(weights, (1 - (top_p if top_p < 1 else draw)) * total / len(weights) / 2)
    running = np.cumsum(weights[order])
    if top_p < 1:
        running = running[: np.searchsorted(running, top_p * total) + 1]
        total = running[-1]
    return int(tokens[order[min(np.searchsorted(running, draw * total, side="right"), len(running) - 1)]])


def _reaching(values: np.ndarray, bar: float) -> np.ndarray:
    """Returns the places of the values that are at least `bar`, from the highest down."""
    places = np.flatnonzero(values >= bar)
    return places[np.argsort(-values[places], kind="stable")]


def _bar(values: np.ndarray, count: int) -> float:
    """Returns a value that at least `count` of these reach, and seldom many more. It looks at the maxima of groups."""
    size = max(len(values) // (8 * count), 1)
    maxima = values[: len(values) - len(values) % size].reshape(size, -1).max(axis=0)
    return np.partition(maxima, -count)[-count]
