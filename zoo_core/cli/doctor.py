"""`zoo doctor`."""

import importlib.util
import platform
import shutil
import time
from typing import Any, TextIO

import importlib_metadata

from zoo_core.base import machine
from zoo_core.base.cache import cache_folder, cache_root
from zoo_core.base.errors import UserError, counted
from zoo_core.cli.output import print_json, print_table
from zoo_core.config import registry

_EXTRAS = {
    "gguf": "gguf",
    "mlflow": "mlflow",
    "modelscope": "modelscope_hub",
    "mpi": "mpi4py",
    "s3": "s3fs",
    "onnx": "onnxruntime",
    "serve": "fastapi",
    "tensorboard": "tensorboardX",
}


def examine(stdout: TextIO, *, as_json: bool) -> None:
    broken = [
        {"kind": entry.kind, "name": entry.name, "package": entry.package, "error": fault}
        for entry in registry.entries()
        if (fault := entry.fault())
    ] + registry.stray_entries()
    found: dict[str, Any] = {
        "versions": {name: importlib_metadata.version(name) for name in (registry.OUR_PACKAGE, "mindspore", "numpy")}
        | {"python": platform.python_version()},
        "devices": _devices(),
        "cores": machine.core_quota(),
        "memory": machine.memory_limit(),
        "kernels": _kernels(),
        "stock_convolution": _stock_convolution(),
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
        ("convolution", _about_convolution(found["stock_convolution"])),
        ("cache", cache.get("error") or f"{cache['folder']}, with {cache['free'] / 1e9:.1f} GB free"),
        ("extras", ", ".join(found["extras"]) or "none"),
        *([("plugins", f"BROKEN. {each['error']}") for each in broken] or [("plugins", "all load")]),
    ]
    print_table("zoo doctor", ("", ""), rows, stdout)


def _devices() -> list[str]:
    from mindspore import device_context

    return [name for name in ("cpu", "gpu", "ascend") if getattr(device_context, name).is_available()]


def _kernels() -> str:
    from zoo_core.ops.library import describe

    try:
        return describe()
    except UserError as error:
        return f"unknown. {error}"


def _stock_convolution() -> dict[str, Any]:
    """How fast a convolution runs that zoo has not converted."""
    import numpy as np
    from mindspore import Tensor, nn

    from zoo_core.runtime.device import use_device
    from zoo_core.runtime.onednn import avoid_reference_convolutions

    use_device("cpu")
    layer, maps, seconds = nn.Conv2d(64, 64, 3), Tensor(np.ones((4, 64, 28, 28), np.float32)), []
    for _ in range(4):
        began = time.perf_counter()
        layer(maps).asnumpy()
        seconds.append(time.perf_counter() - began)
    operations = 2 * maps.size * 64 * 9
    return {"gflops": operations / min(seconds) / 1e9, "reference_code": not avoid_reference_convolutions()}


def _about_convolution(found: dict[str, Any]) -> str:
    speed = f"{found['gflops']:.3g} GFLOP/s on stock operators"
    remedy = "SLOW: that is oneDNN's reference code. Unset ONEDNN_MAX_CPU_ISA, or set it to AVX2."
    return f"{speed}. {remedy}" if found["reference_code"] else speed


def _cache() -> dict[str, Any]:
    try:
        return {"folder": str(cache_root()), "free": shutil.disk_usage(cache_folder("scratch")).free}
    except UserError as error:
        return {"folder": str(cache_root()), "error": str(error)}
