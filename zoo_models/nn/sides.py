"""The arrays of a batch's source or target side: `ids`, `positions` and `sequence_ids`, each (rows, width)."""

from collections.abc import Mapping, Sequence

import numpy as np
from mindspore import Tensor


def side_arrays(side: str, rows: Sequence[Sequence[np.ndarray]], width: int) -> dict[str, np.ndarray]:
    """Packs the sequences that stand in each row. The arrays' names begin with `side`, as in `source_ids`."""
    ids, positions, sequence_ids = (np.zeros((len(rows), width), np.int32) for _ in range(3))
    for row, sequences in enumerate(rows):
        first = 0
        for sequence_id, tokens in enumerate(sequences, 1):
            place = row, slice(first, first + len(tokens))
            ids[place], positions[place], sequence_ids[place] = tokens, np.arange(len(tokens)), sequence_id
            first += len(tokens)
    return {f"{side}_ids": ids, f"{side}_positions": positions, f"{side}_sequence_ids": sequence_ids}


def side_of(batch: Mapping[str, Tensor], side: str) -> Mapping[str, Tensor]:
    """Takes what `side_arrays` made out of a batch, under the names that a network reads."""
    return {
        "ids": batch[side + "_ids"],
        "positions": batch[side + "_positions"],
        "sequence_ids": batch[side + "_sequence_ids"],
    }
