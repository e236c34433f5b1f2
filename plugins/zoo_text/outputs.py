"""What a run does to its classifier's outputs: it may scale them to the data's units, or divide by a temperature."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from zoo_core import text_files

TARGET_SCALE, THRESHOLDS = "target_scale.json", "thresholds"
Scale = tuple[float, float]
"""The mean and the deviation of the training targets."""


def read_scale(file: Path | None) -> Scale | None:
    """Read the scale of a run's targets. A run without the file, such as an imported one, does not scale them."""
    found = text_files.read_json(file) if file and file.is_file() else None
    return found and (float(found["mean"]), float(found["deviation"]))


def plain_weights(weights: Mapping[str, np.ndarray], scale: Scale | None) -> dict[str, np.ndarray]:
    """Weights that give the same outputs in a network with neither a scale nor a temperature."""
    plain = dict(weights)
    if scale is None and "temperature" not in plain:
        return plain
    mean, deviation = scale or (0.0, 1.0)
    return rescaled(plain, deviation / float(plain.pop("temperature", [1])[0]), mean)


def rescaled(weights: Mapping[str, np.ndarray], factor: float, shift: float) -> dict[str, np.ndarray]:
    """Change the weights so that the classifier's outputs are multiplied and then shifted."""
    weight, bias = (weights[f"classifier.{name}"].astype(np.float64) * factor for name in ("weight", "bias"))
    return {**weights, "classifier.weight": np.float32(weight), "classifier.bias": np.float32(bias + shift)}  # type: ignore[dict-item]


def sigmoid(logits: Any) -> Any:
    return np.exp(-np.logaddexp(0, -np.float64(logits)))
