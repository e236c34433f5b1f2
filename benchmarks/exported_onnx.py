"""Times zoo's ONNX export of BERT-base against PyTorch's export of the same weights, both in ONNX Runtime.

python benchmarks/exported_onnx.py ../shared/data FOLDER --torch-python PYTHON_WITH_TORCH_TRANSFORMERS_AND_ONNXRUNTIME

FOLDER keeps the models for the next time, and may be the one that predicting.py keeps.
"""

import argparse
import statistics
import sys
import time
from pathlib import Path

import numpy as np
import onnxruntime
from measuring import cpu_model, run_measured
from predicting import ZOO, prepare

SHAPES = {(1, 24): 15, (1, 128): 7, (32, 32): 3}  # and how often each is timed
NAMES = ("input_ids", "token_type_ids", "attention_mask")
PEERS = {"plain": "zoo-float32", "float32": "zoo-float32", "int8": "zoo-int8"}
"""PyTorch's export as it is, after ONNX Runtime's transformer optimiser, and quantised: each with ours to match."""


def compare(folder: Path) -> None:
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or an idle session would slow the next
    names = dict.fromkeys([*PEERS, *PEERS.values()])
    sessions = {name: onnxruntime.InferenceSession(folder / f"{name}.onnx", options) for name in names}
    print(f"{cpu_model()}. Pairs are milliseconds, ours / theirs, and then our speed over theirs.\n")
    print(f"| Rows x tokens | {' | '.join(PEERS)} |\n" + "| --- " * (1 + len(PEERS)) + "|")
    for shape, times in SHAPES.items():
        ids = np.random.default_rng(0).integers(1000, 8000, shape)
        arrays = dict(zip(NAMES, (ids, 0 * ids, 0 * ids + 1), strict=True))
        seconds: dict[str, list[float]] = {name: [] for name in names}
        outputs = {}
        for _ in range(times + 1):
            for name, session in sessions.items():
                inputs = {end.name: arrays[end.name].astype(end.type[7:-1]) for end in session.get_inputs()}
                began = time.perf_counter()
                outputs[name] = session.run(None, inputs)[0]
                seconds[name].append(time.perf_counter() - began)
        np.testing.assert_allclose(outputs["zoo-float32"], outputs["plain"], atol=1e-3)
        ms = {name: 1000 * statistics.median(times[1:]) for name, times in seconds.items()}
        cells = [f"{ms[ours]:,.0f} / {ms[theirs]:,.0f} ({ms[theirs] / ms[ours]:.2f})" for theirs, ours in PEERS.items()]
        print(f"| {shape[0]} x {shape[1]} | {' | '.join(cells)} |")
    for name in ("zoo-int8", "int8"):
        print(f"The logits of {name} are within {np.abs(outputs[name] - outputs['plain']).max():.2g} of float32.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder of public data sets")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--torch-python", default=sys.executable)
    args = parser.parse_args()
    prepare("bert-base", args.data, folder := args.folder / "bert-base", args.torch_python)
    for precision in ("float32", "int8"):
        if not (out := folder / f"zoo-{precision}.onnx").exists():
            flags = ["--format", "onnx", "--precision", precision, "--out", str(out)]
            run_measured([*ZOO, "export", str(folder / "run"), *flags])
    compare(folder)


if __name__ == "__main__":
    main()
