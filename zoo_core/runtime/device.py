"""The choice of device. What concerns a GPU or Ascend follows MindSpore's source and docs, and is not verified."""

from contextlib import suppress
from functools import cache

import mindspore

from zoo_core.base import machine
from zoo_core.base.errors import UserError
from zoo_core.runtime.onednn import avoid_reference_convolutions

_TARGETS = {"cpu": "CPU", "gpu": "GPU", "ascend": "Ascend"}
# MindSpore's one wheel has the plugins for both, and loads each only if it finds the vendor's libraries.
_NEEDS = {
    "gpu": "On Linux for x86-64, install NVIDIA's driver, CUDA 11.1 or 11.6 and cuDNN 8, and set CUDA_HOME",
    "ascend": "On Linux, install Ascend's driver and CANN 8.2 to 9.1, and source CANN's set_env.sh",
}
# The compiler nests one call for each pass of a loop, and its default of 1,000 is too few for a deep network.
_CALL_DEPTH = 10_000


def use_device(device: str) -> None:
    """`device` may end in an id, as `gpu:1` does. Without one, MindSpore takes DEVICE_ID."""
    kind, _, number = device.partition(":")
    if _target() != _TARGETS[kind] or number:
        try:
            mindspore.set_device(_TARGETS[kind], int(number) if number else None)
        except (RuntimeError, ValueError) as error:
            raise UserError(f"MindSpore cannot use the device '{device}'. {_remedy(kind, str(error))}") from error
    mindspore.set_recursion_limit(_CALL_DEPTH)
    if kind == "cpu":  # else eager operators pass through queues whose threads spin, and crawl on few cores
        mindspore.runtime.launch_blocking()
        _keep_to_quota()
        avoid_reference_convolutions()
    else:
        _convolve_in_float32(kind)


@cache
def _convolve_in_float32(kind: str) -> None:
    """By default these devices round a convolution's inputs to 10 bits, so no other runtime would give its results."""
    if kind == "gpu":
        mindspore.device_context.gpu.op_precision.conv_allow_tf32(False)
    else:
        with suppress(RuntimeError):  # it can be set once, and the program has done so
            mindspore.device_context.ascend.op_precision.conv_allow_hf32(False)


def _remedy(kind: str, refusal: str) -> str:
    if kind == "cpu" or "can not be modified" in refusal or "has been initialized" in refusal:
        return "This process computes on another already, and cannot change. Start a new one."
    return f"{_NEEDS[kind]}. Or use --device cpu."


@cache
def _keep_to_quota() -> None:
    """Keeps to --threads, and to a container's limit, which more threads would spend on spinning."""
    if machine.core_quota() < machine.cores():
        with suppress(RuntimeError):  # the program has chosen a number, or used MindSpore, already
            mindspore.device_context.cpu.op_tuning.threads_num(machine.core_quota())


def use_fusion(enabled: bool) -> None:
    if _target() == "GPU":  # MindSpore calls this deprecated, but the level O1 fuses only on Ascend
        mindspore.set_context(enable_graph_kernel=enabled)
    elif on_ascend():
        mindspore.set_context(jit_config={"jit_level": "O1" if enabled else "O0"})


def take_overflow_flag() -> bool:
    """Tells whether Ascend has saturated since the last call, as the first 910 does where others give infinity.

    `all_finite` reads and clears the chip's status register if it saturates, and else only looks at its argument.
    """
    mindspore.runtime.synchronize()
    return not mindspore.amp.all_finite((mindspore.Tensor([0], mindspore.float32),))


def on_cpu() -> bool:
    """Tells whether MindSpore computes on the CPU, and not on a GPU or Ascend."""
    return _target() == "CPU"


def on_ascend() -> bool:
    return _target() == "Ascend"


def _target() -> str:
    return mindspore.get_context("device_target")
