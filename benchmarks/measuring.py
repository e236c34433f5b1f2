"""What the benchmarks share. It needs Linux."""

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

INSTRUCTION_SETS = (
    "avx2",
    "avx_vnni",
    "avx512f",
    "avx512_vnni",
    "avx512_bf16",
    "amx_bf16",
    "amx_int8",
    "asimd",
    "bf16",
)


@dataclass(frozen=True)
class Measured:
    stdout: str
    seconds: float
    peak_gb: float
    own_gb: float
    """The peak without mapped files, whose pages the system takes back when it needs them."""
    seconds_to_mark: float | None


def run_measured(command: Sequence[str], mark: Path | None = None) -> Measured:
    """Also notes when the file `mark` first has something in it."""
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        began = time.perf_counter()
        process = subprocess.Popen(command, stdout=stdout, stderr=stderr)
        own_kb, marked = 0, None
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            found = re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
            own_kb = max(own_kb, int(found[1]) if found else 0)
            if marked is None and mark and mark.exists() and mark.stat().st_size:
                marked = time.perf_counter() - began
            time.sleep(0.1)
        _, status, usage = ended
        seconds, process.returncode = time.perf_counter() - began, os.waitstatus_to_exitcode(status)
        stdout.seek(0)
        stderr.seek(0)
        if process.returncode:
            raise SystemExit(f"{' '.join(command)} failed:\n{stderr.read()}")
        return Measured(stdout.read(), seconds, usage.ru_maxrss * 1024 / 1e9, own_kb * 1024 / 1e9, marked)


def parser_for(description: str | None, works: Iterable[str]) -> argparse.ArgumentParser:
    """Has the arguments of a benchmark against PyTorch."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder of public data sets")
    parser.add_argument("works", nargs="*", metavar="WORK", help=f"some of {', '.join(works)}; all by default")
    parser.add_argument("--torch-python", default=sys.executable)
    parser.add_argument("--rounds", type=int, default=3)
    return parser


def without(group: str) -> str:
    """Returns the variable that takes a group of kernels away, or the system's `compiler`."""
    return f"PATH={Path(sys.executable).parent}" if group == "compiler" else f"ZOO_STOCK={group}"


def spread(ratios: Sequence[float]) -> str:
    """The median, with the range in brackets."""
    return f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"


def cpu_model() -> str:
    """With the instruction sets that decide the speed of a matrix product."""
    fields = dict(re.findall(r"^(\w[\w ]*?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    sets = [name for name in INSTRUCTION_SETS if name in fields.get("flags", fields.get("Features", "")).split()]
    name = f"{fields.get('model name')} (family {fields.get('cpu family')}, model {fields.get('model')})"
    return f"{name}, {len(os.sched_getaffinity(0))} cores, {' '.join(sets)}"
