"""Checks and reports on sequences of token ids."""

import numpy as np

from zoo_core import Rows, UserError
from zoo_datasets import TokenIds, describe_unknown, unknown_share
from zoo_models import TextEncoder
from zoo_text.tokenizer.tokenizer import Tokenizer, other_vocabulary


def checked_ids(
    tokens: TokenIds, where: str, tokenizer: Tokenizer, model: TextEncoder, max_length: int
) -> tuple[np.ndarray, np.ndarray]:
    """The ids and segments of a record, cut to `max_length`. The engine would crash on a bad id, or wrap it around."""
    ids, segments = tokens
    tokenizer.check_ids(ids, where)
    if ids[0] != tokenizer.cls:
        raise other_vocabulary(where, f"it starts with the id {ids[0]}, but [CLS] is {tokenizer.cls}")
    last = max(getattr(model, "segments", 2), 2) - 1
    if segments.min() < 0 or segments.max() > last:
        raise UserError(f"{where}: segment_ids must be from 0 to {last}. Write the records again.")
    if len(ids) <= max_length:
        return ids.astype(np.int32), segments.astype(np.int8)
    second_start = int((segments == 0).sum())
    second = ids[second_start:-1].tolist() if second_start < len(ids) else None
    return tokenizer.join(ids[1 : second_start - 1].tolist(), second, max_length)


def check_positions(ids: np.ndarray, where: str, model: TextEncoder) -> None:
    """A new run's length is settled to fit, but `eval` and `predict` may be given another."""
    if model.longest and len(ids) > model.longest:
        raise UserError(
            f"{where} has more tokens than the model's {model.longest} positions. "
            f"Set data.max_length to at most {model.longest}, so that it is cut."
        )


def describe_rows(rows: Rows, tokenizer: Tokenizer, limit: str) -> list[str]:
    cut = int(rows["cut"].sum())
    notes = [f"{cut:,} of {len(rows):,} rows were cut to {limit}."] if cut else []
    case = "" if tokenizer.lowercase or tokenizer._has_capitals else "with --set recipe.lowercase=true for capitals, "
    remedy = (
        f"Train {case}from a model of its language, such as --init-from google-bert/bert-base-multilingual-cased, "
        "or with --init-from scratch, which learns up to model.vocab_size tokens from it."
    )
    share = unknown_share(rows["ids"].values, tokenizer.unknown, (tokenizer.cls, tokenizer.sep))
    return notes + describe_unknown(share, "[UNK]", remedy)
