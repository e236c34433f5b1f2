"""How long `zoo train tabular` takes to make its first update on a long table and on a wide one.

Each table is new to the cache. The kernels are in it already, as they are after any first run.

python benchmarks/tables.py
"""

import os
import subprocess
import sys
import tempfile
import time
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import polars
from measuring import cpu_model

import zoo_core


def table(rows: int, numbers: int, categories: int, *, as_people_write: bool = False) -> polars.DataFrame:
    rng = np.random.default_rng(0)
    columns: dict[str, object] = {f"x{n}": rng.normal(size=rows).round(4) for n in range(numbers)}
    columns |= {f"k{n}": [f"v{value}" for value in rng.integers(10 ** (n + 1), size=rows)] for n in range(categories)}
    if as_people_write:
        moments = (datetime(2020, 1, 1) + timedelta(seconds=97 * row) for row in range(rows))
        columns["time"] = [f"{moment:%d/%m/%Y %H:%M:%S}" for moment in moments]
        columns["price"] = [f"${value:,.2f}" for value in rng.uniform(0, 9000, rows)]
        columns["note"] = [f"order {row} was sent" for row in range(rows)]
    return polars.DataFrame(columns | {"label": rng.choice(["yes", "no"], rows)})


TABLES = {
    "warm-up": lambda: table(500, 3, 1),
    "600,000 rows of 10 numbers and 4 categories": lambda: table(600_000, 10, 4),
    "the same with times, prices and notes": lambda: table(600_000, 10, 4, as_people_write=True),
    "5,000 rows of 2,000 numbers": lambda: table(5000, 2000, 0),
}


class FirstUpdate(zoo_core.Callback):
    def on_step(self, *_: object) -> None:
        print(time.time(), flush=True)
        os._exit(0)


def main() -> None:
    if len(sys.argv) > 1:
        zoo_core.train("tabular", data=sys.argv[1], out=f"{sys.argv[1]}.run", callbacks=[FirstUpdate()])
    print(cpu_model())
    with tempfile.TemporaryDirectory() as folder:
        os.environ["ZOO_CACHE"] = f"{folder}/cache"
        for number, (name, make) in enumerate(TABLES.items()):
            make().write_csv(path := Path(folder, f"{number}.csv"))
            began = time.time()
            done = subprocess.run([sys.executable, __file__, path], capture_output=True, text=True, check=True)
            print(f"{name:45} {float(done.stdout) - began:5.1f} s", flush=True)


if __name__ == "__main__":
    main()
