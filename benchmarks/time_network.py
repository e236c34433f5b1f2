"""Trains one of plain_networks.py in zoo, and times one row of it: time_network.py NETWORK STEPS."""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
from twins.one_row import one_row_ms

import zoo_core


def install_recipe(site: Path) -> None:
    """Registers the recipe as pip would."""
    (info := site / "zoo_plain-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: zoo-plain\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[zoo_core.v1.recipes]\nplain = plain_networks:Plain\n")
    sys.path.append(str(site))


def main() -> None:
    name, steps = sys.argv[1], int(sys.argv[2])
    with tempfile.TemporaryDirectory() as folder:
        install_recipe(Path(folder))
        options, run = {"recipe.kind": name, "optimizer.name": "adamw"}, f"{folder}/run"
        result = zoo_core.train("plain", options=options, batch_size=32, steps=steps, lr=1e-3, evaluate=False, out=run)
        model = zoo_core.load(run)
        rows = np.random.default_rng(0).standard_normal((8, 64, 64), np.float32)
        one_ms = one_row_ms(lambda row: model.predict([row]), rows)
    print(json.dumps({"examples_per_second": result.examples_per_second, "one_ms": one_ms}))


if __name__ == "__main__":
    main()
