"""The data, the start weights and the task propose values for options. This is where the proposals are decided."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from zoo_core.api.config import Config
from zoo_core.base.errors import UserError
from zoo_core.config.registry import bare
from zoo_core.config.settings import SCRATCH


@dataclass(frozen=True)
class Proposal:
    values: Mapping[str, Any]
    reason: str
    """Where the values come from, as a noun phrase."""
    kind: Literal["preference", "requirement", "refinement"]
    """Against a value of the user's, a preference gives way and a requirement is an error. A refinement replaces it
    with what it means for this data, such as a column's exact name."""


def decide(config: Config, proposals: Sequence[Proposal]) -> Config:
    """The user's options with the proposals merged in. A proposal overrules the recipe, a preset and earlier ones."""
    given = config.given | {"train.epochs"} if "train.steps" in config.given else config.given
    winners: dict[str, Proposal] = {}
    refined: dict[str, Any] = {}
    model = config.names["model"]
    for proposal in proposals:
        keys = [key for key in proposal.values if proposal.kind != "preference" or key not in given]
        if "model.name" in keys and bare(proposal.values["model.name"]) != bare(model):
            model = proposal.values["model.name"]
            winners = {key: winner for key, winner in winners.items() if not key.startswith("model.")}
        winners |= dict.fromkeys(keys, proposal)
        if proposal.kind == "refinement":
            refined |= proposal.values

    decided = config.changed({key: winner.values[key] for key, winner in winners.items()})
    before, after, origins = config.changed(refined).flat(), decided.flat(), dict(decided.origins)
    for key, winner in winners.items():
        if key not in config.given or before[key] in (None, ""):
            origins[key] = winner.reason
        elif winner.kind == "requirement" and before[key] != after[key]:
            by_weights = key.startswith("model.") and config.train.init_from != SCRATCH
            raise UserError(
                f"{key} is set to {before[key]!r}, but {winner.reason} needs {winner.values[key]!r}. "
                f"Leave that option out{', or add --init-from scratch, which allows any size' if by_weights else ''}."
            )
    return replace(decided, origins=origins)
