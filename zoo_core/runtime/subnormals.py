"""Makes the calling thread flush subnormal floats to zero, as MindSpore's own threads do.

A kernel runs on either, so a moment that decays below 1e-38 would otherwise depend on which, and break an exact resume.
"""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

# The place of the control register in the C library's fenv_t, and its bits.
_CONTROL, _FLUSH = (7, 0x8040) if platform.machine() == "x86_64" else (0, 1 << 24)
_MATH = ctypes.CDLL("libm.so.6") if platform.libc_ver()[0] == "glibc" else None


@contextmanager
def restoring_float_mode() -> Iterator[None]:
    if _MATH is None:
        yield
        return
    before = (ctypes.c_uint32 * 8)()
    _MATH.fegetenv(before)
    try:
        yield
    finally:
        _MATH.fesetenv(before)


@contextmanager
def flushing_subnormals() -> Iterator[None]:
    with restoring_float_mode():
        if _MATH is not None:
            mode = (ctypes.c_uint32 * 8)()
            _MATH.fegetenv(mode)
            mode[_CONTROL] |= _FLUSH
            _MATH.fesetenv(mode)
        yield
