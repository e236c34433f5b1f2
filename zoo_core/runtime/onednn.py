"""Keeps MindSpore's convolutions off oneDNN's reference code.

With AVX-512, its build of oneDNN picks an implementation that falls through to the reference loops, a hundred times
slower. Limited to AVX2 it picks a matrix product. MindSpore's own matrix products do not go through oneDNN.
"""

import ctypes
import os
import platform
from functools import cache
from pathlib import Path

import mindspore

_AVX2, _AVX512 = 0x7, 0x27  # values of dnnl_cpu_isa_t
_SETTINGS = ("ONEDNN_MAX_CPU_ISA", "DNNL_MAX_CPU_ISA")


@cache
def avoid_reference_convolutions() -> bool:
    """Limits oneDNN, and tells whether that worked: it must come before the first use, and a user's setting wins.

    It calls MindSpore's copy of the library. The environment variable would also limit PyTorch and child processes.
    """
    file = next(Path(mindspore.__file__).parent.glob("lib/libdnnl.so*"), None)
    if file is None or platform.machine() != "x86_64":
        return True
    library = ctypes.CDLL(str(file))
    if not any(map(os.environ.get, _SETTINGS)):
        library.dnnl_set_max_cpu_isa(_AVX2)
    return library.dnnl_get_effective_cpu_isa() & _AVX512 != _AVX512
