"""What `--init-from` and `--teacher` name: a run, a model on a hub, a folder, or a weights file."""

from collections.abc import Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from zoo_core.base.errors import UserError, a_few
from zoo_core.base.files import digest, sha256
from zoo_core.base.text_files import read_json
from zoo_core.weights.formats import READERS, read_lazily, read_weights
from zoo_core.weights.huggingface import HUGGING_FACE_NAME, HuggingFaceModel
from zoo_core.weights.lazy import LazyTensors
from zoo_core.weights.modelscope import MODELSCOPE, ModelScopeModel

_USUAL_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)


class StoredWeights(Protocol):
    """A checkpoint of a run."""

    options: dict[str, Any]
    assets: Path
    file: Path

    def tensors(self) -> Mapping[str, np.ndarray]: ...


class Weights:
    """Tensors under the names that they were saved with, and the files that come with them.

    A model on the hub downloads each file when it is first asked for, so read its settings before its `tensors`.
    """

    def __init__(self, source: str, path: Path, run: StoredWeights | None = None) -> None:
        """`path` is where `source` is, or would be, on this machine."""
        self.name, self._stored = source, run
        self.options: Mapping[str, Any] | None = None
        """If zoo made these weights, the options of their run by dotted key."""
        self.revision: str | None = None
        """For a model on the Hugging Face hub, the commit that its files are from."""
        self._hub: HuggingFaceModel | ModelScopeModel | None = None
        if run is not None:
            self.options, self._folder, self.files = run.options, run.assets, [run.file]
        elif path.is_file():
            self._folder, self.files = path.parent, [path]
        elif path.is_dir():
            self._folder = path
            self.files = self._usual_files() or _only_weights_file(path)
        elif source.startswith(MODELSCOPE):
            self._hub = ModelScopeModel(source)
        elif HUGGING_FACE_NAME.fullmatch(source) and not _meant_as_path(Path(source.partition("@")[0])):
            self._hub = HuggingFaceModel(source)
            self.revision = self._hub.revision
        else:
            raise UserError(f"There is no run, folder or weights file {source}. Check the path.")

    @cached_property
    def files(self) -> list[Path]:
        """The files of the tensors. Only a model on the hub has yet to find them."""
        if files := self._usual_files():
            return files
        raise UserError(f"No weights of {self.name} were found in a format that zoo reads, or none are downloaded.")

    @cached_property
    def tensors(self) -> Mapping[str, np.ndarray]:
        """The tensors by their saved names. They are read, and if need be downloaded, on first use."""
        if self._stored is not None:
            return self._stored.tensors()
        return {name: tensor for file in self.files for name, tensor in read_weights(file).items()}

    def lazy_tensors(self) -> Mapping[str, np.ndarray]:
        """Returns `tensors` without keeping them. From safetensors files, each is read only when it is asked for."""
        if self._stored is not None:
            return self._stored.tensors()
        shards = [read_lazily(file) for file in self.files]
        return LazyTensors({name: partial(shard.__getitem__, name) for shard in shards for name in shard})

    @cached_property
    def model_type(self) -> str:
        """The `model_type` in the config.json of a model from Hugging Face. For other weights it is empty."""
        file = None if self._stored else self.spare_file("config.json")
        try:
            config = read_json(file) if file else None
        except UserError:  # a file of that name may be anything, and an adapter that needs it reports the fault
            return ""
        return str(config.get("model_type") or "") if isinstance(config, dict) else ""

    @cached_property
    def fingerprint(self) -> str:
        """A text that changes whenever the tensors do."""
        return digest([sha256(file) for file in self.files])

    def file(self, name: str) -> Path | None:
        """Returns a file that comes with the weights, such as `vocab.txt`, if there is one.

        It raises UserError if that cannot be told, as for a model that another library has downloaded in part.
        """
        if self._hub:
            return self._hub.file(name)
        return self._folder / name if (self._folder / name).is_file() else None

    def spare_file(self, name: str) -> Path | None:
        """`file`, for one that changes no result by being overlooked. If it cannot be told to be there, it is not."""
        return None if self._hub and not self._hub.is_known(name) else self.file(name)

    def _usual_files(self) -> list[Path]:
        main = next(filter(None, map(self.spare_file, _USUAL_FILES)), None)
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
