"""What `--init-from` and `--teacher` name: a run, a Hugging Face name or folder, or a weights file."""

import re
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from zoo_core.data.text_files import read_json
from zoo_core.errors import UserError, a_few
from zoo_core.folders import digest, sha256
from zoo_core.runs.stored import StoredModel, is_stored_model
from zoo_core.storage.fetching import local_model
from zoo_core.weights.formats import READERS, read_weights
from zoo_core.weights.hub import HubModel

_USUAL_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)


class Weights:
    """Tensors under the names that they were saved with, and the files that come with them."""

    def __init__(self, source: str) -> None:
        self.name = source
        self.options: Mapping[str, Any] | None = None
        """If zoo made these weights, the options of their run by dotted key."""
        self._file: Callable[[str], Path | None] = self._beside
        self._stored: StoredModel | None = None
        path = local_model(source)
        if is_stored_model(path):
            self._stored = StoredModel(path)
            self.options, self._folder, self.files = self._stored.options, self._stored.assets, [self._stored.file]
        elif path.is_file():
            self._folder, self.files = path.parent, [path]
        elif path.is_dir():
            self._folder = path
            self.files = self._usual_files() or _only_weights_file(path)
        elif re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", source) and not _meant_as_path(path):
            self._file = HubModel(source).file
            self.files = self._usual_files()
            if not self.files:
                raise UserError(
                    f"No weights of {source} were found in a format that zoo reads, or none are downloaded."
                )
        else:
            raise UserError(f"There is no run, folder or weights file {source}. Check the path.")

    @cached_property
    def tensors(self) -> Mapping[str, np.ndarray]:
        if self._stored is not None:
            return self._stored.tensors()
        return {name: tensor for file in self.files for name, tensor in read_weights(file).items()}

    @cached_property
    def fingerprint(self) -> str:
        return digest([sha256(file) for file in self.files])

    def file(self, name: str) -> Path | None:
        """A file that comes with the weights, such as `vocab.txt`, if there is one."""
        return self._file(name)

    def _beside(self, name: str) -> Path | None:
        return self._folder / name if (self._folder / name).is_file() else None

    def _usual_files(self) -> list[Path]:
        main = next(filter(None, map(self.file, _USUAL_FILES)), None)
        if main is None or main.suffix != ".json":
            return [main] if main else []
        names = sorted(set(read_json(main).get("weight_map", {}).values()))
        shards = {name: self.file(name) for name in names}
        if missing := [name for name, shard in shards.items() if shard is None]:
            raise UserError(f"{main} names files that are not there: {a_few(missing)}. Download or copy them too.")
        return [shard for shard in shards.values() if shard]


def _meant_as_path(path: Path) -> bool:
    return path.suffix in READERS or (len(path.parts) > 1 and path.parent.is_dir())


def _only_weights_file(folder: Path) -> list[Path]:
    files = sorted(path for path in folder.iterdir() if path.suffix in READERS)
    files = [path for path in files if "weights" in path.stem] or files
    if len(files) != 1:
        found = f"several weights files ({a_few(file.name for file in files)})" if files else "no run and no weights"
        raise UserError(f"{folder} holds {found}. Give the path of a run, of a model's folder or of one weights file.")
    return files
