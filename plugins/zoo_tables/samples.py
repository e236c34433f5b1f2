"""The data of the demo: generated customers, who leave by a rule with noise."""

from itertools import compress
from pathlib import Path

import numpy as np

from zoo_core import generator

_CONTRACTS, _SERVICES = ("monthly", "yearly", "two years"), ("fibre", "support", "tv", "phone")


def write_customers(folder: Path) -> None:
    for split, count in (("train", 3000), ("dev", 400)):
        rng = generator("customers", split)
        months, charge = rng.integers(1, 72, count), rng.uniform(20, 120, count)
        contract, has = rng.integers(len(_CONTRACTS), size=count), rng.random((count, len(_SERVICES))) < 0.4
        unrest = 0.04 * charge - 0.06 * months - 1.5 * contract + 2 * has[:, 0] - has[:, 1]
        leaves = rng.random(count) < 1 / (1 + np.exp(-unrest))
        services = ("|".join(compress(_SERVICES, chosen)) for chosen in has)
        lines = (
            f"{m},{c:.2f},{_CONTRACTS[k]},{s},{'Yes' if left else 'No'}\n"
            for m, c, k, s, left in zip(months, charge, contract, services, leaves, strict=True)
        )
        (folder / f"{split}.csv").write_text("months,charge,contract,services,label\n" + "".join(lines), "utf-8")
