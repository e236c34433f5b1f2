"""What the two tasks share: dialogues as ids."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from zoo_core import Rows, Setup, Task, UserError
from zoo_datasets import Pieces
from zoo_plato.data import Dialogues, Exchange, Turn
from zoo_plato.network import Plato


class DialogueTask(Task):
    def __init__(self, setup: Setup, *, ranker: bool) -> None:
        assert isinstance(setup.config.model, Plato) and isinstance(setup.config.data, Dialogues)
        self.sizes, self.data = setup.config.model, setup.config.data
        if self.data.max_context + self.data.max_response > self.sizes.max_positions:
            raise UserError(
                f"data.max_context and data.max_response come to more than the model's {self.sizes.max_positions} "
                "positions. Lower them, or raise model.max_positions."
            )
        self.pieces = Pieces(setup.assets / Pieces.FILE)
        self.network = self.sizes.build(words=self.pieces.size + 1, ranker=ranker)

    def columns(self, examples: Sequence[Exchange], *, responses: bool) -> dict[str, Any]:
        parts = {"context": [self._context(example) for example in examples]}
        if responses:
            parts["response"] = [self._response(example) for example in examples]
        columns: dict[str, Any] = {name: [np.array(ids, np.int32) for ids, _ in part] for name, part in parts.items()}
        lengths = np.sum([[len(ids) for ids, _ in part] for part in parts.values()], axis=0)
        return columns | {"length": lengths, "cut": np.any([[cut for _, cut in part] for part in parts.values()], 0)}

    def describe(self, rows: Rows) -> Sequence[str]:
        limits = f"{self.data.max_context} + {self.data.max_response} tokens (data.max_context, data.max_response)"
        cut = int(rows["cut"].sum())
        return [f"{cut:,} of {len(rows):,} rows were cut to {limits}."] if cut else []

    def ids_of(self, turn: Turn, where: str) -> list[int]:
        if isinstance(turn, str):
            return self.pieces.encode(turn)
        ids = [each for each in turn if isinstance(each, int)] or self.pieces.ids_of(list(map(str, turn)))
        if max(ids, default=0) >= self.pieces.size:
            raise UserError(
                f"{where} has the id {max(ids)}, but the vocabulary has {self.pieces.size:,} pieces. "
                "Give the one that it was made with: --set recipe.vocab=spm.model."
            )
        return ids

    def _context(self, example: Exchange) -> tuple[list[int], bool]:
        """Whole turns from the last one back. A last turn that is too long keeps its end."""
        ids: list[int] = []
        room = self.data.max_context - 1
        for turn in reversed(example.turns):
            longer = [*self.ids_of(turn, example.where), self.pieces.end, *ids]
            if len(longer) > room:
                return [self.pieces.start, *(ids or longer[-room:])], True
            ids = longer
        return [self.pieces.start, *ids], False

    def _response(self, example: Exchange) -> tuple[list[int], bool]:
        ids, room = self.ids_of(example.response or "", example.where), self.data.max_response - 2
        return [self.pieces.start, *ids[:room], self.pieces.end], len(ids) > room
