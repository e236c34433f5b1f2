"""Picks tokens from the scores of all words, without sorting them all."""

import numpy as np

_FEW = 16  # up to so many passes of argmax are quicker than any other way
_GROUPS_FOR_EACH = 32  # wanted column, so that the best groups hold about a 32nd of the values


def best_columns(scores: np.ndarray, count: int) -> np.ndarray:
    """Returns the columns of each row's highest scores, in order. Of equals, the first comes first."""
    if count >= scores.shape[1]:
        return np.argsort(-scores, axis=1, kind="stable")
    if count > _FEW:
        return np.array([_best_of_many(row, count) for row in scores])
    left = np.fmax(scores, np.finfo(scores.dtype).min)  # so that no column is taken twice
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


def _best_of_many(values: np.ndarray, count: int) -> np.ndarray:
    """Passes over all values once, for the maxima of groups, and then looks only into the best groups."""
    groups = min(_GROUPS_FOR_EACH * count, len(values))
    whole = len(values) - len(values) % groups
    lowest = np.finfo(values.dtype).min
    maxima = np.fmax.reduce(values[:whole].reshape(-1, groups), initial=lowest)
    best_groups = np.flatnonzero(maxima >= (bar := np.partition(maxima, -count)[-count]))
    places = np.append(np.arange(0, whole, groups)[:, None] + best_groups, np.arange(whole, len(values)))
    return places[_reaching(np.fmax(values[places], lowest), bar)[:count]]
