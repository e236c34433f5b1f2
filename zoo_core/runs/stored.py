"""What RUN means on the command line: a run folder, one of its checkpoints, or a packed file."""

import os
import posixpath
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from zoo_core.api.lora import LoraWeights
from zoo_core.base.console import say
from zoo_core.base.errors import UserError
from zoo_core.base.text_files import read_json
from zoo_core.runs import given_data
from zoo_core.runs.checkpoints import ADAPTER, MANIFEST, PROBES, WEIGHTS, Checkpoint
from zoo_core.runs.folder import RunFolder
from zoo_core.runs.lora import merged_weights
from zoo_core.runs.packed import is_packed, read_packed, without_weights
from zoo_core.runs.result import Result
from zoo_core.storage.buckets import is_remote
from zoo_core.storage.fetching import local_model
from zoo_core.weights.sources import Weights


def open_weights(source: str) -> Weights:
    """What `--init-from` or `--teacher` names."""
    path = local_model(source)
    _refuse_lone_adapter(source, path)
    return Weights(source, path, StoredModel(path) if is_stored_model(path) else None)


def is_stored_model(path: Path) -> bool:
    return RunFolder(path).exists() or _is_checkpoint(path) or is_packed(path)


def _is_checkpoint(path: Path) -> bool:
    return (
        path.is_dir() and path.resolve().parent.name == "checkpoints" and RunFolder(path.resolve().parents[1]).exists()
    )


def _refuse_lone_adapter(source: str, path: Path) -> None:
    folder = path.parent if path.name == ADAPTER else path
    if (folder / ADAPTER).is_file() and (folder / MANIFEST).is_file() and not _is_checkpoint(path):
        raise UserError(
            f"{source} holds only a LoRA adapter, whose base weights are in its run. Give that run, or the "
            "checkpoint's folder inside it. `zoo export RUN --format ckpt` writes the merged weights as one file."
        )


class StoredModel:
    """One set of weights with the options and assets of its run."""

    def __init__(self, source: str | os.PathLike[str], average: int = 1) -> None:
        self.source, self._local = os.fspath(source), local_model(os.fspath(source))
        path = self._local
        _refuse_lone_adapter(self.source, path)
        if not is_stored_model(path):
            cause = "has no run.json" if path.is_dir() else "does not exist"
            cause = "is not a run, or is damaged" if path.is_file() else cause
            raise UserError(
                f"{self.source} {cause}. Give a folder that `zoo train` wrote, or make one with `zoo import`."
            )
        self.path = path.resolve().parents[1] if _is_checkpoint(path) else path
        self.is_packed = path.is_file()
        self.run = RunFolder(without_weights(path) if self.is_packed else self.path)
        self.record = self.run.record
        self.options, self.assets = self.run.options_and_assets()
        kept = given_data.name_in_run(str(self.options.get("data.path")))
        if kept and is_remote(self.source) and not self.is_packed:  # it stays in the bucket until a command reads it
            self.options["data.path"] = self.shown(self.path / kept)
        self._checkpoint = Checkpoint(path) if _is_checkpoint(path) else self.run.checkpoints.best()
        self._averaged = self._last(average, _is_checkpoint(path)) if average != 1 else []
        self._checkpoint = self._averaged[-1] if self._averaged else self._checkpoint
        if self._checkpoint is not None:
            self.step, self.location = self._checkpoint.step, self._checkpoint.folder
            self.file = self.location / self._checkpoint.weights_name
        elif "packed" in self.record:
            self.step, self.location, self.file = self.record["packed"]["step"], path, path
        else:
            raise UserError(f"{path} has no checkpoint yet. Wait for one, or continue the run with --resume.")

    @property
    def is_averaged(self) -> bool:
        return bool(self._averaged)

    @property
    def result(self) -> Result | None:
        """The run's result, if it is of these very weights."""
        stored = self.record["result"]
        if not (stored and stored["checkpoint"]) or self.is_averaged:
            return None
        return Result(**stored) if Checkpoint(Path(stored["checkpoint"])).step == self.step else None

    def shown(self, path: Path) -> str:
        """A path of this run as the user would write it."""
        if not is_remote(self.source):
            return str(path)
        relative = os.path.relpath(path.resolve(), self._local.resolve())
        return posixpath.normpath(f"{self.source}/{relative}").replace(":/", "://", 1)

    @property
    def data(self) -> list[str]:
        """Where the run's options say that its data is."""
        places = [place for key in ("data.path", "data.train", "data.dev") if (place := self.options.get(key))]
        return places + [part for place in places if "," in place for part in place.split(",") if Path(part).exists()]

    def probes(self) -> dict[str, Any] | None:
        if self._checkpoint:
            return self._checkpoint.probes()
        return read_json(file) if (file := self.run.path / PROBES).exists() else None

    def tensors(self) -> Mapping[str, np.ndarray]:
        return self.read()[0]

    def read(self) -> tuple[dict[str, np.ndarray], LoraWeights | None]:
        """Returns the weights by their paths, and the adapter that has been merged into them, if there is one."""
        if self._checkpoint is None:
            return dict(read_packed(self.file)), None
        if self._averaged:
            say(f"Averaging the checkpoints of steps {', '.join(str(each.step) for each in self._averaged)}.")
        if self.file.name == ADAPTER:
            return merged_weights(self._averaged or [self._checkpoint])
        return self._mean() if self._averaged else self._checkpoint.read(WEIGHTS), None

    def _mean(self) -> dict[str, np.ndarray]:
        totals: dict[str, np.ndarray] = {}
        for checkpoint in self._averaged:
            last = checkpoint.read(WEIGHTS)
            totals |= {name: totals.get(name, 0) + values.astype(np.float64) for name, values in last.items()}
        return {name: np.asarray(totals[name] / len(self._averaged), values.dtype) for name, values in last.items()}

    def _last(self, count: int, up_to_named: bool) -> list[Checkpoint]:
        kept = self.run.checkpoints.all()
        if up_to_named and self._checkpoint:
            kept = [each for each in kept if each.step <= self._checkpoint.step]
        if not 1 <= count <= len(kept):
            raise UserError(
                f"Cannot average {count} checkpoints: {self.path} has {len(kept)}. "
                "Training keeps more with --save-every N and --set train.keep=K."
            )
        return kept[-count:]
