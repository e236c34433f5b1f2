"""Progress bars: live on a terminal, and a line a minute in a log file."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.progress import BarColumn, MofNCompleteColumn, Progress, ProgressColumn, TextColumn, TimeRemainingColumn

from zoo_core.base.console import is_muted, say, stderr

SECONDS_BETWEEN_LINES = 60


def new_bar(*columns: ProgressColumn) -> Progress:
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=None),
        MofNCompleteColumn(),
        *columns,
        console=stderr(),
        transient=True,
        refresh_per_second=2,
        redirect_stdout=False,
        disable=is_muted() or not stderr().is_interactive,
    )


@contextmanager
def row_progress(doing: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Yields a function to call with each number of rows done."""
    done, last_line = 0, time.monotonic()
    with new_bar(TimeRemainingColumn()) as bar:
        task = bar.add_task(doing, total=total)

        def advance(rows: int) -> None:
            nonlocal done, last_line
            done += rows
            bar.advance(task, rows)
            if bar.disable and time.monotonic() - last_line > SECONDS_BETWEEN_LINES:
                say(f"{doing}: {done:,}{f' of {total:,}' if total else ''} rows")
                last_line = time.monotonic()

        yield advance
