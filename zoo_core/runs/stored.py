"""What RUN means on the command line: a run folder, or one of its checkpoints."""

from pathlib import Path

import numpy as np

from zoo_core.errors import UserError
from zoo_core.runs.checkpoints import WEIGHTS, Checkpoint
from zoo_core.runs.folder import RunFolder


def is_stored_model(path: Path) -> bool:
    return RunFolder(path).exists() or _is_checkpoint(path)


def _is_checkpoint(path: Path) -> bool:
    return path.is_dir() and path.resolve().parent.name == "checkpoints" and RunFolder(path.resolve().parents[1]).exists()


class StoredModel:
    """One set of weights with the options and assets of its run. Reading it needs none of the run's plugins."""

    def __init__(self, path: Path) -> None:
        if not is_stored_model(path):
            cause = "is not a run: it has no run.json" if path.exists() else "does not exist"
            raise UserError(f"{path} {cause}. Give a folder that `zoo train` wrote, or make one with `zoo import`.")
        self.run = RunFolder(path.resolve().parents[1] if _is_checkpoint(path) else path)
        self.record, self.options, self.assets = self.run.record, self.run.options, self.run.assets
        checkpoint = Checkpoint(path) if _is_checkpoint(path) else self.run.checkpoints.best()
        if checkpoint is None:
            raise UserError(f"{path} has no checkpoint yet. Wait for one, or continue the run with --resume.")
        self._checkpoint = checkpoint
        self.step, self.location, self.file = checkpoint.step, checkpoint.folder, checkpoint.folder / WEIGHTS

    def tensors(self) -> dict[str, np.ndarray]:
        return self._checkpoint.read(WEIGHTS)
