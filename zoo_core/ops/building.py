"""Compiles the C sources for this machine, once, into the cache."""

import os
import platform
import re
import shlex
import subprocess
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from zoo_core.base import machine
from zoo_core.base.cache import cached_folder
from zoo_core.base.files import digest, sha256

_HEADERS, _LAYERS = Path(__file__).with_name("c"), Path(__file__).with_name("layers")
_LIBRARY = "libzoo.so"
# Not -ffast-math: a NaN must reach the loss, and sums must keep their order.
_FLAGS = ("-O2", "-march=native", "-ffp-contract=fast", "-fno-math-errno", "-fno-strict-aliasing", "-fPIC", "-pthread")


class CannotBuild(Exception):
    """The kernels cannot be compiled, for the reason that the message gives."""


def built_library(sources: Sequence[Path] = (), core: Path | None = None) -> Path:
    """Builds the core's library, or that of a package's `sources`, which call into `core`.

    CC names the compiler, and ZOO_CFLAGS adds flags.
    """
    if platform.system() != "Linux":
        raise CannotBuild("they are written for Linux")
    command = [*shlex.split(os.environ.get("CC") or "cc"), *_FLAGS, *shlex.split(os.environ.get("ZOO_CFLAGS", ""))]
    core_sources = sorted([*_HEADERS.glob("*.[ch]"), *_LAYERS.glob("*.[ch]")])
    # Machines may share a cache, so the key holds the instruction set.
    abilities = re.findall(r"^(?:flags|Features)\s*:(.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)[:1]
    key = digest(
        list(map(sha256, [*core_sources, *sources])), command, platform.machine(), platform.libc_ver(), abilities
    )
    # By that name, a package's library finds the core's, which is loaded already.
    linking = [str(core)] if core else ["-Wl,-soname,libzoo-core.so"]
    return (
        cached_folder("kernels", key, lambda folder: _compile(command, sources or core_sources, linking, folder))
        / _LIBRARY
    )


def _compile(command: list[str], sources: Sequence[Path], linking: list[str], folder: Path) -> None:
    objects = {source: folder / f"{number}.o" for number, source in enumerate(sources) if source.suffix == ".c"}
    commands = ([*command, f"-I{_HEADERS}", "-c", str(source), "-o", str(made)] for source, made in objects.items())
    with ThreadPoolExecutor(machine.core_quota()) as pool:
        list(pool.map(_run, commands))
    inputs = [*map(str, objects.values()), *linking, "-lm"]
    _run([*command, "-shared", "-Wl,-Bsymbolic", *inputs, "-o", str(folder / _LIBRARY)])
    for made in objects.values():
        made.unlink()


def _run(command: list[str]) -> None:
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    except OSError:
        raise CannotBuild(f"there is no C compiler called '{command[0]}'") from None
    if done.returncode:
        errors = [line for line in done.stderr.splitlines() if "error" in line] or [f"status {done.returncode}"]
        raise CannotBuild(f"'{command[0]}' failed ({errors[0].strip()})")
