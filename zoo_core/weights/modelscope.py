"""Files of a model on ModelScope."""

import io
import re
import sys
from contextlib import redirect_stderr
from pathlib import Path
from typing import TYPE_CHECKING

from zoo_core.base.cache import cache_folder
from zoo_core.base.console import say, stderr
from zoo_core.base.errors import UserError, is_disk_full, missing_extra
from zoo_core.base.files import digest
from zoo_core.weights.formats import READERS
from zoo_core.weights.listings import Listing, remember, remembered

if TYPE_CHECKING:
    from modelscope_hub import HubApi

MODELSCOPE = "modelscope:"
_SOURCE = re.compile(MODELSCOPE + r"(\w[\w.-]*/\w[\w.-]*)(?:@(\w[\w./-]*))?")


class ModelScopeModel:
    """`modelscope:OWNER/NAME[@REVISION]` as the hub lists it now, or without the hub as it was last used.

    The client tells no commit. So each file is checked against the listing's checksum, and is kept under it.
    """

    def __init__(self, source: str) -> None:
        if not (found := _SOURCE.fullmatch(source)):
            raise UserError(
                f"'{source}' is not the name of a model on ModelScope. Write {MODELSCOPE}OWNER/NAME, as the address of "
                "its page ends, and if you wish @ and a branch or a tag."
            )
        self._source, self._name, self._revision = source, found[1], found[2]
        self._client = _client()
        self._refused: dict[str, UserError] = {}  # asked for once, so that every reader sees the same files
        self._files = self._find()

    def is_known(self, name: str) -> bool:
        return True  # there is always a listing

    def file(self, name: str) -> Path | None:
        if name not in self._files:
            return None
        folder = cache_folder("modelscope") / digest([self._name, name, self._files[name]])
        if not (folder / name).is_file():
            self._download(name, folder)
        if Path(name).suffix in READERS:  # till now, an earlier listing is of more use offline
            remember(self._source, self._files)
        return folder / name

    def _find(self) -> Listing:
        try:
            listed = self._client.list_repo_files(self._name, "model", revision=self._revision)
        except Exception as error:  # an answer that is not the hub's, as from a proxy, raises none of its own errors
            if not (known := remembered(self._source)):
                raise self._refusal(error) from error
            say(f"ModelScope did not supply {self._name} ({_cause(error)}). Using the downloaded copy.", once=True)
            return known
        return {
            file.path: {"sha256": file.sha256, "size": file.size}
            for file in listed
            if not file.is_dir and not Path(file.path).anchor and ".." not in Path(file.path).parts
        }

    def _download(self, name: str, folder: Path) -> None:
        if name in self._refused:
            raise self._refused[name]
        say(f"Downloading {name} of {self._name} from ModelScope.")
        try:
            with redirect_stderr(sys.stderr if stderr().is_terminal else io.StringIO()):  # its bar has no switch
                self._client.download_file(
                    self._name,
                    "model",
                    name,
                    revision=self._revision,
                    cache_dir=folder.parent,
                    local_dir=folder,
                    expected_sha256=self._files[name]["sha256"],
                    file_size=self._files[name]["size"],
                )
        except Exception as error:
            if is_disk_full(error):  # no fault of the hub
                raise
            self._refused[name] = self._refusal(error)
            raise self._refused[name] from error

    def _refusal(self, error: Exception) -> UserError:
        from modelscope_hub.errors import FileIntegrityError

        status = getattr(error, "status_code", None)
        if isinstance(error, FileIntegrityError):
            remedy = "A file is not the one that it listed, as when a model is updated during a download. Try again."
        elif status == 429:
            remedy = "It limits the rate of requests: try again later."
        elif status in (400, 401, 403, 404):
            asked = "the name, and the branch or tag after the @" if self._revision else "the name"
            remedy = f"Check {asked}. For a private model, set MODELSCOPE_API_TOKEN to a token that may read it."
        else:
            remedy = (
                "Check the network (MODELSCOPE_ENDPOINT names another site of ModelScope). If Hugging Face is in "
                "reach, or a mirror of it that HF_ENDPOINT names, give the name that the model has there."
            )
        return UserError(
            f"ModelScope did not supply {self._source.removeprefix(MODELSCOPE)} ({_cause(error)}). {remedy} "
            "Or get the model's folder another way and give its path."
        )


def _client() -> "HubApi":
    try:
        from modelscope_hub import HubApi, HubConfig
    except ImportError:
        raise missing_extra("A model from ModelScope", "modelscope", "modelscope-hub") from None
    return HubApi(HubConfig())  # its default one reads the variables only once


def _cause(error: Exception) -> str:
    status = getattr(error, "status_code", None)
    return f"HTTP {status}" if status else type(error).__name__
