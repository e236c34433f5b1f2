"""The folder of a run. docs/runs.md describes the format."""

import json
import os
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import importlib_metadata
from filelock import FileLock, Timeout

from zoo_core.api.config import Config
from zoo_core.base.errors import UserError
from zoo_core.base.files import json_safe, whole_file, whole_folder, write_json, write_text
from zoo_core.base.text_files import read_json
from zoo_core.config.layers import Layer, read_layer
from zoo_core.config.registry import OUR_PACKAGE
from zoo_core.runs import given_data
from zoo_core.runs.checkpoints import Checkpoints, Tensors
from zoo_core.runs.layout import ASSETS, CHECKPOINTS, CONFIG, EXPORT, GIVEN_DATA, LOCK, METRICS, RECORD, UNFINISHED
from zoo_core.runs.migration import FORMAT, migrate, migrate_record
from zoo_core.storage.buckets import is_remote


class RunFolder:
    def __init__(self, path: Path, name: str = "") -> None:
        self.path, self.name = path, name or str(path)
        self.checkpoints = Checkpoints(path / CHECKPOINTS)

    def exists(self) -> bool:
        return (self.path / RECORD).is_file()

    @property
    def record(self) -> dict[str, Any]:
        record = read_json(self.path / RECORD)
        if not isinstance(record, dict) or not isinstance(record.get("format"), int):
            raise UserError(f"{self.path / RECORD} was not written by zoo. Give the folder of a run.")
        if record["format"] > FORMAT:
            version = record.get("versions", {}).get(OUR_PACKAGE, "a later version")
            raise UserError(
                f"{self.path} is a run of format {record['format']}, and this zoo reads up to format {FORMAT}. "
                f"Upgrade {OUR_PACKAGE} to {version}."
            )
        if absent := [key for key in ("recipe", "packages", "demo", "status", "data") if key not in record]:
            raise UserError(f"{self.path / RECORD} is damaged: it lacks '{absent[0]}'. Copy the run again.")
        return migrate_record(record)

    @property
    def assets(self) -> Path:
        """The folder as it is stored. A task is built from that of `options_and_assets`."""
        return self.path / ASSETS

    def options_and_assets(self) -> tuple[Layer, Path]:
        """The options, and the folder that the task is built from."""
        options = read_layer(self.path / CONFIG)
        if (name := given_data.name_in_run(str(options.get("data.path")))) and (self.path / name).exists():
            options["data.path"] = str(self.path.resolve() / name)
        return migrate(self.record, options, self.assets, self.checkpoints)

    def check_free(self, *, exports: bool = False) -> None:
        """Refuse a place where a new run would overwrite something."""
        if self.exists():
            raise UserError(f"{self.name} already holds a run. Continue it with --resume, or choose another --out.")
        for inner in (path := self.path.resolve(), *path.parents):
            if inner.name in (ASSETS, CHECKPOINTS, GIVEN_DATA) and inner.with_name(RECORD).is_file():
                raise UserError(f"{self.name} lies among the files of the run {inner.parent}. Choose another --out.")
        if self.path.is_file():
            raise UserError(f"{self.path} is a file, and --out needs a folder. Choose another --out.")
        written = [CONFIG, METRICS, ASSETS, CHECKPOINTS, GIVEN_DATA]
        if exports:
            written.append(EXPORT)
        taken = [name for name in written if os.path.lexists(self.path / name)]
        if taken and not (self.path / UNFINISHED).exists():
            raise UserError(
                f"{self.name} holds no run, but a new one would replace its {taken[0]}. Choose another --out."
            )

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The operating system holds the lock, so it cannot outlive its process."""
        lock = FileLock(self.path / LOCK, blocking=False)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout:
            raise UserError(f"Another process is training {self.path}. Wait for it, or choose another --out.") from None
        except OSError as error:
            raise UserError(f"Cannot write to {self.path}: {error.strerror}. Choose another --out.") from error
        try:
            yield
        finally:
            lock.release()

    def create(
        self,
        config: Config,
        assets: Path,
        *,
        base: Mapping[str, Tensors | bytes] | None = None,
        keep_data: bool = True,
        **details: Any,
    ) -> None:
        """run.json comes last: until it is there, the folder counts as empty. `base` has the files of LoRA's base."""
        self.check_free()
        (self.path / UNFINISHED).touch()
        for leftover in (ASSETS, CHECKPOINTS, GIVEN_DATA):
            shutil.rmtree(self.path / leftover, ignore_errors=True)
        with whole_folder(self.assets) as partial:
            shutil.copytree(assets, partial, dirs_exist_ok=True, copy_function=shutil.copyfile)
        if base:
            self.checkpoints.base.write(0, base, {})
        self.write_config(config, keep_data=keep_data)
        write_text(self.path / METRICS, "")
        versions = {entry.package: entry.version for entry in config.entries.values()}
        versions |= {name: importlib_metadata.version(name) for name in (OUR_PACKAGE, "mindspore", "numpy")}
        record = {
            "format": FORMAT,
            "id": uuid.uuid4().hex,
            "recipe": config.name,
            "packages": config.packages,
            "versions": versions,
            "origins": config.origins,
            "given": {},
            "chosen": sorted(config.given),
        }
        write_json(self.path / RECORD, record | {"demo": config.demo, "status": "training", "result": None} | details)
        (self.path / UNFINISHED).unlink()

    def write_config(self, config: Config, *, keep_data: bool = True) -> None:
        """Data from memory is copied in first, so the options never name files that are not there."""
        if keep_data and (name := given_data.keep(config.data.path, self.path)):
            path = f"{self.name}/{name}" if is_remote(self.name) else str(self.path.resolve() / name)
            config = config.changed({"data.path": path})
        write_text(self.path / CONFIG, config.to_toml())

    def finding(self, name: str) -> dict[str, Any]:
        """What cross-validation or tuning has found, if the run began with that."""
        return read_json(self.path / name) if name in self.record.get("findings", ()) else {}

    def update(self, **changes: Any) -> None:
        write_json(self.path / RECORD, self.record | changes)

    def log(self, line: Mapping[str, Any]) -> None:
        with (self.path / METRICS).open("a", encoding="utf-8") as file:
            file.write(json.dumps(json_safe(line)) + "\n")

    def logged(self) -> Iterator[dict[str, Any]]:
        """A packed file and an imported run have no lines."""
        with suppress(FileNotFoundError), (self.path / METRICS).open("rb") as file:
            for line in file:
                with suppress(ValueError):  # it is being written, or a crash cut it short
                    yield json.loads(line)

    def losses_by_phase(self) -> dict[str, list[float]]:
        """Each phase has a loss of its own, so they are not comparable. Skipped updates may have none."""
        losses: dict[str, list[float]] = {}
        for line in self.logged():
            if line.get("loss") is not None:
                losses.setdefault(line.get("phase", ""), []).append(line["loss"])
        return losses

    def rewind_log(self, step: int, *, evaluated: bool) -> None:
        """Drop what a resumed run will log again, and any line that a crash cut short."""
        with whole_file(self.path / METRICS) as partial, partial.open("w", encoding="utf-8") as kept:
            for line in self.logged():
                if line["step"] < step or (line["step"] == step and (evaluated or "metrics" not in line)):
                    kept.write(json.dumps(line) + "\n")
