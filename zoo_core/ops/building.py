"""Compiles the C sources for this machine, once, into the cache."""

import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path

from zoo_core.base import machine
from zoo_core.base.cache import cached_folder
from zoo_core.base.files import digest, sha256

_HEADERS, _LAYERS = Path(__file__).with_name("c"), Path(__file__).with_name("layers")
_LIBRARY = "libzoo.so"
_NATIVE = "-march=native" if platform.machine() == "x86_64" else "-mcpu=native"
# Not -ffast-math: a NaN must reach the loss, and sums must keep their order.
_FLAGS = ("-O2", "-ffp-contract=fast", "-fno-math-errno", "-fno-strict-aliasing", "-fPIC", "-pthread")


class CannotBuild(Exception):
    """The kernels cannot be compiled, for the reason that the message gives."""


def built_library(sources: Sequence[Path] = (), core: Path | None = None) -> Path:
    """Builds the core's library, or that of a package's `sources`, which call into `core`."""
    if sys.platform != "linux":
        raise CannotBuild("MindSpore runs custom operators only on Linux")
    return _built_by(_compiler(), sources, core)


def _compiler() -> list[str]:
    return shlex.split(os.environ.get("CC", "")) or _default_compiler()


@cache
def _default_compiler() -> list[str]:
    """Returns the system's if it builds the core, or else the clang in the package ziglang."""
    if shutil.which("cc"):
        with suppress(CannotBuild):  # slim images often have gcc without the C library's headers
            _built_by(["cc"], (), None)
            return ["cc"]
    if not ((package := find_spec("ziglang")) and package.origin):
        raise CannotBuild("there is no C compiler; `pip install ziglang` brings one")
    # With a target, zig looks for nothing on the system. Its runtime library would take seven seconds to build.
    target = f"--target={platform.machine()}-linux-gnu.2.17"
    return [str(Path(package.origin).with_name("zig")), "cc", target, "-g0", "-rtlib=none"]


def _built_by(compiler: list[str], sources: Sequence[Path], core: Path | None) -> Path:
    """ZOO_CFLAGS adds flags. If they choose a processor, the kernels are built for that one."""
    more = os.environ.get("ZOO_CFLAGS", "")
    command = [*compiler, *_FLAGS, *shlex.split(more if re.search("-m(arch|cpu)=", more) else f"{_NATIVE} {more}")]
    core_sources = sorted([*_HEADERS.glob("*.[ch]"), *_LAYERS.glob("*.[ch]")])
    # Machines may share a cache, so the key holds the instruction set.
    abilities = re.findall(r"^(?:flags|Features)\s*:(.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)[:1]
    key = digest(
        list(map(sha256, [*core_sources, *sources])), command, platform.machine(), platform.libc_ver(), abilities
    )
    # By that name, a package's library finds the core's, which is loaded already.
    linking = [str(core)] if core else ["-Wl,-soname,libzoo-core.so"]
    return cached_folder("kernels", key, partial(_compile, command, sources or core_sources, linking)) / _LIBRARY


def _compile(command: list[str], sources: Sequence[Path], linking: list[str], folder: Path) -> None:
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        objects = {source: f"{scratch}/{number}.o" for number, source in enumerate(sources) if source.suffix == ".c"}
        commands = ([*command, f"-I{_HEADERS}", "-c", str(source), "-o", made] for source, made in objects.items())
        with ThreadPoolExecutor(machine.core_quota()) as pool:
            list(pool.map(partial(_run, scratch=scratch), commands))
        inputs = [*objects.values(), *linking, "-lm"]
        _run([*command, "-shared", "-Wl,-Bsymbolic", *inputs, "-o", str(folder / _LIBRARY)], scratch)


def _run(command: list[str], scratch: str) -> None:
    # zig would keep a cache in the home folder, which a container's user may lack.
    environment = os.environ | {"ZIG_GLOBAL_CACHE_DIR": scratch, "ZIG_LOCAL_CACHE_DIR": scratch}
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False, env=environment)
    except OSError:
        raise CannotBuild(f"there is no C compiler called '{command[0]}'") from None
    if done.returncode:
        errors = [line for line in done.stderr.splitlines() if "error" in line] or [f"status {done.returncode}"]
        raise CannotBuild(f"'{Path(command[0]).name}' failed ({errors[0].strip()})")
