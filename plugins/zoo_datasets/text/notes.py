"""What the text recipes tell the user about their encoded rows, and about the run that they follow."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from zoo_core import Setup, UserError, say

_LARGELY_UNKNOWN = 0.25
_TOKENS_AT_ONCE = 2**22


def unknown_share(ids: np.ndarray, unknown: int | None, markers: Sequence[int] = ()) -> float:
    """The share of unknown tokens among those that are no markers. `ids` may be larger than memory."""
    found = total = 0
    for start in range(0, len(ids), _TOKENS_AT_ONCE):
        part = ids[start : start + _TOKENS_AT_ONCE]
        found += int(np.count_nonzero(part == unknown))
        total += len(part) - sum(int(np.count_nonzero(part == marker)) for marker in set(markers))
    return found / max(total, 1)


def describe_unknown(share: float, token: str, remedy: str) -> list[str]:
    """Lines for `Task.describe`: a warning if that share of the tokens is too large, and otherwise none."""
    if share < _LARGELY_UNKNOWN:
        return []
    return [f"Warning: {share:.0%} of the tokens are {token}, so the vocabulary does not suit this text. {remedy}"]


def refuse_unknown(setup: Setup, share: float, token: str, remedy: str, *, is_learned: bool) -> None:
    """Stops a new run with more unknown tokens than `recipe.max_unknown`. A trial may learn a vocabulary that small."""
    is_trial = setup.config.demo or (is_learned and setup.config.preset in ("tiny", "demo"))
    if share > setup.config.value("recipe.max_unknown") and not is_trial:
        raise UserError(
            f"{share:.0%} of the training tokens are {token}, so the vocabulary does not suit this text. {remedy} "
            "To train all the same, add --set recipe.max_unknown=1."
        )


def say_what_follows(setup: Setup, run: str, earlier: Mapping[str, Any], keys: Sequence[str]) -> None:
    """Tells which of some options are those of an earlier run, and which differ."""
    now = setup.config.flat()
    known = [key for key in keys if key in now and key in earlier and (now[key] or earlier[key])]
    if same := [f"{key}={now[key]}" for key in known if now[key] == earlier[key] and not setup.given(key)]:
        say(f"As in {run}: {', '.join(same)}.")
    if other := [f"{key} is {now[key]!r}, not {earlier[key]!r}" for key in known if now[key] != earlier[key]]:
        say(f"This run differs from {run}: {'; '.join(other)}.", style="yellow")
