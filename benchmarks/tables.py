"""How long `zoo train tabular` takes on long tables and on wide ones: to its first update, and in all.

Each table is new to the cache. The kernels are in it already, as they are after any first run. The labels follow a rule
with no noise, so that no run stops early.

python benchmarks/tables.py [NUMBER_OF_A_TABLE...]
"""

import os
import sys
import tempfile
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import polars
from measuring import cpu_model, run_measured


def table(rows: int, numbers: int, categories: int, *, as_people_write: bool = False) -> polars.DataFrame:
    rng = np.random.default_rng(0)
    values = rng.normal(size=(numbers, rows)).round(4)
    columns: dict[str, object] = {f"x{n}": column for n, column in enumerate(values)}
    columns |= {f"k{n}": [f"v{value}" for value in rng.integers(10 ** (n + 1), size=rows)] for n in range(categories)}
    if as_people_write:
        moments = (datetime(2020, 1, 1) + timedelta(seconds=997 * row) for row in range(rows))
        columns["time"] = [f"{moment:%d/%m/%Y %H:%M:%S}" for moment in moments]
        columns["price"] = [f"${value:,.2f}" for value in rng.uniform(0, 9000, rows)]
        columns["note"] = [f"order {row} was sent" for row in range(rows)]
    return polars.DataFrame(columns | {"label": (values[0] * values[1] + np.sin(3 * values[2])).round(4)})


TABLES = {
    "10,000 rows of 10 numbers and 4 categories": lambda: table(10_000, 10, 4),
    "50,000 such rows": lambda: table(50_000, 10, 4),
    "100,000 such rows": lambda: table(100_000, 10, 4),
    "1,000,000 such rows": lambda: table(1_000_000, 10, 4),
    "50,000 such rows with times, prices and notes": lambda: table(50_000, 10, 4, as_people_write=True),
    "10,000 rows of 200 numbers": lambda: table(10_000, 200, 0),
    "10,000 rows of 2,000 numbers": lambda: table(10_000, 2000, 0),
}


def main() -> None:
    print(cpu_model())
    with tempfile.TemporaryDirectory() as folder:
        os.environ["ZOO_CACHE"] = f"{folder}/cache"
        train = [sys.executable, "-m", "zoo_core", "train", "tabular"]
        run_measured([*train, "--out", f"{folder}/warm-up"])
        for number, (name, make) in enumerate(TABLES.items(), 1):
            if sys.argv[1:] and str(number) not in sys.argv[1:]:
                continue
            make().write_csv(path := Path(folder, f"{number}.csv"))
            run = path.with_suffix("")
            measured = run_measured([*train, "--data", str(path), "--out", str(run)], run / "metrics.jsonl")
            print(
                f"| {name} | {measured.seconds_to_mark:.0f} | {measured.seconds:.0f} | {measured.own_gb:.1f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
