"""Turns a network that predicts the next token into sequences: greedily, by sampling, or by beam search.

A search runs on the host, belongs to one input, and is given the network's scores one step at a time. Shapes: B inputs
still open, N hypotheses for each, V tokens.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from annotated_types import Ge, Gt, Le
from scipy.special import log_softmax

from zoo_models.nn.sampling import best_columns, sample

StepFunction = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""`parents` and `tokens`, each (B, N) -> log-probabilities of the next token, (B N, V), which the search may overwrite.

A hypothesis is its parent with one more token. Parents are rows of the step before; at the first, numbers of inputs.
"""


class Generated(NamedTuple):
    """One output sequence."""

    tokens: list[int]
    """The tokens, without the start and end markers."""
    log_probability: float
    """Its log-probability under the network, with the end marker and after any penalty on repetition."""
    ended: bool
    """Whether it ended before the limit cut it off."""


@dataclass(frozen=True, kw_only=True)
class Markers:
    """The tokens that begin and end a sequence."""

    start: int
    end: int
    banned: Sequence[int] = ()
    """Tokens that are never generated."""
    other_ends: Sequence[int] = ()
    """Further tokens that end a sequence."""
    banned_first: Sequence[int] = ()
    """Tokens that are not generated as the first one that is free to choose."""
    forced_first: int | None = None
    """The token that always follows the start marker."""
    forced_last: int | None = None
    """The token that is always the last of a sequence that reaches its limit."""


@dataclass(frozen=True, kw_only=True)
class Decoding:
    """The options of generation. A recipe takes them as its own by deriving from this too."""

    decoding: Literal["beam", "greedy", "sample", "top-k", "top-p"] = "beam"
    """How to choose the tokens. `sample` applies `top_k` and then `top_p`. Samples are a function of the seed and the
    input."""
    beam: Annotated[int, Ge(1)] = 4
    """Hypotheses that beam search keeps."""
    beam_rules: Literal["gnmt", "transformers"] = "gnmt"
    """With `transformers`, beam search measures lengths and replaces ended hypotheses as that library does."""
    length_penalty: float = 1.0
    """Beam search divides a log-probability by ((5 + length) / 6) to this power, or with the rules of transformers by
    the length to this power."""
    early_stopping: bool | Literal["never"] = False
    """Once a beam's worth of hypotheses has ended, beam search stops at once if true, when the open ones score too low
    as they stand if false, and when they would at any length if `never`."""
    top_k: Annotated[int, Ge(0)] = 10
    """`top-k` and `sample` choose among this many tokens. 0 sets no limit."""
    top_p: Annotated[float, Gt(0), Le(1)] = 0.9
    """`top-p` and `sample` choose among the fewest tokens that hold this much probability."""
    temperature: Annotated[float, Gt(0)] = 1.0
    """Divides the logits before sampling."""
    repetition_penalty: Annotated[float, Gt(0)] = 1.0
    """Above 1, the tokens so far become less likely: a positive score is divided by this, and a negative one
    multiplied."""
    no_repeat_ngram: Annotated[int, Ge(0)] = 0
    """Above 0, no run of this many tokens occurs twice."""
    renormalize: bool = False
    """Whether beam search makes the probabilities sum to 1 again, after tokens have been banned or penalised."""
    min_tokens: Annotated[int, Ge(0)] = 1
    """The shortest output."""
    max_tokens: Annotated[int, Ge(1)] = 80
    """The longest output. One that reaches it is marked."""

    def sampling_limits(self) -> dict[str, Any]:
        """Returns `top_k` and `top_p` as sampling applies them, since `top-k` and `top-p` each heed only their own."""
        return {
            "top_k": 0 if self.decoding == "top-p" else self.top_k,
            "top_p": 1.0 if self.decoding == "top-k" else self.top_p,
        }

    def search(
        self,
        markers: Markers,
        rng: np.random.Generator,
        limit: int | None = None,
        *,
        prompt: Sequence[int] = (),
        stops: Callable[[list[int]], bool] | None = None,
    ) -> "Search":
        """Begins the search for one output, whose length `limit` may cap.

        A `prompt` takes the place of the start marker, and counts for repetition. `stops` tells whether some tokens are
        a whole output though they have no end marker.
        """
        kind = _Beam if self.decoding == "beam" else _Walk
        limit = self.max_tokens if limit is None else min(limit, self.max_tokens)
        return kind(self, markers, rng, limit, list(prompt) or [markers.start], stops)

    def generate(
        self,
        step: StepFunction,
        markers: Markers,
        rngs: Sequence[np.random.Generator],
        limits: np.ndarray | None = None,
    ) -> list[Generated]:
        """Returns one sequence for each input. `rngs` has a generator for each, and `limits` may cap its length."""
        caps = np.broadcast_to(self.max_tokens if limits is None else limits, len(rngs)).tolist()
        searches = running = [self.search(markers, rng, cap) for rng, cap in zip(rngs, caps, strict=True)]
        parents, tokens = np.arange(len(rngs))[:, None], np.full((len(rngs), 1), markers.start)
        while running:
            logs = step(parents, tokens).reshape(*parents.shape, -1)
            for search, own in zip(running, logs, strict=True):
                search.advance(own[: len(search.paths)])
            rows = [row for row, search in enumerate(running) if search.result is None]
            running = [running[row] for row in rows]
            if running:
                parents = _rectangle([search.parents for search in running]) + logs.shape[1] * np.array(rows)[:, None]
                tokens = _rectangle([[path[-1] for path in search.paths] for search in running])
        return [search.result for search in searches if search.result is not None]


def _rectangle(rows: Sequence[list[int]]) -> np.ndarray:
    """Fills each short row with its last value."""
    width = max(map(len, rows))
    return np.array([row + row[-1:] * (width - len(row)) for row in rows])


class Search:
    """One output while its tokens are chosen. `Decoding.search` begins it."""

    paths: list[list[int]]
    """The tokens of each open hypothesis. At first there is one, with none."""
    parents: list[int]
    """The place that each had among the paths before the last step."""
    result: Generated | None
    """None until the search is over."""

    def __init__(
        self,
        options: Decoding,
        markers: Markers,
        rng: np.random.Generator,
        limit: int,
        prompt: list[int],
        stops: Callable[[list[int]], bool] | None,
    ) -> None:
        self.paths, self.parents, self.result = [[]], [0], None
        self.limit: int = limit
        """The most tokens, with the end marker."""
        self.is_beam: bool = options.decoding == "beam"
        self.width: int = options.beam if self.is_beam else 1
        """The most hypotheses that are open at once."""
        self._options, self._markers, self._rng, self._prompt, self._stops = options, markers, rng, prompt, stops
        self._ends = list(dict.fromkeys([markers.end, *markers.other_ends]))
        self._banned = np.array(list(markers.banned), np.intp)
        self._totals = [0.0]

    def advance(self, scores: np.ndarray) -> None:
        """Adds a token, by the scores that follow each path, (paths, V), which it may overwrite.

        Beam search needs log-probabilities. The others take logits too, which is what transformers penalises there.
        """
        length = len(self.paths[0]) + 1
        if self._options.repetition_penalty != 1 or self._options.no_repeat_ngram:
            for path, row in zip(self.paths, scores, strict=True):
                self._discourage_repeats(np.array(self._prompt + path), row)
        self._restrict(scores, length)
        self._choose(scores, length)

    def _choose(self, scores: np.ndarray, length: int) -> None:
        raise NotImplementedError

    def _discourage_repeats(self, history: np.ndarray, scores: np.ndarray) -> None:
        penalty, size = self._options.repetition_penalty, self._options.no_repeat_ngram
        seen = scores[history]
        scores[history] = np.where(seen < 0, seen * penalty, seen / penalty)
        if 0 < size <= len(history):
            ngrams = np.lib.stride_tricks.sliding_window_view(history, size)
            begun = history[len(history) - size + 1 :]
            scores[ngrams[(ngrams[:, :-1] == begun).all(axis=1), -1]] = -np.inf

    def _restrict(self, scores: np.ndarray, length: int) -> None:
        markers = self._markers
        forces_first = markers.forced_first is not None and len(self._prompt) == 1
        if len(self._banned):
            scores[:, self._banned] = -np.inf
        if length <= self._options.min_tokens:
            scores[:, self._ends] = -np.inf
        if length == 1 + forces_first:
            scores[:, list(markers.banned_first)] = -np.inf
        forced = markers.forced_first if forces_first and length == 1 else None
        if self._forces_last(length):
            forced = markers.forced_last
        if forced is not None:
            scores[:] = -np.inf
            scores[:, forced] = 0

    def _forces_last(self, length: int) -> bool:
        return length >= self.limit and self._markers.forced_last is not None

    def _whole(self, path: list[int], total: float) -> Generated | None:
        """Returns the output that a path is, if it cannot go on."""
        if path[-1] in self._ends:
            return Generated(path[:-1], total, not self._forces_last(len(path)))
        if self._stops and self._stops(path):
            return Generated(path, total, True)
        return Generated(path, total, False) if len(path) >= self.limit else None


class _Walk(Search):
    """Follows one path, by the likeliest token or by a sample."""

    def _choose(self, scores: np.ndarray, length: int) -> None:
        options, row = self._options, scores[0]
        if options.decoding == "greedy":
            token = int(row.argmax())
        else:
            token = sample(row, self._rng.random(), temperature=options.temperature, **options.sampling_limits())
        self.paths[0].append(token)
        self._totals[0] += float(row[token])
        self.result = self._whole(self.paths[0], self._totals[0])


class _Beam(Search):
    _ended: Sequence[tuple[float, Generated]] = ()
    """The best of the hypotheses that have ended, from the best down, each with its score."""

    def _choose(self, scores: np.ndarray, length: int) -> None:
        options, ended = self._options, list(self._ended)
        # By the rules of transformers, the next best take the places of those that end.
        count = self.width * (1 + len(self._ends) if options.beam_rules == "transformers" else 1)
        candidates = self._candidates(log_softmax(scores, axis=1) if options.renormalize else scores, count)
        before, self.paths, self.parents, self._totals = self.paths, [], [], []
        for rank, (total, parent, token) in enumerate(candidates):
            path = [*before[parent], token]
            if (whole := self._whole(path, total)) is None:
                self.paths.append(path)
                self.parents.append(parent)
                self._totals.append(total)
            elif rank < self.width:
                ended.append((total / self._penalty(length), whole))
            if len(self.paths) == self.width:
                break
        self._ended = sorted(ended, key=itemgetter(0), reverse=True)[: self.width]
        if not self.paths or self._is_decided(length):
            # Without any, every token was banned or the network gave no numbers.
            self.result = self._ended[0][1] if self._ended else Generated(before[0], -np.inf, False)

    def _candidates(self, logs: np.ndarray, count: int) -> list[tuple[float, int, int]]:
        """Returns the likeliest continuations in order, each as its total, its parent and its token."""
        tokens = best_columns(logs, count)
        sums = logs[np.arange(len(logs))[:, None], tokens] + np.array(self._totals)[:, None]
        best = np.argsort(-sums, axis=None, kind="stable")[:count]
        found = zip(sums.take(best).tolist(), (best // sums.shape[1]).tolist(), tokens.take(best).tolist(), strict=True)
        return [candidate for candidate in found if candidate[0] > -np.inf]

    def _is_decided(self, length: int) -> bool:
        options = self._options
        if len(self._ended) < self.width:
            return False
        if options.early_stopping is True:
            return True
        if options.early_stopping == "never" and options.length_penalty > 0:
            length = self.limit
        to_beat = self._ended[-1 if options.beam_rules == "transformers" else 0][0]
        return self._totals[0] / self._penalty(length) <= to_beat

    def _penalty(self, length: int) -> float:
        measure = length if self._options.beam_rules == "transformers" else (5 + length) / 6
        return measure**self._options.length_penalty
