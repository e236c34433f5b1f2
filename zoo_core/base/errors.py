"""The errors that zoo reports without a traceback."""

import difflib
import errno
import json
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager


class UserError(Exception):
    """Something that the user can mend. The message gives the cause and the remedy; `zoo` exits with 2."""


class MissingLabels(UserError):
    """Data that must be trained or scored on has no labels."""

    def __init__(self, file: object) -> None:
        super().__init__(
            f"{file}: the labels are missing, so it cannot be trained or scored on. "
            "Give a file with labels, or use `zoo predict` on this one."
        )


class Unsuited(UserError):
    """A command or an option asks for something that this kind of task or data does not have."""


class DataError(UserError):
    """An error from code that does not know which data set it serves, and so which options the user has."""

    def __init__(self, message: str, remedies: Mapping[str, str] | None = None) -> None:
        """`remedies` holds a further sentence for each `data` option that could help."""
        super().__init__(message)
        self.remedies = remedies or {}


@contextmanager
def offering_options_of(dataset: object) -> Iterator[None]:
    """Completes a DataError with the remedies whose options this data set has."""
    try:
        yield
    except DataError as error:
        offered = [remedy for option, remedy in error.remedies.items() if hasattr(dataset, option)]
        raise UserError(" ".join([str(error), *offered])) from error


class WorkerError(RuntimeError):
    """A worker failed or was lost. The message says all that is known."""


class Interrupted(KeyboardInterrupt):
    """A signal ended the work. A training run has been saved by the time this is raised."""

    def __init__(self, signal_number: int) -> None:
        super().__init__()
        self.signal_number = signal_number


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def missing_extra(purpose: str, extra: str, packages: str) -> UserError:
    return UserError(f"{purpose} needs zoo's extra '{extra}'. Install it with: pip install {packages}")


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, with a leading space, or nothing if none is near."""
    near = difflib.get_close_matches(name, list(known), n=1, cutoff=0.6)
    return f" Did you mean '{near[0]}'?" if near else ""


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def a_few(names: Iterable[object], limit: int = 4) -> str:
    """The first names of a list that may be long."""
    spelled = [str(name) for name in names]
    rest = f" and {len(spelled) - limit} more" if len(spelled) > limit else ""
    return ", ".join(spelled[:limit]) + rest


def shell_option(key: str, value: str | Sequence[str]) -> str:
    """`--set KEY=VALUE` for a remedy, as it can be pasted into a shell. Give a list for an option that takes one."""
    if not isinstance(value, str):
        is_plain = not re.search(r"[,\[\]]", "".join(value))
        value = ",".join(value) if is_plain else json.dumps(list(value), ensure_ascii=False)
    return "--set " + shlex.quote(f"{key}={value}")


def first_lines(error: BaseException) -> str:
    """The start of a message, without the frames and rules that MindSpore appends."""
    return " ".join(str(error).strip().partition("\n\n---")[0].splitlines()[:3])
