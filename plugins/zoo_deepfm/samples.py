"""The data of the demo: generated visits to a shop, whose clicks follow a rule with noise."""

from pathlib import Path

import numpy as np

from zoo_core import generator

_DEVICES, _PRODUCTS = ("phone", "tablet", "laptop"), ("shoes", "books", "games", "tools", "plants", "music")


def write_visits(folder: Path) -> None:
    for split, count in (("train", 4000), ("dev", 400)):
        rng = generator("visits", split)
        device, product = rng.integers(len(_DEVICES), size=count), rng.integers(len(_PRODUCTS), size=count)
        price, visits = rng.integers(5, 200, count), rng.integers(0, 10, count)
        liking = 0.5 * visits - 0.025 * price + 3 * (device == product % 3) + 1.5 * (product == 2) - 2
        clicks = rng.random(count) < 1 / (1 + np.exp(-liking))
        lines = (
            f"{int(c)},{p},{v or ''},{_DEVICES[d]},{_PRODUCTS[k]}\n"
            for c, p, v, d, k in zip(clicks, price, visits, device, product, strict=True)
        )
        (folder / f"{split}.csv").write_text("click,price,visits,device,product\n" + "".join(lines), encoding="utf-8")
