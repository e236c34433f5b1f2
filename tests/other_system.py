"""Runs commands of zoo as if on Windows or macOS: python other_system.py SYSTEM COMMANDS_AS_JSON.

Libraries that choose their code by the system are imported first, so only zoo is fooled. outcome.json gets each
command's status, and what would have gone wrong on the real system.
"""

import json
import mmap
import os
import platform
import signal
import socket
import sys
import types
import warnings
from pathlib import Path

import filelock  # noqa: F401
import h5py  # noqa: F401
import huggingface_hub.utils  # noqa: F401
import mindspore  # noqa: F401
import platformdirs  # noqa: F401
import polars  # noqa: F401
import psutil
import sacrebleu  # noqa: F401
import sklearn.metrics  # noqa: F401

SYSTEM, COMMANDS = sys.argv[1], json.loads(sys.argv[2])
ONLY_ON_LINUX = {os: ["sched_getaffinity", "sched_setaffinity"], mmap: ["MADV_HUGEPAGE"]}
NOT_ON_WINDOWS = {
    os: ["fork", "register_at_fork", "killpg", "getuid", "geteuid", "statvfs_result", "mkfifo"],
    signal: ["pthread_sigmask", "pthread_kill", "sigwait", "SIGURG", "SIGKILL", "SIGHUP", "SIGALRM", "SIGPIPE"],
    socket: ["AF_UNIX", "send_fds", "recv_fds"],
}
faults = []


def called_by_zoo():
    """Whether the nearest caller outside the standard library is zoo's."""
    frame = sys._getframe(2)
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in sys.stdlib_module_names:
        frame = frame.f_back
    return frame is not None and frame.f_globals.get("__name__", "").startswith("zoo_")


def held_open(path):
    """Windows can neither move nor remove a file that is open or mapped, nor move the folder that holds one."""
    links = [link for folder in ("fd", "map_files") for link in os.scandir(f"/proc/self/{folder}")]
    held = [Path(os.path.realpath(link)) for link in links]
    return [file for file in held if file.is_relative_to(os.path.realpath(path)) and file.is_file()]


def audit(event, arguments):
    if event == "open" and str(arguments[0]).startswith(("/proc", "/sys")) and called_by_zoo():
        raise FileNotFoundError(arguments[0])
    if event in ("ctypes.dlopen", "subprocess.Popen") and called_by_zoo():
        faults.append(f"{event}: {arguments[0]}")
    if SYSTEM == "Windows" and event in ("os.rename", "os.remove", "shutil.rmtree") and called_by_zoo():
        if sys._getframe(1).f_locals.get("ignore_errors") or sys._getframe(2).f_locals.get("ignore_errors"):
            return  # the files stay, and nothing fails
        paths = arguments[: 1 + (event == "os.rename")]
        faults.extend(f"{event} of {file}, which is open" for path in paths for file in held_open(path))


def note_encoding(message, category, filename, lineno, *_):
    """Windows does not take text files for UTF-8."""
    if category is EncodingWarning and "/zoo_" in filename:
        faults.append(f"{filename}:{lineno} names no encoding")


class Sys(types.ModuleType):
    @property
    def platform(self):
        is_zoo = sys._getframe(1).f_globals["__name__"].startswith("zoo_")
        return {"Windows": "win32", "Darwin": "darwin"}[SYSTEM] if is_zoo else "linux"


psutil.virtual_memory()
sys.__class__ = Sys
platform.system, platform.libc_ver = lambda: SYSTEM, lambda *_: ("", "")
platform.machine = lambda: {"Windows": "AMD64", "Darwin": "arm64"}[SYSTEM]
for lacking in (ONLY_ON_LINUX, NOT_ON_WINDOWS if SYSTEM == "Windows" else {}):
    for module, names in lacking.items():
        for name in names:
            delattr(module, name)
warnings.simplefilter("always", EncodingWarning)
warnings.showwarning = note_encoding
sys.addaudithook(audit)

from zoo_core.cli.main import main  # noqa: E402

statuses = [main(command) for command in COMMANDS]
Path("outcome.json").write_text(json.dumps({"statuses": statuses, "faults": sorted(set(faults))}), encoding="utf-8")
