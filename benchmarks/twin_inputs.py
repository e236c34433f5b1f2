"""Writes what a PyTorch twin needs, as zoo reads and encodes it: the options, and rows of text or whole batches."""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np

from zoo_core.runs.folder import RunFolder
from zoo_core.training.train import set_up_new

BATCHES = 250  # of text: more than any twin takes


def main() -> None:
    request, out = json.loads(sys.argv[1]), Path(sys.argv[2])
    with tempfile.TemporaryDirectory() as scratch:
        job = set_up_new(RunFolder(Path(scratch, "run")), request["recipe"], [request["options"]], Path(scratch))
    options, rows = job.config.flat(), job.rows
    about = {"recipe": request["recipe"], "options": options}
    about["shapes"] = {path: weight.shape for path, weight in job.task.network.parameters_and_names()}
    if "segments" in rows or "source" in rows or "prompt" in rows:
        chosen = np.random.default_rng(0).permutation(len(rows))[: BATCHES * options["train.batch_size"]]
        about["rows"] = [{name: rows[name][row].tolist() for name in rows if name != "reference"} for row in chosen]
    out.mkdir()
    for step in () if "rows" in about else range(options["train.steps"]):
        np.savez(out / f"{step}.npz", **job.loader.batches(step)[0].arrays)
    (out / "about.json").write_text(json.dumps(about))


if __name__ == "__main__":
    main()
