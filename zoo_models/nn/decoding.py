"""Turns a network that predicts the next token into sequences: beam search, greedy, top-k and top-p.

The searches run on the host and ask the network for one step at a time. Shapes: B inputs still open, N hypotheses for
each, V tokens.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple

import numpy as np
from annotated_types import Ge, Gt, Le

StepFunction = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""`parents` and `tokens`, each (B, N) -> log-probabilities of the next token, (B N, V), which the search may overwrite.

A hypothesis is its parent with one more token. Parents are rows of the step before; at the first, numbers of inputs.
"""


class Generated(NamedTuple):
    """One output sequence."""

    tokens: list[int]
    """The tokens, without the markers."""
    log_probability: float
    """Its log-probability under the network, with the end marker."""
    ended: bool
    """Whether it ended before the limit cut it off."""


@dataclass(frozen=True, kw_only=True)
class Markers:
    """The tokens that begin and end a sequence."""

    start: int
    end: int
    banned: Sequence[int] = ()
    """Tokens that are never generated."""


@dataclass(frozen=True, kw_only=True)
class Decoding:
    """The options of generation. A recipe takes them as its own by deriving from this too."""

    decoding: Literal["beam", "greedy", "top-k", "top-p"] = "beam"
    """How to choose the tokens. Samples are a function of the seed and the input."""
    beam: Annotated[int, Ge(1)] = 4
    """Hypotheses that beam search keeps."""
    length_penalty: Annotated[float, Ge(0)] = 1.0
    """Beam search divides a log-probability by ((5 + length) / 6) to this power."""
    top_k: Annotated[int, Ge(1)] = 10
    """`top-k` samples among this many tokens."""
    top_p: Annotated[float, Gt(0), Le(1)] = 0.9
    """`top-p` samples among the fewest tokens that hold this much probability."""
    temperature: Annotated[float, Gt(0)] = 1.0
    """Divides the logits before sampling."""
    min_tokens: Annotated[int, Ge(0)] = 1
    """The shortest output."""
    max_tokens: Annotated[int, Ge(1)] = 80
    """The longest output. One that reaches it is marked."""

    def generate(
        self,
        step: StepFunction,
        markers: Markers,
        rngs: Sequence[np.random.Generator],
        limits: np.ndarray | None = None,
    ) -> list[Generated]:
        """Returns one sequence for each input. `rngs` has a generator for each, and `limits` may cap its length."""
        limits = np.minimum(self.max_tokens if limits is None else limits, np.full(len(rngs), self.max_tokens))

        def allowed(parents: np.ndarray, tokens: np.ndarray, length: int) -> np.ndarray:
            logs = step(parents, tokens)
            logs[:, list(markers.banned)] = -np.inf
            if length <= self.min_tokens:
                logs[:, markers.end] = -np.inf
            return logs

        if self.decoding == "beam":
            return self._search(allowed, markers, limits)
        return self._walk(allowed, markers, limits, rngs)

    def _walk(
        self, step: Callable[..., np.ndarray], markers: Markers, limits: np.ndarray, rngs: Sequence[np.random.Generator]
    ) -> list[Generated]:
        chosen: list[list[int]] = [[] for _ in limits]
        totals = np.zeros(len(limits))
        inputs = parents = np.arange(len(limits))
        tokens = np.full(len(limits), markers.start)
        while len(inputs):
            length = len(chosen[inputs[0]]) + 1
            logs = step(parents[:, None], tokens[:, None], length)
            tokens = np.array([self._pick(row, rngs[number]) for number, row in zip(inputs, logs, strict=True)])
            totals[inputs] += logs[np.arange(len(inputs)), tokens]
            for number, token in zip(inputs, tokens.tolist(), strict=True):
                chosen[number].append(token)
            parents = np.flatnonzero((tokens != markers.end) & (length < limits[inputs]))
            inputs, tokens = inputs[parents], tokens[parents]
        return [_generated(sequence, total, markers) for sequence, total in zip(chosen, totals, strict=True)]

    def _pick(self, logs: np.ndarray, rng: np.random.Generator) -> int:
        if self.decoding == "greedy":
            return int(logs.argmax())
        order = _best(logs[None], self.top_k if self.decoding == "top-k" else len(logs))[0]
        running = np.cumsum(np.exp((logs[order].astype(np.float64) - logs[order[0]]) / self.temperature))
        if self.decoding == "top-p":
            running = running[: np.searchsorted(running, self.top_p * running[-1]) + 1]
        return int(order[np.searchsorted(running, rng.random() * running[-1], side="right")])

    def _search(self, step: Callable[..., np.ndarray], markers: Markers, limits: np.ndarray) -> list[Generated]:
        count = len(limits)
        best: dict[int, Generated] = {}
        best_scores, endings = np.full(count, -np.inf), np.zeros(count, int)
        inputs = np.arange(count)
        parents, totals, paths = inputs[:, None], np.zeros((count, 1)), np.full((count, 1, 1), markers.start)
        while len(inputs):
            length, width = paths.shape[2], paths.shape[1]
            logs = step(parents, paths[:, :, -1], length)
            tokens = _best(logs, self.beam)  # no parent has more children than the beam is wide
            sums = (totals.reshape(-1, 1) + np.take_along_axis(logs, tokens, 1)).reshape(len(inputs), -1)
            kept = _best(sums, self.beam)
            parents = kept // tokens.shape[1] + width * np.arange(len(inputs))[:, None]
            totals, tokens = (np.take_along_axis(each, kept, 1) for each in (sums, tokens.reshape(len(inputs), -1)))
            paths = np.concatenate([paths.reshape(-1, length)[parents], tokens[:, :, None]], axis=2)

            penalty = ((5 + length) / 6) ** self.length_penalty
            ends = np.isfinite(totals) & ((tokens == markers.end) | (length >= limits[inputs, None]))
            for row, place in zip(*np.nonzero(ends), strict=True):
                number = inputs[row]
                endings[number] += 1
                if totals[row, place] / penalty > best_scores[number]:
                    best_scores[number] = totals[row, place] / penalty
                    best[number] = _generated(paths[row, place, 1:].tolist(), totals[row, place], markers)
            totals[ends] = -np.inf
            # An input is closed once a beam's worth has ended and no open hypothesis scores higher as it stands.
            leading = totals.max(axis=1) / penalty
            stays = np.isfinite(leading) & ((endings[inputs] < self.beam) | (leading > best_scores[inputs]))
            inputs, parents, totals, paths = inputs[stays], parents[stays], totals[stays], paths[stays]
        return [best[number] for number in range(count)]


def _best(scores: np.ndarray, count: int) -> np.ndarray:
    """Returns the columns of each row's highest scores, in order. Of equals, the first comes first."""
    if count > 32 or count >= scores.shape[1]:
        return np.argsort(-scores, axis=1, kind="stable")[:, :count]
    left, columns = np.maximum(scores, np.finfo(scores.dtype).min), []  # so that no column is taken twice
    for _ in range(count):  # a few passes of argmax are several times as fast as a partition
        columns.append(left.argmax(axis=1))
        left[np.arange(len(left)), columns[-1]] = -np.inf
    return np.stack(columns, axis=1)


def _generated(tokens: list[int], total: float, markers: Markers) -> Generated:
    ended = tokens[-1] == markers.end
    return Generated(tokens[:-1] if ended else tokens, float(total), ended)
