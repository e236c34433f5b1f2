"""Files of a model on the Hugging Face hub."""

import json
import os
from pathlib import Path

from zoo_core.console import say, stderr
from zoo_core.errors import UserError
from zoo_core.folders import cache_folder, cached_folder, digest, write_json


class HubModel:
    """Asks the hub once which files a model has, and after that works offline with whatever was downloaded."""

    def __init__(self, name: str) -> None:
        self._name = name
        try:
            folder = cached_folder("hub-listings", digest(name), self._list)
            self._listing = json.loads((folder / "listing.json").read_text(encoding="utf-8"))
        except Exception as error:  # the hub's client passes on the errors of whichever HTTP library it uses
            if self._cached("config.json", None) is None:
                raise self._unreachable(error) from error
            self._listing = {"revision": None, "files": None}

    def file(self, name: str) -> Path | None:
        from huggingface_hub import hf_hub_download
        from huggingface_hub.utils.tqdm import disable_progress_bars

        revision, files = self._listing["revision"], self._listing["files"]
        cached = self._cached(name, revision)
        if cached or files is None or name not in files:
            return cached
        say(f"Downloading {name} of {self._name} from the Hugging Face hub.")
        if not stderr().is_terminal:
            disable_progress_bars()
        try:
            return Path(hf_hub_download(self._name, name, revision=revision, cache_dir=_download_folder()))
        except Exception as error:
            raise self._unreachable(error) from error

    def _list(self, folder: Path) -> None:
        from huggingface_hub import model_info

        info = model_info(self._name, timeout=30)
        write_json(folder / "listing.json", {"revision": info.sha, "files": [f.rfilename for f in info.siblings or ()]})

    def _cached(self, name: str, revision: str | None) -> Path | None:
        from huggingface_hub import try_to_load_from_cache

        for folder in (None, _download_folder()):
            try:
                found = try_to_load_from_cache(self._name, name, cache_dir=folder, revision=revision)
            except ValueError:  # not a valid name
                return None
            if isinstance(found, str):
                return Path(found)
        return None

    def _unreachable(self, error: Exception) -> UserError:
        status = getattr(getattr(error, "response", None), "status_code", None)
        return UserError(
            f"'{self._name}' is no file or folder here, and the Hugging Face hub did not supply it "
            f"({f'HTTP {status}' if status else type(error).__name__}). Check the name and the network (HF_ENDPOINT "
            "names a mirror), or get the model's folder another way and give its path."
        )


def _download_folder() -> Path | None:
    """zoo reads the user's own Hugging Face cache, but writes there only if they have said where it is."""
    return None if os.environ.get("HF_HOME") or os.environ.get("HF_HUB_CACHE") else cache_folder("huggingface")
