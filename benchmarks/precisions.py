"""Scores runs in float32, bfloat16 and int8, and prints what each lower precision costs.

python benchmarks/precisions.py RUN[=DATA]...

Where the CPU lacks a type's instructions, the portable code stands in. It rounds alike, but is slow.
"""

import sys
from unittest.mock import patch

from measuring import cpu_model

import zoo_core
from zoo_core.ops import precision

PRECISIONS = ("float32", "bfloat16", "int8")


def main() -> None:
    print(f"{cpu_model()}\n\n| Run | Rows | Metric | {' | '.join(PRECISIONS)} |\n{'| --- ' * 6}|")
    with patch.object(precision, "products", return_value=precision.products()._replace(bfloat16=True, int8=True)):
        for run, _, data in (argument.partition("=") for argument in sys.argv[1:]):
            results = [zoo_core.load(run, precision=each).evaluate(data or None) for each in PRECISIONS]
            metric = next(iter(results[0].metrics))
            scores = " | ".join(f"{result.metrics[metric]:.4f}" for result in results)
            print(f"| {run} | {results[0].n:,} | {metric} | {scores} |", flush=True)


if __name__ == "__main__":
    main()
