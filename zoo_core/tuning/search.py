"""The search. Some folds choose the best trial, and the others decide whether it really beats the defaults."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import optuna
from optuna.samplers import RandomSampler, TPESampler
from optuna.trial import TrialState, create_trial

from zoo_core.base.console import duration, format_score, say, warn
from zoo_core.base.errors import UserError, counted, first_lines
from zoo_core.base.files import write_json
from zoo_core.base.rng import generator, key_of
from zoo_core.base.text_files import read_json
from zoo_core.config.layers import Layer
from zoo_core.inference.assessment import Gain, Resampled
from zoo_core.runs.resolve import resolve
from zoo_core.training.folds import for_a_fold
from zoo_core.tuning.fits import FOLDS, Fit, fit
from zoo_core.tuning.space import Space, Values, declared

# The last run has a quarter more rows than a fold's, and it compiles, saves and is assessed.
_LAST_RUN, _SECONDS_OF_LAST_RUN = 1.5, 6.0
_PLANS = ((24, 2, 3), (12, 1, 2), (0, 1, 1))
"""With time for so many fits: how many folds choose, and how many at least decide."""
_RANDOM_TRIALS, _KEPT_PERCENT, _MOST_IN_VAIN, _MOST_LISTED = 5, 67, 8, 16


@dataclass
class Trial:
    options: Layer
    status: str = "complete"
    """Or `stopped early`, `too slow`, or `failed` with the reason."""
    score: float | None = None
    """The mean over the folds that choose."""
    seconds: float = 0.0
    """Of one fit."""
    reports: list[float] = field(default_factory=list)
    """Turned so that more is better: the scores halfway through the first fold and at its end."""


@dataclass
class State:
    """What is saved after each fit, and stays with the run."""

    asked: Mapping[str, Values]
    space: Mapping[str, Values] = field(default_factory=dict)
    defaults: Layer = field(default_factory=dict)
    """Their values in the space."""
    metric: str = ""
    rising: bool = True
    choosing: int = 1
    deciding: int = 1
    rows: dict[str, str] = field(default_factory=dict)
    """By fold, what tells that all its fits had the same rows."""
    trials: list[Trial] = field(default_factory=list)
    duel: list[list[Any]] = field(default_factory=list)
    """For each fold that decides: its rows, and the resampled scores of the best trial and of the defaults."""
    spent: float = 0.0
    verdict: dict[str, Any] | None = None


class Search:
    def __init__(
        self, recipe: str, options: Layer, asked: Mapping[str, Values], file: Path, seconds: float, began: float
    ) -> None:
        """`seconds` is for the whole of the tuning, which includes what earlier commands have spent."""
        self._recipe, self._options, self._file = recipe, options, file
        self._state = State(**read_json(file)) if file.exists() else State(dict(asked))
        self._state.trials = [Trial(**trial) for trial in self._state.trials]  # type: ignore[arg-type]
        if asked and dict(asked) != self._state.asked:
            raise UserError("Cannot resume with another --search. Leave it out, or choose another --out.")
        self._began = began - self._state.spent
        self.deadline = self._began + seconds
        config = resolve(recipe, [options])
        # A data set that shuffles by the seed must be in one order for all folds.
        self._seed, self._seeds_vary = config.train.seed, not config.data.may_vary()
        self._space = Space(self._state.space or self._state.asked, recipe, options)
        optuna.logging.set_verbosity(optuna.logging.ERROR)

    def winner(self, most_trials: int | None) -> Layer:
        """Searches, or goes on doing so, and returns the options that replace the defaults."""
        state = self._state
        if state.verdict is None:
            if not state.trials:
                self._try_defaults()
            while not state.duel and len(state.trials) < (most_trials or math.inf) and self._try_another():
                pass
            state.verdict = self._decide()
            self._save()
        say(state.verdict["verdict"], style="bold")
        return state.verdict["options"]

    # Time.

    def _time_left(self) -> str:
        return duration(max(self.deadline - time.monotonic(), 0))

    def _has_time(self, seconds: float) -> bool:
        return time.monotonic() + seconds <= self.deadline

    def _after_search(self, seconds: float) -> float:
        """What deciding and the last run take, for a best trial whose fits take so long."""
        defaults = self._state.trials[0].seconds
        return self._state.deciding * (seconds + defaults) + _last_run(max(seconds, defaults))

    def _leaving_time(self, afterwards: Callable[[float], float]) -> Callable[[float], bool]:
        """A test, for a fit that begins now, of whether it leaves time for what must follow a fit so long."""
        began = time.monotonic()
        return lambda seconds: began + seconds + afterwards(seconds) <= self.deadline

    # Trials.

    def _fit(self, options: Layer, fold: int, title: str, *tests: Any, speaks: bool = False) -> Fit:
        seed = (self._seed + fold - 1) % 2**31 if self._seeds_vary else self._seed
        of_fold = {"train.folds": FOLDS, "train.fold": fold, "train.seed": seed}
        layers = [for_a_fold(self._options), options, of_fold]
        return fit(self._recipe, layers, f"{title}, fold {fold} ({self._time_left()} left)", *tests, speaks=speaks)

    def _checked(self, done: Fit, fold: int) -> Fit:
        if self._state.rows.setdefault(str(fold), done.rows) != done.rows:
            raise UserError(
                "Two trials were scored on different rows, so the data has changed, or an option of --search decides "
                "which rows are read. Start again with another --out, and without such an option."
            )
        return done

    def _try_defaults(self) -> None:
        state, trial = self._state, Trial({})

        def note(score: float) -> bool:
            trial.reports.append(score)
            return True

        first = self._checked(self._fit({}, 1, "Trial 1", self._leaving_time(_last_run), note, speaks=True), 1)
        state.space = state.asked or declared(first.config, first.defaults, self._options)
        self._space = Space(state.space, self._recipe, self._options)
        if not state.asked and self._space.size <= 1:
            raise UserError("Your options leave nothing to search. Say what to try with --search KEY=VALUES.")
        state.defaults = {key: first.defaults.get(key) for key in state.space}
        state.metric, trial.status, trial.seconds = first.metric, first.status, first.seconds
        if first.score:
            fits = (self.deadline - time.monotonic()) / first.seconds
            state.choosing, state.deciding = next(plan for least, *plan in _PLANS if max(fits, 0) >= least)
            state.rising, searched = first.score.rising, " ".join(f"{k}={_spelled(v)}" for k, v in state.space.items())
            say(f"Searching {searched}, by {state.metric} on {state.choosing} of {FOLDS} folds of the training rows.")
            trial.reports = [*(trial.reports or [math.nan]), self._turned(first.score.value)]
            self._complete(trial, first, _last_run)
        self._note(trial)

    def _try_another(self) -> bool:
        state, best = self._state, self._best()
        reserved = self._after_search(best.seconds)
        is_in_vain = all(trial.status.startswith(("too slow", "failed")) for trial in state.trials[-_MOST_IN_VAIN:])
        if is_in_vain or not self._has_time(state.choosing * state.trials[0].seconds / 2 + reserved):
            return False
        if (drawn := self._draw()) is None:
            return False
        live, trial = drawn

        def goes_on(score: float, step: int = 0) -> bool:
            trial.reports += [math.nan] * (step - len(trial.reports)) + [score]
            live.report(score, step)
            return not live.should_prune()

        def afterwards(seconds: float) -> float:
            return max(reserved, self._after_search(seconds))

        has_time = self._leaving_time(lambda seconds: (state.choosing - 1) * seconds + afterwards(seconds))
        try:
            first = self._fit(trial.options, 1, f"Trial {len(state.trials) + 1}", has_time, goes_on)
        except UserError as error:  # such as a loss that is no longer finite
            trial.status = f"failed: {first_lines(error)}"
        else:
            trial.status, trial.seconds = self._checked(first, 1).status, first.seconds
            if first.score and not goes_on(self._turned(first.score.value), 1) and state.choosing > 1:
                trial.status = "stopped early"
            elif first.score:
                self._complete(trial, first, afterwards)
        self._note(trial)
        return True

    def _complete(self, trial: Trial, first: Fit, afterwards: Callable[[float], float]) -> None:
        """Gives a trial that has passed the first fold the other folds that choose."""
        fits = [first]
        for fold in range(2, self._state.choosing + 1):
            title = f"Trial {len(self._state.trials) + 1}"
            try:
                done = self._fit(trial.options, fold, title, self._leaving_time(afterwards))
            except UserError as error:
                if not trial.options:
                    raise
                trial.status = f"failed: {first_lines(error)}"
                return
            fits.append(self._checked(done, fold))
            if not done.score:
                trial.status = done.status
                return
        trial.score = float(np.mean([each.score.value for each in fits if each.score]))
        trial.seconds = fits[-1].seconds if not trial.options else max(each.seconds for each in fits)

    def _draw(self) -> tuple[optuna.Trial, Trial] | None:
        """Options that have not been tried. The study is made anew from the trials, so resuming needs nothing else."""
        state, space = self._state, self._space
        tried = [trial.options or state.defaults for trial in state.trials]
        for attempt in range(_MOST_LISTED * 2):
            seed = key_of(self._seed, "trial", len(tried), attempt) % 2**32
            sampler = RandomSampler(seed) if attempt else TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=seed)
            pruner = optuna.pruners.PercentilePruner(_KEPT_PERCENT, n_startup_trials=2)
            study = optuna.create_study(direction="maximize", sampler=sampler, pruner=pruner)
            study.add_trials(map(self._frozen, state.trials))
            if space.size <= _MOST_LISTED and (left := [each for each in space.every() if each not in tried]):
                study.enqueue_trial(space.params(left[generator(self._seed, "listed").integers(len(left))]))
            live = study.ask(space.distributions)
            if (options := space.options(live.params)) not in tried:
                return live, Trial(options)
        return None

    def _frozen(self, trial: Trial) -> optuna.trial.FrozenTrial:
        params, score = self._space.params(trial.options or self._state.defaults), self._turned(trial.score)
        reports = np.array(trial.reports, float)
        return create_trial(
            state=TrialState.COMPLETE if math.isfinite(score) else TrialState.PRUNED,
            value=score if math.isfinite(score) else None,
            params=params,
            distributions={key: self._space.distributions[key] for key in params},
            intermediate_values={step: value for step, value in enumerate(reports.tolist()) if math.isfinite(value)},
        )

    def _turned(self, score: float | None) -> float:
        """So that more is better. A score that is undefined is the worst."""
        if score is None or not math.isfinite(score):
            return -math.inf
        return score if self._state.rising else -score

    def _best(self) -> Trial:
        return max(self._state.trials, key=lambda trial: self._turned(trial.score))

    def _note(self, trial: Trial) -> None:
        state = self._state
        state.trials.append(trial)
        self._save()
        outcome = f"{state.metric} {format_score(trial.score)}" if trial.status == "complete" else trial.status
        mark = ", the best so far" if trial.options and trial is self._best() else ""
        say(f"Trial {len(state.trials)}, {self._named(trial)}: {outcome}{mark}. {self._time_left()} left.")

    def _named(self, trial: Trial) -> str:
        changed = {key: value for key, value in trial.options.items() if value != self._state.defaults.get(key)}
        return " ".join(f"{key}={_spelled(value)}" for key, value in changed.items()) or "the defaults"

    def _save(self) -> None:
        self._state.spent = time.monotonic() - self._began
        write_json(self._file, asdict(self._state))

    # The decision.

    def _decide(self) -> dict[str, Any]:
        state, best = self._state, self._best()
        number, trials = state.trials.index(best) + 1, counted(len(state.trials), "trial")
        verdict = {"metric": state.metric, "best": number, "gain": None, "interval": None, "options": {}}
        if len(state.trials) == 1:
            if not self._has_time(self._after_search(best.seconds) + best.seconds):
                enough = duration(math.ceil(best.seconds / 5) * 5 * _PLANS[1][0])
                warn(
                    f"There was no time to search: one training takes about {duration(best.seconds)}. Give a --time of "
                    f"{enough} or more, or make training shorter, as with --steps."
                )
            return verdict | {"verdict": "The defaults stay, since nothing else was tried."}
        if number == 1:
            return verdict | {"verdict": f"The defaults stay: they were the best of {trials}."}
        self._duel(best)
        if not state.duel:
            return verdict | {"verdict": f"The defaults stay, since trial {number} could not be checked against them."}
        rows, *sides = zip(*state.duel, strict=True)
        theirs, defaults = ([Resampled(*each) for each in side] for side in sides)
        gain = Gain.of(Resampled.mean(theirs, rows), Resampled.mean(defaults, rows))
        # Each fold has a seed of its own, whose luck the rows of one fold do not show.
        ahead = sum(Gain.of(*pair).value > 0 for pair in zip(theirs, defaults, strict=True))
        wins = gain.low > 0 and 2 * ahead > len(rows)
        found = (
            f"On {sum(rows):,} rows that did not choose it, trial {number} of {len(state.trials)} "
            f"({self._named(best)}) gains {format_score(gain.value)} in {state.metric} over the defaults "
            f"({format_score(gain.low, gain.high)}), and is ahead in {ahead} of {counted(len(rows), 'fold')}."
        )
        return verdict | {
            "gain": gain.value,
            "interval": [gain.low, gain.high],
            "options": best.options if wins else {},
            "verdict": f"{found} {'It replaces them.' if wins else 'That is no clear win, so the defaults stay.'}",
        }

    def _duel(self, best: Trial) -> None:
        state, defaults = self._state, self._state.trials[0]
        last_run = _last_run(max(best.seconds, defaults.seconds))
        for fold in range(state.choosing + len(state.duel) + 1, FOLDS + 1):
            # The first is begun on the word of the search, which has left time for it.
            if state.duel and not self._has_time(best.seconds + defaults.seconds + last_run):
                return
            fits = []
            for trial, title in ((best, "Checking the best trial"), (defaults, "Checking the defaults")):
                try:
                    done = self._fit(trial.options, fold, title, self._leaving_time(lambda seconds: last_run / 2))
                except UserError as error:
                    say(f"{title} failed: {error}")
                    state.duel.clear()
                    return
                if not self._checked(done, fold).score:
                    return
                fits.append(done)
            state.duel.append([fits[0].n, *(each.score for each in fits)])
            self._save()
            scores = [format_score(each.score.value) for each in fits if each.score]
            say(f"Fold {fold}: {state.metric} is {scores[0]} for the best trial, and {scores[1]} for the defaults.")


def _last_run(seconds: float) -> float:
    return _LAST_RUN * seconds + _SECONDS_OF_LAST_RUN


def _spelled(value: Any) -> str:
    return ",".join(map(str, value)) if isinstance(value, Sequence) and not isinstance(value, str) else str(value)
