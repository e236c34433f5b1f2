"""`zoo doctor`."""

import importlib.util
import platform
import shutil
from typing import Any, TextIO

import importlib_metadata

from zoo_core import machine, registry
from zoo_core.cli.output import print_json, print_table
from zoo_core.errors import UserError, counted
from zoo_core.folders import cache_folder, cache_root

_EXTRAS = {"s3": "s3fs", "onnx": "onnxruntime", "tensorboard": "tensorboardX"}


def examine(stdout: TextIO, *, as_json: bool) -> None:
    broken = [
        {"kind": entry.kind, "name": entry.name, "package": entry.package, "error": fault}
        for entry in registry.entries()
        if (fault := entry.fault())
    ]
    found: dict[str, Any] = {
        "versions": {name: importlib_metadata.version(name) for name in (registry.OUR_PACKAGE, "mindspore", "numpy")}
        | {"python": platform.python_version()},
        "devices": _devices(),
        "cores": machine.core_quota(),
        "memory": machine.memory(),
        "kernels": _kernels(),
        "cache": _cache(),
        "extras": [extra for extra, module in _EXTRAS.items() if importlib.util.find_spec(module)],
        "broken": broken,
    }
    if as_json:
        print_json(found, stdout)
        return
    cache = found["cache"]
    rows = [
        ("versions", ", ".join(f"{name} {version}" for name, version in found["versions"].items())),
        ("devices", ", ".join(found["devices"])),
        ("machine", f"{counted(found['cores'], 'core')}, {found['memory'] / 1e9:.1f} GB"),
        ("kernels", found["kernels"]),
        ("cache", cache.get("error") or f"{cache['folder']}, with {cache['free'] / 1e9:.1f} GB free"),
        ("extras", ", ".join(found["extras"]) or "none"),
        *([("plugins", f"BROKEN. {each['error']}") for each in broken] or [("plugins", "all load")]),
    ]
    print_table("zoo doctor", ("", ""), rows, stdout)


def _devices() -> list[str]:
    from mindspore import device_context

    return [name for name in ("cpu", "gpu", "ascend") if getattr(device_context, name).is_available()]


def _kernels() -> str:
    from zoo_core.kernels.library import describe

    try:
        return describe()
    except UserError as error:
        return f"unknown. {error}"


def _cache() -> dict[str, Any]:
    try:
        return {"folder": str(cache_root()), "free": shutil.disk_usage(cache_folder("scratch")).free}
    except UserError as error:
        return {"folder": str(cache_root()), "error": str(error)}
