"""Lays dialogues out in the rows that the network takes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from zoo_core import Packer


@dataclass(frozen=True)
class Dialogue:
    context: np.ndarray
    """The start marker, then each turn with an end marker."""
    response: np.ndarray
    """The response between its two markers. It is empty if it is to be generated."""
    reads: np.ndarray
    """The places, among the tokens of both, at which a word is predicted."""
    labels: np.ndarray
    """The words that are predicted at `reads`."""


@dataclass(frozen=True)
class Layout:
    end: int
    """The id that ends a turn."""
    slot: bool
    """Whether each dialogue has a slot for a latent in front."""

    def needs(self, dialogues: Sequence[Dialogue]) -> np.ndarray:
        """What each takes: tokens of its row, and of the whole batch one dialogue and its reads."""
        return np.array(
            [(self.slot + len(each.context) + len(each.response), 1, len(each.reads)) for each in dialogues]
        )

    def pack(self, packer: Packer, dialogues: Sequence[Dialogue]) -> list[tuple[np.ndarray, dict[str, np.ndarray]]]:
        """Give for each micro-batch the numbers of its dialogues and its arrays."""
        return [
            (np.concatenate(rows).astype(int), self.lay_out([[dialogues[n] for n in row] for row in rows], packer.room))
            for rows in packer.pack(self.needs(dialogues))
        ]

    def lay_out(self, rows: Sequence[Sequence[Dialogue]], room: Sequence[int]) -> dict[str, np.ndarray]:
        """Make the network's inputs, `reads` with their `labels` and `readers`, and the masks of what is real."""
        width, size = room[0], len(rows) * room[0]
        arrays = {
            name: np.zeros(size, np.int32) for name in ("ids", "types", "positions", "roles", "sequence_ids", "order")
        }
        lists: dict[str, list[int]] = {"starts": [], "reads": [], "labels": [], "readers": []}
        for row, dialogues in enumerate(rows):
            start = row * width
            for dialogue in dialogues:
                first, tokens = start + self.slot, self._tokens(dialogue)
                end = first + len(tokens["ids"])
                for name, values in tokens.items():
                    arrays[name][first:end] = values
                lists["readers"] += [len(lists["starts"])] * len(dialogue.reads)
                lists["starts"].append(start)
                lists["reads"].extend(first + dialogue.reads)
                lists["labels"].extend(dialogue.labels)
                arrays["sequence_ids"][start:end], start = len(lists["starts"]), end
        batch = {name: values.reshape(-1, width) for name, values in arrays.items()}
        for name, listed in lists.items():
            batch[name] = np.zeros(room[1 if name == "starts" else 2], np.int32)
            batch[name][: len(listed)] = listed
        batch["present"] = (np.arange(room[1]) < len(lists["starts"])).astype(np.float32)
        batch["counted"] = (np.arange(room[2]) < len(lists["reads"])).astype(np.float32)
        if self.slot:
            batch["sources"] = np.arange(size, dtype=np.int32)
            batch["sources"][lists["starts"]] = size + np.arange(len(lists["starts"]))
        return batch

    def _tokens(self, dialogue: Dialogue) -> dict[str, np.ndarray]:
        ids = np.concatenate([dialogue.context, dialogue.response])
        order = np.maximum(np.arange(len(ids)) - len(dialogue.context) + 1, 0)
        turns_left = np.cumsum((dialogue.context == self.end)[::-1])[::-1]
        roles = np.pad(turns_left % 2, (0, len(dialogue.response)))
        return {"ids": ids, "types": order > 0, "positions": np.arange(len(ids)), "roles": roles, "order": order}
