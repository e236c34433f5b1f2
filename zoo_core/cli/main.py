"""The entry point: runs a command, and turns whatever ends it into an exit status."""

import contextlib
import errno
import io
import json
import os
import signal
import sys
import traceback
from collections.abc import Sequence
from typing import TextIO

from zoo_core.base import machine
from zoo_core.base.environment import limit_threads, quiet_engine
from zoo_core.base.errors import UserError, WorkerError, first_lines
from zoo_core.cli.parser import parse
from zoo_core.cli.signals import hide_sigint_from_the_engine, sigterm_interrupts

_DISK_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EACCES, errno.EFBIG)


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:  # the process is ours
        hide_sigint_from_the_engine()
    arguments = list(sys.argv[1:] if argv is None else argv)
    debug, stdout = "--debug" in arguments, sys.stdout
    if isinstance(stdout, io.TextIOWrapper):
        stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    if not debug:
        quiet_engine()
    try:
        args = parse(arguments)
        if threads := vars(args).pop("threads", None):
            limit_threads(min(threads, machine.cores()))
        from zoo_core.cli.commands import COMMANDS

        # Only results may reach stdout, whatever a plugin prints.
        stdout = _own_stdout() if argv is None else stdout
        with contextlib.redirect_stdout(sys.stderr), sigterm_interrupts():
            try:
                status = COMMANDS[args.command](args, stdout)
            except SystemExit as error:
                raise RuntimeError(f"a plugin called sys.exit({error.code!r})") from error
        stdout.flush()
        return status or 0
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), stdout.fileno())
        return 0
    except (Exception, KeyboardInterrupt) as error:
        status, message = explain(error)
        if debug:
            traceback.print_exc()
        if not isinstance(error, KeyboardInterrupt):
            from zoo_core.base.console import say

            say(f"Error: {message}", style="red")
        if "--json" in arguments:
            print(json.dumps({"error": message}, ensure_ascii=False), file=stdout, flush=True)
        return status


def _own_stdout() -> TextIO:
    """Standard output under a new descriptor. The old one, which C code and child processes use, goes to stderr."""
    sys.stdout.flush()
    stdout = os.fdopen(os.dup(1), "w", encoding="utf-8", errors="backslashreplace")
    os.dup2(2, 1)
    return stdout


def explain(error: BaseException) -> tuple[int, str]:
    if isinstance(error, KeyboardInterrupt):
        return 128 + getattr(error, "signal_number", signal.SIGINT), "interrupted"
    if isinstance(error, UserError):
        return 2, str(error)
    if isinstance(error, WorkerError):
        return 1, str(error)
    if isinstance(error, OSError) and error.errno in _DISK_FAULTS:
        return 2, f"{error}. Make room or mend the permissions; a run goes on from its last checkpoint with --resume."
    where = " ".join(getattr(error, "__notes__", ())) or "This is a fault in zoo or in a plugin."
    return 1, f"{type(error).__name__}: {first_lines(error)}\n{where} --debug shows where."
