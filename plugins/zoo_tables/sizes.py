"""The sizes and the steps that suit a table."""

import math
from dataclasses import replace
from typing import Any

from zoo_models import MlpEnsemble

_FEWEST_DEEPFM_UPDATES = 600
_FEWEST_UPDATES, _EPOCHS, _FEW_ROWS = 1500, 60, 2000
_PRODUCTS_AT_10000_ROWS = 3.5e11  # of the forward passes of a whole run, which two cores do in about a minute


def for_deepfm(rows: int) -> dict[str, Any]:
    """A fixed prior on the tables weighs less against each further row, and more rows can fill a larger model."""
    large = rows >= 500_000
    batch = min(max(rows // 128, 16), 4096, rows)
    return {
        "recipe.l2": 30 / max(rows, 1000),
        "optimizer.weight_decay": min(900 / rows, 3),  # or on a few hundred rows, the tower undoes the penalty
        "model.embedding": 16 if large else 8,
        "model.tower": (256, 128) if large else (64, 32),
        "train.batch_size": batch,
        "train.epochs": max(round(_FEWEST_DEEPFM_UPDATES * batch / rows), 3),
        "train.lr": 2e-3 if large else 0.01,
    }


def for_ensemble(
    rows: int, model: MlpEnsemble, shapes: dict[str, int], *, is_fixed: bool, has_classes: bool
) -> dict[str, Any]:
    """The work grows with the root of the rows. Where it does not suffice, members go first, and then epochs.

    The `model` has any sizes that the user gave, or if it `is_fixed`, those of an earlier run.
    """
    batch = min(max(2 ** round(math.log2(2 * math.sqrt(rows))), 32), 1024, rows)
    wanted = max(_EPOCHS * rows, _FEWEST_UPDATES * batch)
    allowed = _PRODUCTS_AT_10000_ROWS * math.sqrt(max(rows / 10_000, 1))
    if not is_fixed:
        fitting = (replace(model, members=members) for members in (8, 4))
        model = next((m for m in fitting if m.weights_for(**shapes) * wanted <= 2 * allowed), replace(model, members=2))
    epochs = max(round(min(wanted, allowed / model.weights_for(**shapes)) / rows), 2)
    decay = 0.16 * min(3000 * batch / (epochs * rows), 1)  # a longer run forgets no more in all
    suited = {"model.members": model.members, "train.batch_size": batch, "train.epochs": epochs}
    if has_classes and rows < _FEW_ROWS:  # or their noise is learned within two epochs
        return suited | {"train.lr": 0.005, "optimizer.weight_decay": 4 * decay, "model.input_dropout": 0.15}
    return suited | {"optimizer.weight_decay": decay}
