"""The run that `--out` names, in a folder or in a bucket."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from zoo_core.config.registry import bare
from zoo_core.runs.folder import RunFolder
from zoo_core.runs.mirror import Upload, mirrored_run
from zoo_core.storage.buckets import is_remote


@contextmanager
def open_run(
    out: str, *, resume: bool, dry_run: bool = False, only_options: bool = False
) -> Iterator[tuple[RunFolder, Upload]]:
    """The folder to work in, and what keeps a bucket up with it."""
    if is_remote(out):
        with mirrored_run(out, resume=resume, dry_run=dry_run, only_options=only_options) as opened:
            yield opened
    else:
        yield RunFolder(Path(out).expanduser()), lambda patience: nullcontext(())


def has_begun(out: str, *, resume: bool) -> bool:
    """Whether there is a run to resume. If there is none, the place must be free."""
    with open_run(out, resume=resume, only_options=True) as (run, _):
        if not (resume and run.exists()):
            run.check_free()
        return run.exists()


def new_folder(recipe: str) -> str:
    name = f"{bare(recipe)}-{time.strftime('%Y%m%d-%H%M%S')}"
    folder = Path("runs", name)
    return f"{folder}-{os.getpid()}" if folder.exists() else str(folder)
