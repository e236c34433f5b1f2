"""Checks and reports on sequences of token ids."""

import numpy as np

from zoo_bert.wordpiece import WordPiece
from zoo_core import Rows, UserError
from zoo_datasets.text import TokenIds
from zoo_models.bert import Bert


def checked_ids(
    tokens: TokenIds, where: str, tokenizer: WordPiece, sizes: Bert, max_length: int
) -> tuple[np.ndarray, np.ndarray]:
    """The ids and segments of a record, cut to `max_length`. The engine would crash on a bad id, or wrap it around."""
    ids, segments = tokens
    check_in_vocabulary(ids, where, tokenizer)
    if ids[0] != tokenizer.cls:
        raise _other_vocabulary(where, f"it starts with the id {ids[0]}, but [CLS] is {tokenizer.cls}")
    if segments.min() < 0 or segments.max() >= sizes.segments:
        raise UserError(f"{where}: segment_ids must be from 0 to {sizes.segments - 1}. Write the records again.")
    if len(ids) <= max_length:
        return ids.astype(np.int32), segments.astype(np.int8)
    second_start = int((segments == 0).sum())
    second = ids[second_start:-1].tolist() if second_start < len(ids) else None
    return tokenizer.join(ids[1 : second_start - 1].tolist(), second, max_length)


def check_in_vocabulary(ids: np.ndarray, where: str, tokenizer: WordPiece) -> None:
    if outside := ids[(ids < 0) | (ids >= len(tokenizer.tokens))].tolist():
        raise _other_vocabulary(where, f"it has the id {outside[0]}, but there are {len(tokenizer.tokens):,} tokens")


def _other_vocabulary(where: str, sign: str) -> UserError:
    return UserError(
        f"{where} was encoded with another vocabulary: {sign}. "
        "Use weights with the records' vocabulary, or name it with --set recipe.vocab=FILE."
    )


def describe_cuts(rows: Rows, max_length: int) -> list[str]:
    cut = int(rows["cut"].sum())
    return [f"{cut:,} of {len(rows):,} rows were cut to {max_length} tokens (data.max_length)."] if cut else []
