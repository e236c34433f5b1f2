"""A run whose `--out` is in a bucket. It trains in the cache, and a thread keeps the bucket up with that copy."""

import re
import shutil
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

from zoo_core.api.callback import Callback, TrainState
from zoo_core.base.cache import cache_folder, scratch_folder
from zoo_core.base.console import joining_warnings, say, warn
from zoo_core.base.errors import UserError
from zoo_core.base.files import PARTIAL
from zoo_core.runs.checkpoints import MANIFEST
from zoo_core.runs.folder import RunFolder
from zoo_core.runs.layout import (
    ASSETS,
    CHECKPOINTS,
    CONFIG,
    EVENTS,
    EXPORT,
    FINDINGS,
    GIVEN_DATA,
    LEASE,
    METRICS,
    RECORD,
    UNFINISHED,
)
from zoo_core.storage.buckets import Place, Unreachable
from zoo_core.storage.fetching import whole_checkpoints
from zoo_core.storage.lease import Lease, LeaseLost

Upload = Callable[[float], AbstractContextManager[Sequence[Callback]]]
"""Seconds of patience -> a context that uploads while it is open, and all that is left when it closes."""

_STEP = re.compile(rf"{CHECKPOINTS}/step-(\d+)/")
_FOLDERS = (ASSETS, CHECKPOINTS, EXPORT, EVENTS, GIVEN_DATA)
_OF_A_RUN = (RECORD, CONFIG, METRICS, UNFINISHED, *FINDINGS, *(f"{folder}/" for folder in _FOLDERS))
_LONGEST_PAUSE = 10


@contextmanager
def mirrored_run(
    out: str, *, resume: bool, dry_run: bool = False, only_options: bool = False
) -> Iterator[tuple[RunFolder, Upload]]:
    """The folder to work in, which holds all that a resume needs, or just the run's record and options."""
    place = Place(out)
    place.listing(RECORD)  # so that a wrong bucket is found before anything is written, which may create it
    home = RunFolder(cache_folder("runs") / place.id)
    run, unsent = RunFolder(home.path / place.name, place.url), home.path / "unsent"
    lease = Lease(place, LEASE, home.path)
    with home.locked(), nullcontext() if dry_run or only_options else lease.held(), scratch_folder() as scratch:
        objects = {name: tag for name, tag in place.listing().items() if name.startswith(_OF_A_RUN)}
        theirs = RunFolder(scratch, place.url)
        for name in {RECORD, CONFIG} & objects.keys():
            place.get(name, scratch / name)
        if objects and not (theirs.exists() or UNFINISHED in objects):
            raise UserError(
                f"{place.url} holds no run, but a new one would replace its {min(objects)}. Choose another."
            )
        if unsent.exists() and run.exists() and _is_ahead(run, theirs, list(whole_checkpoints(objects))):
            if not resume:
                raise UserError(
                    f"A run for {place.url} waits in {run.path} to be uploaded. Add --resume, or remove it."
                )
        elif theirs.exists() and (only_options or not resume):
            run = theirs
        else:
            unsent.unlink(missing_ok=True)
            shutil.rmtree(run.path, ignore_errors=True)
            if theirs.exists():
                say(f"Fetching the run from {place.url}.")
                for name in sorted(whole_checkpoints(objects), key=lambda name: name == RECORD):
                    place.get(name, run.path / name)
                run.assets.mkdir(exist_ok=True)
        yield run, _Uploader(place, lease, run, unsent, set(objects)).running


def _is_ahead(run: RunFolder, theirs: RunFolder, objects: Sequence[str]) -> bool:
    if not theirs.exists():
        return True
    steps = [int(found[1]) for name in objects if (found := _STEP.match(name))]
    local_steps = [checkpoint.step for checkpoint in run.checkpoints.all()]
    return theirs.record["id"] == run.record["id"] and max(local_steps, default=0) >= max(steps, default=0)


class _Uploader(Callback):
    def __init__(self, place: Place, lease: Lease, run: RunFolder, unsent: Path, there: set[str]) -> None:
        self._place, self._lease, self._run, self._unsent, self._there = place, lease, run, unsent, there
        self._sent = {} if unsent.exists() else self._stamps()  # what was just fetched
        self._wanted, self._closing = threading.Event(), threading.Event()

    def on_start(self, state: TrainState) -> None:
        self._wanted.set()

    def on_step(self, state: TrainState) -> None:
        if self._lease.is_lost:
            state.stop()

    def on_end(self, state: TrainState) -> None:
        if self._lease.is_lost:
            raise LeaseLost

    def on_checkpoint(self, state: TrainState, folder: Path) -> None:
        self._wanted.set()

    @contextmanager
    def running(self, patience: float) -> Iterator[Sequence[Callback]]:
        self._unsent.touch()
        thread = threading.Thread(target=self._keep_up, args=[joining_warnings()], name="zoo-upload", daemon=True)
        thread.start()
        try:
            yield [self]
        finally:  # also after a signal or a failure, since this machine may not be there for the resume
            self._closing.set()
            self._wanted.set()
            thread.join()
            self._finish(patience)

    def _keep_up(self, join_warnings: Callable[[], object]) -> None:
        join_warnings()
        failures = 0
        while self._wanted.wait() and not self._closing.is_set():
            self._wanted.clear()
            try:
                self._send()
                if failures:
                    say(f"Uploading to {self._place.url} works again.")
                failures = 0
                continue
            except Unreachable as error:
                failures += 1
                if failures == 1:
                    warn(f"{error} Training goes on, and the upload will be tried again.")
            except LeaseLost:
                return
            except OSError:  # a checkpoint was pruned meanwhile
                pass
            self._closing.wait(min(2 ** min(failures, 8) / 2, _LONGEST_PAUSE))
            self._wanted.set()

    def _finish(self, patience: float) -> None:
        deadline = time.monotonic() + patience
        while self._run.exists():
            try:
                self._send()
                break
            except LeaseLost:
                raise UserError(
                    f"Another command took over {self._place.url} while this one was out of touch, so this one has "
                    f"stopped writing there. Its local copy is {self._set_aside()}, and --resume with that as --out "
                    "continues it."
                ) from None
            except Unreachable as error:
                if time.monotonic() >= deadline:
                    raise UserError(
                        f"{error} The run is not all uploaded. Its local copy is {self._run.path}, "
                        "and the same command with --resume uploads it."
                    ) from None
                say(f"Waiting up to {patience:.0f} s for {self._place.url}.", once=True)
                time.sleep(min(_LONGEST_PAUSE / 4, patience))
        self._unsent.unlink()

    def _set_aside(self) -> Path:
        """Where it is, the next resume would delete it, or upload it over the other command's work."""
        aside = self._run.path.rename(cache_folder("runs") / f"{self._place.name}-{uuid.uuid4().hex[:8]}")
        self._unsent.unlink()
        return aside

    def _stamps(self) -> dict[str, tuple[int, int]]:
        files = {
            path.relative_to(self._run.path).as_posix(): path for path in self._run.path.rglob("*") if path.is_file()
        }
        kept = [name for name in files if not re.search(r"(^|/)\.|/damaged-", name)]
        return {name: (files[name].stat().st_size, files[name].stat().st_mtime_ns) for name in kept}

    def _send(self) -> None:
        """Uploads what has changed, in an order that leaves a run to resume from, wherever it is cut off."""
        self._lease.renew()  # a machine that was suspended cannot tell how long ago the last renewal was
        stamps, is_new = self._stamps(), RECORD not in self._there
        if is_new:
            self._put(UNFINISHED, self._unsent)

        def turn(name: str) -> tuple[int, int, bool]:
            if found := _STEP.match(name):
                return 2, -int(found[1]), name.endswith(MANIFEST)
            return (1 if is_new else 3, 0, False) if name == RECORD else (0, 0, name == CONFIG)

        for name in sorted((name for name, stamp in stamps.items() if self._sent.get(name) != stamp), key=turn):
            file = self._run.path / name
            if name == METRICS or name.startswith(f"{EVENTS}/"):  # they grow while they are read
                file = shutil.copyfile(file, self._unsent.with_name(METRICS + PARTIAL))
            self._put(name, file)
            self._sent[name] = stamps[name]
        gone = [name for name in self._there - stamps.keys() if name == UNFINISHED or _STEP.match(name)]
        for name in sorted(gone, key=lambda name: not name.endswith(MANIFEST)):
            self._lease.confirm()
            self._place.remove(name)
            self._there.remove(name)

    def _put(self, name: str, file: Path) -> None:
        self._lease.confirm()
        self._place.put(name, file)
        self._there.add(name)
