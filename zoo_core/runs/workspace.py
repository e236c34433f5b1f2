"""Where cross-validation and tuning work before their run exists, so that they can be resumed. It goes afterwards."""

import json
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from zoo_core.base.cache import cache_folder
from zoo_core.base.errors import UserError, a_few
from zoo_core.base.files import whole_file, write_json
from zoo_core.base.text_files import read_json
from zoo_core.config.layers import Layer, merged
from zoo_core.config.registry import bare
from zoo_core.runs import given_data
from zoo_core.runs.folder import RunFolder
from zoo_core.runs.layout import FINDINGS, RECORD, WORKSPACE
from zoo_core.runs.resolve import located
from zoo_core.storage.buckets import Place, is_remote

_REQUEST = "request.json"
_FREE = ("train.device", "train.mode", "train.save_every", "train.log_every", "export.", "callbacks.")


class Workspace:
    """It lies inside the run's folder, or for a run in a bucket, in the cache."""

    def __init__(self, out: str) -> None:
        self._out = out
        self.path = (cache_folder("runs") / Place(out).id if is_remote(out) else Path(out).expanduser()) / WORKSPACE

    def exists(self) -> bool:
        return (self.path / _REQUEST).is_file()

    @contextmanager
    def opened(self, command: str, recipe: str, user: Sequence[Layer], *, resume: bool) -> Iterator[Layer]:
        """Yields the user's options, in which those that began the work stay if they are not given again."""
        if not self.exists():
            for name in (*FINDINGS, WORKSPACE):
                if (taken := self.path.with_name(name)).is_file() or any(taken.glob("[!.]*")):
                    raise UserError(f"{self._out} holds no run, but this would replace {taken}. Choose another --out.")
        elif not resume:
            raise UserError(f"{self._out} holds an unfinished run. Continue it with --resume, or choose another --out.")
        with RunFolder(self.path).locked():
            given = json.loads(json.dumps(merged([located(layer) for layer in user]), default=os.fspath))
            if not self.exists():
                write_json(self.path / _REQUEST, {"command": command, "recipe": recipe, "options": given})
            try:
                yield self._options(command, recipe, given)
            except UserError:
                if not (self.findings() or any(self.path.glob(f"*/{RECORD}"))):  # the mended command starts afresh
                    self.remove()
                raise

    def _options(self, command: str, recipe: str, given: Layer) -> Layer:
        request = read_json(self.path / _REQUEST)
        if (request["command"], bare(request["recipe"])) != (command, bare(recipe)):
            began = f"zoo {request['command']} {request['recipe']}"
            raise UserError(f"{self._out} was begun by `{began}`. Resume it with that, or choose another --out.")
        before, now = _comparable(request["options"]), _comparable(given)
        if changed := [key for key in now if not key.startswith(_FREE) and before.get(key) != now[key]]:
            differences = a_few(f"{key} was {before.get(key, 'not given')} and is now {now[key]}" for key in changed)
            raise UserError(f"Cannot resume {self._out} with other options: {differences}. Choose another --out.")
        options = request["options"] | given
        if name := given_data.name_in_run(str(options.get("data.path"))):
            if "data.path" in given:
                given_data.keep(given["data.path"], self.path)
            options["data.path"] = str(self.path.resolve() / name)
        return options

    def findings(self) -> list[str]:
        return [name for name in FINDINGS if (self.path / name).is_file()]

    def hand_findings_to(self, run: RunFolder) -> None:
        for name in self.findings():
            with whole_file(run.path / name) as partial:
                shutil.copyfile(self.path / name, partial)

    def remove(self) -> None:
        if self.exists():
            shutil.rmtree(self.path, ignore_errors=True)
            with suppress(OSError):  # it holds the run, or files of the user's
                self.path.parent.rmdir()


def _comparable(options: Layer) -> dict[str, str]:
    """A flag gives a number where `--set` gives its text, and data from memory lies in another place each time."""
    return {key: given_data.name_in_run(str(value)) or str(value) for key, value in options.items()}
