"""The clock for one row, which zoo and a twin share."""

import statistics
import time
from collections.abc import Callable, Iterable

LEAST_SECONDS = 0.7


def one_row_ms(answer: Callable[..., object], rows: Iterable[object]) -> float:
    """Returns the median time. Each row has been answered once before the clock starts."""
    for row in rows:
        answer(row)
    seconds: list[float] = []
    while sum(seconds) < LEAST_SECONDS:
        for row in rows:
            began = time.perf_counter()
            answer(row)
            seconds.append(time.perf_counter() - began)
    return 1000 * statistics.median(seconds)
