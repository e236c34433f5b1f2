"""Categories and words. A cell is a bag of keys: the ids of its categories, or the hashes of its words.

A common key is an input of its own. A column with many keys also gives scores: what a ridge regression on its keys
alone makes of the label. A training row's scores come from a regression that has not seen its fold, and so its label.
"""

import unicodedata
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
import regex
from scipy.sparse import csr_array

from zoo_tables.folds import FOLDS

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
WORD = regex.compile(rf"(?V1)[{_UNSPACED}\p{{So}}]|[[\p{{L}}\p{{M}}]--[{_UNSPACED}]]+|\d+")
MOST_FLAGS, FEWEST_SCORED = 24, 9
_COMMON_ROWS, _COMMON_SHARE = 20, 0.02
_MOST_WEIGHTS, _MOST_WORDS = 500_000, 50_000
_PENALTIES, _ITERATIONS = (0.5, 2.0, 8.0, 32.0), 20

RULE = (
    "Each of `bags` takes the distinct keys of its `column`. Those of categories are the ids of its `fields`. Those of "
    "text are the CRC-32 of the UTF-8 of each word, and of each two neighbouring words with a space between them. The "
    "words are the matches of `word` in the text in NFKC, case-folded. A key counts if it is among the bag's `keys`. "
    "A bag has a flag for each of its `flagged` keys, which is 1 if the cell has it. If it has a `first_weight`, its "
    "scores are the sum of the rows of the last matrix in the file `weights`, at `first_weight` plus each key's place, "
    "over the root of the number of those keys, or else 0."
)


class Keys(NamedTuple):
    """The distinct keys of some rows, row after row."""

    rows: np.ndarray
    keys: np.ndarray


def words_of(texts: Sequence[str]) -> Keys:
    """Hashes keep the words themselves, which may be names or addresses, out of the run."""
    known = {text: _hashes(text) for text in set(texts)}
    cells = [known[text] for text in texts]
    rows = np.repeat(np.arange(len(cells)), np.array(list(map(len, cells)), np.int64))
    return Keys(rows, np.fromiter(chain.from_iterable(cells), np.int64, len(rows)))


def _hashes(text: str) -> list[int]:
    words = [word.encode() for word in WORD.findall(unicodedata.normalize("NFKC", text).casefold())]
    return sorted({*map(zlib.crc32, chain(words, map(b" ".join, pairwise(words))))})


def keys_in(ids: np.ndarray) -> Keys:
    """From the ids of a column's fields, (rows, slots)."""
    return Keys(np.repeat(np.arange(len(ids)), ids.shape[1]), ids.ravel())


@dataclass(frozen=True)
class Bag:
    """What the training rows have shown of one column."""

    column: str
    keys: Sequence[int]
    """Sorted."""
    flagged: Sequence[int]
    first_weight: int | None = None
    """Where its keys begin in the regressions' weights, if it gives scores."""

    @cached_property
    def _keys(self) -> np.ndarray:
        return np.array([*self.keys, 2**62])

    @cached_property
    def _flag_of_place(self) -> np.ndarray:
        places = np.full(len(self.keys), -1)
        places[np.searchsorted(self._keys, self.flagged)] = np.arange(len(self.flagged))
        return places

    def placed(self, found: Keys) -> Keys:
        """The known keys, each as its place among `keys`."""
        places = np.searchsorted(self._keys, found.keys)
        is_known = self._keys[places] == found.keys
        return Keys(found.rows[is_known], places[is_known])

    def flags(self, placed: Keys, rows: int) -> np.ndarray:
        flags = np.zeros((rows, len(self.flagged) + 1), bool)
        flags[placed.rows, self._flag_of_place[placed.keys]] = True
        return flags[:, :-1]

    def matrix(self, placed: Keys, rows: int) -> csr_array:
        """(rows, keys), with rows of length 1, so that a long text weighs no more than a short one."""
        counts = np.bincount(placed.rows, minlength=rows)
        values = (counts[placed.rows] ** -0.5).astype(np.float32)
        return csr_array((values, placed.keys, np.r_[0, np.cumsum(counts)]), (rows, len(self.keys)))


def choose_keys(found: np.ndarray, rows: int, outputs: int, *, is_text: bool) -> tuple[list[int], list[int]]:
    """From all the keys of some training rows, those that get a weight, and those that get a flag."""
    keys, counts = np.unique(found, return_counts=True)
    order = np.argsort(-counts, kind="stable")
    keys, counts = keys[order], counts[order]
    # Beside a flag of a rare key, the change in its scores from fold to fold would give the labels away.
    flagged = keys[counts >= max(_COMMON_ROWS, _COMMON_SHARE * rows)][:MOST_FLAGS]
    weighted = keys[counts > 1][:_MOST_WORDS] if is_text else keys
    return sorted(weighted[: max(_MOST_WEIGHTS // outputs, MOST_FLAGS)].tolist()), sorted(flagged.tolist())


def regressions(matrix: csr_array, targets: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """(FOLDS + 1, keys, outputs): the weights without each fold, and then with all. The scores have a spread near 1."""

    def without(held: np.ndarray, penalty: float) -> np.ndarray:
        kept = np.flatnonzero(~held)
        return _ridge(matrix[kept], targets[kept] - targets[kept].sum(0) / max(len(kept), 1), penalty)

    def error(penalty: float) -> float:
        held = folds < FOLDS / 4
        return float(np.square((matrix @ without(held, penalty) + targets.mean(0) - targets)[held]).sum())

    penalty = min(_PENALTIES, key=error)
    weights = np.stack([without(folds == fold, penalty) for fold in range(FOLDS + 1)])
    return weights / (scores_by_fold(matrix, weights, folds).std(0) + 0.1 * targets.std(0) + 1e-9)


def scores_by_fold(matrix: csr_array, weights: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Each row's scores by the regression that has not seen its fold."""
    scores = np.zeros((len(folds), weights.shape[2]), np.float32)
    for fold in range(FOLDS):
        rows = np.flatnonzero(folds == fold)
        scores[rows] = matrix[rows] @ weights[fold]
    return scores


def _ridge(matrix: csr_array, targets: np.ndarray, penalty: float) -> np.ndarray:
    """Conjugate gradients for all outputs at once, which SciPy lacks. With one key a cell, the first step is exact."""
    diagonal = (matrix.power(2).sum(0) + penalty)[:, None].astype(np.float32)
    residual = matrix.T @ targets
    weights, direction = np.zeros_like(residual), residual / diagonal
    size = first_size = (residual * direction).sum(0)
    for _ in range(_ITERATIONS):
        if (size <= 1e-6 * first_size).all():
            break
        change = matrix.T @ (matrix @ direction) + penalty * direction
        length = size / ((direction * change).sum(0) + 1e-30)
        weights, residual = weights + length * direction, residual - length * change
        size, earlier = (residual * residual / diagonal).sum(0), size
        direction = residual / diagonal + size / (earlier + 1e-30) * direction
    return weights
