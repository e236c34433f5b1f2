"""Runs the kernels' property tests under AddressSanitizer and UBSan, with vectors of each width. It needs gcc.

python benchmarks/sanitize.py [4 8 16]
"""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
FLAGS = "-g -O1 -DSANITIZED -fsanitize=address,undefined -fno-sanitize-recover=all -Wno-psabi"
CHOSEN = (
    "against_fallbacks or conversion or sparse_table or this_machine or cached_decoder or executor "
    "or token_layers or image_layers or recurrent or test_attention or block_kernels or lora_layers"
)
NATIVE_ONLY = "uses_the_instructions"  # a width that is not the CPU's own takes portable code
TESTS = ["tests/core/ops", "tests/models/nn", "-k", f"({CHOSEN}) and not {NATIVE_ONLY}", "-q", "-n0", "--capture=sys"]


def runtime(name: str) -> str:
    return subprocess.check_output(["gcc", f"-print-file-name={name}"], text=True).strip()


def main() -> None:
    # Python is not built with the sanitizer, so its runtime is loaded first. It needs C++'s beside it.
    loaded = {"LD_PRELOAD": f"{runtime('libasan.so')} {runtime('libstdc++.so')}", "CC": "gcc"}
    loaded["ASAN_OPTIONS"] = "detect_leaks=0:alloc_dealloc_mismatch=0:new_delete_type_mismatch=0:detect_odr_violation=0"
    for lanes in sys.argv[1:] or ("4", "8", "16"):
        print(f"Vectors of {lanes} floats", flush=True)
        environment = os.environ | loaded | {"ZOO_CFLAGS": f"{FLAGS} -DLANES={lanes}"}
        subprocess.run([sys.executable, "-m", "pytest", *TESTS], cwd=ROOT, env=environment, check=True)


if __name__ == "__main__":
    main()
