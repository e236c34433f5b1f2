"""Keeps work that grows with a request off the event loop.

A thread helps only if it lets go of the GIL, so such work is written as many short calls and never as one long one.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from zoo_core.serving.limits import MEGABYTE, SMALL_BODY

T = TypeVar("T")

# One thread each, since more would only compete for the GIL. A photo does not queue behind bodies of many megabytes.
_MEDIUM, _LARGE = ThreadPoolExecutor(1, "zoo-medium"), ThreadPoolExecutor(1, "zoo-large")
_ANSWER_BYTES = 1000  # a guess, between a label and a vector


async def offloaded(size: int, work: Callable[..., T], *arguments: Any) -> T:
    """`size` is the bytes that it handles. A small job is done at once, which is quicker than waking a thread."""
    if size <= SMALL_BODY:
        return work(*arguments)
    return await asyncio.get_running_loop().run_in_executor(_MEDIUM if size <= MEGABYTE else _LARGE, work, *arguments)


def response_size(rows: int) -> int:
    return rows * _ANSWER_BYTES
