"""Checkpoints: written under another name, synced and renamed, and verified by checksum when they are read."""

import json
import math
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from zoo_core.base.console import warn
from zoo_core.base.errors import UserError
from zoo_core.base.files import PARTIAL, digest, json_safe, sha256, whole_folder, write_json
from zoo_core.weights.formats import read_weights

WEIGHTS, STATE, MANIFEST = "weights.safetensors", "state.safetensors", "manifest.json"
PROBES = "probes.json"
# With LoRA, a checkpoint has ADAPTER in place of WEIGHTS, and the folder BASE beside it has the rest.
ADAPTER, BASE = "adapter.safetensors", "base"
_NAME = re.compile(r"step-(\d+)")

Tensors = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Checkpoint:
    folder: Path

    @property
    def manifest(self) -> dict[str, Any]:
        try:
            manifest = json.loads((self.folder / MANIFEST).read_text(encoding="utf-8"))
        except (OSError, ValueError):
            manifest = None
        if not (isinstance(manifest, dict) and manifest.keys() >= {"step", "files", "progress"}):
            raise Damaged(self.folder, f"{MANIFEST} is missing or unreadable")
        if manifest.get("checksum") != _sealed(manifest)["checksum"]:
            raise Damaged(self.folder, f"{MANIFEST} has the wrong checksum")
        return manifest

    @property
    def step(self) -> int:
        named = _NAME.fullmatch(self.folder.name)
        return int(named[1]) if named else self.manifest["step"]

    @property
    def weights_name(self) -> str:
        return ADAPTER if ADAPTER in self.manifest["files"] else WEIGHTS

    def verify(self, name: str) -> None:
        path, expected = self.folder / name, self.manifest["files"].get(name, {})
        if not path.is_file():
            raise Damaged(self.folder, f"{name} is missing")
        if path.stat().st_size != expected.get("size"):
            raise Damaged(self.folder, f"{name} has the wrong size")
        if sha256(path) != expected.get("sha256"):
            raise Damaged(self.folder, f"{name} has the wrong checksum")

    def read(self, name: str) -> dict[str, np.ndarray]:
        self.verify(name)
        return read_weights(self.folder / name)

    def probes(self) -> dict[str, Any] | None:
        """The inputs and answers that the checkpoint keeps, if it keeps any."""
        if PROBES not in self.manifest["files"]:
            return None
        self.verify(PROBES)
        return json.loads((self.folder / PROBES).read_bytes())

    def write(self, step: int, files: Mapping[str, Tensors | bytes], progress: Mapping[str, Any]) -> None:
        with whole_folder(self.folder) as partial:
            listed = {}
            for name, content in files.items():
                try:
                    if isinstance(content, bytes):
                        (partial / name).write_bytes(content)
                    else:
                        safetensors.numpy.save_file(dict(content), partial / name)
                except safetensors.SafetensorError as error:
                    raise UserError(
                        f"Cannot write {self.folder}: {error}. Make room or mend the permissions; "
                        "the run goes on from its last checkpoint with --resume."
                    ) from error
                listed[name] = {"size": (partial / name).stat().st_size, "sha256": sha256(partial / name)}
                (partial / name).chmod(partial.stat().st_mode & 0o666)  # safetensors ignores the umask
            write_json(partial / MANIFEST, _sealed({"step": step, "files": listed, "progress": progress}))


def _sealed(manifest: dict[str, Any]) -> dict[str, Any]:
    """The files have checksums, and so must the step and the progress, which only the manifest holds."""
    content = json.loads(json.dumps(json_safe([manifest["step"], manifest["progress"]])))
    return manifest | {"checksum": digest(content)}


class Damaged(UserError):
    def __init__(self, folder: Path, cause: str) -> None:
        super().__init__(
            f"The checkpoint {folder} is damaged: {cause}. Name another folder in {folder.parent}, "
            "or train again from the last whole one with --resume."
        )
        self.folder, self.cause = folder, cause


class Checkpoints:
    """The checkpoints of one run. Each records its own score, so there is no index that a crash could leave stale."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.base = Checkpoint(folder / BASE)

    def all(self) -> list[Checkpoint]:
        folders = [path for path in self._folder.glob("step-*") if _NAME.fullmatch(path.name)]
        return sorted(map(Checkpoint, folders), key=lambda checkpoint: checkpoint.step)

    def best(self) -> Checkpoint | None:
        """The one with the best score; else the last. Few rows give many equal scores, so then the loss decides."""
        checkpoints, ranks = self.all(), {}
        for each in checkpoints:
            if (progress := each.manifest["progress"]).get("score") is not None:
                loss = progress["metrics"].get("loss")
                ranks[each] = progress["score"], -math.inf if loss is None else -loss
        return max(ranks, key=ranks.__getitem__) if ranks else next(reversed(checkpoints), None)

    def last_whole(self) -> Checkpoint | None:
        """The checkpoint to resume from. Damaged ones are set aside under another name."""
        whole = None
        for checkpoint in reversed(self.all()):
            try:
                names = checkpoint.manifest["files"]
                if whole is None:
                    for name in names:
                        checkpoint.verify(name)
                    whole = checkpoint
            except Damaged as damage:
                aside = self._folder / f"damaged-{checkpoint.folder.name}"
                shutil.rmtree(aside, ignore_errors=True)
                checkpoint.folder.rename(aside)
                warn(f"The checkpoint of step {checkpoint.step} is damaged ({damage.cause}), and was moved to {aside}.")
        return whole

    def save(self, step: int, files: Mapping[str, Tensors | bytes], progress: Mapping[str, Any]) -> Checkpoint:
        checkpoint = Checkpoint(self._folder / f"step-{step}")
        if checkpoint.folder.is_dir():  # the same weights, scored since they were saved
            write_json(checkpoint.folder / MANIFEST, _sealed(checkpoint.manifest | {"progress": progress}))
            return checkpoint
        checkpoint.write(step, files, progress)
        return checkpoint

    def prune(self, keep: int) -> None:
        best = self.best()
        for checkpoint in self.all()[:-keep]:
            if checkpoint != best:  # renamed first, so that a crash cannot leave half of one under a real name
                checkpoint.folder.rename(self._folder / f".old-{checkpoint.folder.name}{PARTIAL}")
        for leftover in self._folder.glob(f".*{PARTIAL}"):
            shutil.rmtree(leftover)
