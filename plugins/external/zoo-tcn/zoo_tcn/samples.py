"""The data of the demo: generated readings of machines, which are at risk after running hot for a few steps."""

from pathlib import Path

import numpy as np

from zoo_core import generator


def write_readings(folder: Path) -> None:
    for split, count in (("train", 300), ("valid", 40)):
        rng, lines = generator("readings", split), ["entity,time,heat,noise,kind,target"]
        for machine in range(count):
            steps, kind = rng.integers(8, 20), rng.choice(["pump", "fan"])
            heat, noise = rng.normal(size=(2, steps))
            at_risk = np.convolve(heat, np.ones(3))[:steps] > (0.5 if kind == "pump" else 1.5)
            lines += [
                f"{split}-{machine},{t},{heat[t]:.3f},{noise[t]:.3f},{kind},{int(at_risk[t])}" for t in range(steps)
            ]
        (folder / f"{split}.csv").write_text("\n".join(lines) + "\n", encoding="utf-8")
