"""Settings that MindSpore and other libraries read from the environment when they are imported."""

import os
import warnings

from zoo_core.base.cache import cache_root
from zoo_core.base.machine import THREADS

_OF_LIBRARIES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS", "RAYON_NUM_THREADS")


def quiet_engine() -> None:
    """Keeps MindSpore's logs off the terminal and its dumps in the cache. It yields to the user's own settings."""
    os.environ.setdefault("GLOG_v", "4")
    os.environ.setdefault("MS_OM_PATH", str(cache_root() / "engine"))
    # Importing its Arm wheel turns subnormal floats off, which numpy then reports.
    warnings.filterwarnings("ignore", "The value of the smallest subnormal", UserWarning)


def limit_threads(count: int) -> None:
    """Of zoo's kernels, MindSpore, NumPy, polars and the tokenizers, in this process and in its workers."""
    os.environ.update(dict.fromkeys((THREADS, *_OF_LIBRARIES), str(count)))
