"""Files of a model on the Hugging Face hub."""

import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import quote

from zoo_core.base.cache import cache_folder
from zoo_core.base.console import say, stderr
from zoo_core.base.errors import UserError, is_disk_full
from zoo_core.weights.formats import READERS
from zoo_core.weights.listings import Listing, remember, remembered
from zoo_core.weights.modelscope import MODELSCOPE

HUGGING_FACE_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*(@\w[\w./-]*)?")
_RETRIES, _RETRIES_WITH_A_COPY = 5, 2
_PASSING_FAULTS = (408, 500, 502, 503, 504)


class HuggingFaceModel:
    """One commit of `NAME` or `NAME@REVISION`: the one that the hub gives now, or without it the one last used."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._name, _, self._asked = source.partition("@")
        self._why_unlisted = ""
        self._listing = self._find()
        self._refused: dict[str, UserError] = {}  # asked for once, so that every reader sees the same files
        self.revision: str = self._listing["revision"]
        """The commit that every file comes from. `NAME@COMMIT` opens the same files again."""

    def is_known(self, name: str) -> bool:
        """Tells whether the model is known to have this file, or known to lack it."""
        return self._listing["files"] is not None or any(self._in_caches(name, self.revision))

    def file(self, name: str) -> Path | None:
        files = self._listing["files"]
        if not self.is_known(name):
            folder = self._cached("config.json", self.revision)
            assert folder is not None
            raise UserError(
                f"The Hugging Face hub did not supply {self._source} ({self._why_unlisted}), and another library may "
                f"have downloaded only a part of it: {name} is not in the cache, and the model may have one. Try again "
                f"with the hub in reach and HF_HUB_OFFLINE unset. If you know that copy to be whole, give its folder "
                f"in place of the name: {folder.parent}"
            )
        path = self._cached(name, self.revision)
        if path is None and files is not None and name in files:
            path = self._download(name)
        if path and files is not None and path.suffix in READERS:  # till now, an earlier commit is of more use offline
            for source in (self._source, f"{self._name}@{self.revision}"):
                remember(source, self._listing)
        return path

    def _find(self) -> Listing:
        """Returns a commit as `revision`, and the names of its `files`: None if the hub never told us."""
        from huggingface_hub import constants

        known = remembered(self._source)
        if known and known["revision"] == self._asked:  # a commit never changes
            return known
        if not known and (config := self._cached("config.json", self._asked or None)):
            known = {"revision": config.parent.name, "files": None}
        try:
            return self._list(has_copy=bool(known and known["files"]))
        except Exception as error:  # the hub's client passes on the errors of whichever HTTP library it uses
            if not known:
                raise self._refusal(error) from error
            self._why_unlisted = _cause(error)
            if not constants.HF_HUB_OFFLINE:
                copy = f"its downloaded commit {known['revision'][:7]}"
                say(f"The Hugging Face hub did not supply {self._source} ({_cause(error)}). Using {copy}.", once=True)
            return known

    def _list(self, *, has_copy: bool) -> Listing:
        """`model_info` would not try again. With a whole copy, the listing is not worth a long wait."""
        from huggingface_hub import constants
        from huggingface_hub.utils import build_hf_headers, hf_raise_for_status, http_backoff  # type: ignore[attr-defined]

        response = http_backoff(
            "GET",
            f"{constants.ENDPOINT}/api/models/{self._name}/revision/{quote(self._asked or 'main', safe='')}",
            max_retries=_RETRIES_WITH_A_COPY if has_copy else _RETRIES,
            retry_on_status_codes=_PASSING_FAULTS if has_copy else (429, *_PASSING_FAULTS),
            retry_on_exceptions=(),
            headers=build_hf_headers(),
            timeout=10,
        )
        hf_raise_for_status(response)
        info = response.json()
        return {"revision": info["sha"], "files": [file["rfilename"] for file in info.get("siblings", ())]}

    def _download(self, name: str) -> Path:
        from huggingface_hub import hf_hub_download
        from huggingface_hub.utils.tqdm import disable_progress_bars

        if name in self._refused:
            raise self._refused[name]
        say(f"Downloading {name} of {self._source} from the Hugging Face hub.")
        if not stderr().is_terminal:
            disable_progress_bars()
        try:
            return Path(hf_hub_download(self._name, name, revision=self.revision, cache_dir=_download_folder()))
        except Exception as error:
            if is_disk_full(error):  # no fault of the hub
                raise
            self._refused[name] = self._refusal(error)
            raise self._refused[name] from error

    def _cached(self, name: str, revision: str | None) -> Path | None:
        return next((Path(found) for found in self._in_caches(name, revision) if isinstance(found, str)), None)

    def _in_caches(self, name: str, revision: str | None) -> list[object]:
        """Returns for each cache a path, None, or the client's mark for a file that the hub says is absent."""
        from huggingface_hub import try_to_load_from_cache

        try:
            folders = None, _download_folder()
            return [try_to_load_from_cache(self._name, name, cache_dir=each, revision=revision) for each in folders]
        except ValueError:  # not a valid name
            return []

    def _refusal(self, error: Exception) -> UserError:
        from huggingface_hub import constants, errors

        status = getattr(_response(error), "status_code", None)
        if isinstance(error, errors.GatedRepoError):
            return UserError(
                f"{self._name} is a gated model. Accept its terms on its page of the Hugging Face hub, "
                "and set HF_TOKEN to an access token of that account."
            )
        if isinstance(error, errors.RevisionNotFoundError):
            return UserError(
                f"{self._name} has no revision '{self._asked}' on the Hugging Face hub. "
                "After the @, give a branch, a tag or a commit."
            )
        if status == 429:
            remedy = "It limits the rate of requests: try again later, or set HF_TOKEN, which raises the limit."
        elif status in (401, 403, 404):
            remedy = "Check the name. For a private model, set HF_TOKEN to an access token that may read it."
        elif constants.HF_HUB_OFFLINE:
            remedy = "Unset HF_HUB_OFFLINE."
        else:
            remedy = (
                "Check the name and the network (HF_ENDPOINT names a mirror). If ModelScope is in reach, find the "
                f"model there, and name it as in --init-from {MODELSCOPE}OWNER/NAME."
            )
        return UserError(
            f"'{self._source}' is no file or folder here, and the Hugging Face hub did not supply it "
            f"({_cause(error)}). {remedy} Or get the model's folder another way and give its path."
        )


def _response(error: BaseException) -> Any:
    """Returns the hub's answer. A failed download has it in its cause."""
    return getattr(error, "response", None) or getattr(error.__cause__, "response", None)


def _cause(error: Exception) -> str:
    response = _response(error)
    return type(error.__cause__ or error).__name__ if response is None else f"HTTP {response.status_code}"


def _download_folder() -> Path | None:
    """zoo reads the user's own Hugging Face cache, but writes there only if they have said where it is."""
    return None if os.environ.get("HF_HOME") or os.environ.get("HF_HUB_CACHE") else cache_folder("huggingface")
