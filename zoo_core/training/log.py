"""Reads a run's metrics.jsonl, also while it is being written."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from zoo_core.runs.folder import METRICS, RunFolder


def logged(run: RunFolder) -> Iterator[dict[str, Any]]:
    """A packed file and an imported run have no lines."""
    with suppress(FileNotFoundError), (run.path / METRICS).open("rb") as file:
        for line in file:
            with suppress(ValueError):  # it is being written, or a crash cut it short
                yield json.loads(line)


def losses_by_phase(run: RunFolder) -> dict[str, list[float]]:
    """Each phase has a loss of its own, so they are not comparable. Skipped updates may have none."""
    losses: dict[str, list[float]] = {}
    for line in logged(run):
        if line.get("loss") is not None:
            losses.setdefault(line.get("phase", ""), []).append(line["loss"])
    return losses
