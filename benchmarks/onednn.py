"""Times zoo's packed product against that of the oneDNN inside MindSpore, on one core, in G operations a second.

python benchmarks/onednn.py

oneDNN gets its weights in the layout that it prefers, and its activations in their type already. zoo's time includes
converting the activations and scaling the results. Both read the weights of twelve layers in turn, as a network does.
"""

import ctypes
import importlib.util
import os
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from measuring import cpu_model

LAYERS = 12
SHAPES = ((25, 384, 1536), (25, 768, 3072), (800, 768, 3072), (800, 3072, 768))  # tokens, inputs, outputs
# The constants of oneDNN 3's C interface. The wheel has no headers.
TYPES = {"float32": (3, 3), "bfloat16": (2, 2), "int8": (6, 5)}  # of the activations and of the weights
FLOAT32, CPU, IN_ORDER, ANY_LAYOUT, ROW_MAJOR, QUERY_WEIGHTS = 3, 1, 1, 1, 3, 131
SOURCE, DESTINATION, WEIGHTS = 1, 17, 33
Pointer = ctypes.c_void_p


class Argument(ctypes.Structure):
    _fields_ = (("kind", ctypes.c_int), ("memory", Pointer))


class OneDnn:
    def __init__(self) -> None:
        spec = importlib.util.find_spec("mindspore")
        self.library = ctypes.CDLL(str(Path(spec.origin).with_name("lib") / "libdnnl.so.3"))
        self.library.dnnl_primitive_desc_query_md.restype = Pointer
        self.engine = self.make("engine_create", CPU, ctypes.c_size_t(0))
        self.stream = self.make("stream_create", self.engine, IN_ORDER)
        self.buffers: list[np.ndarray] = []

    def make(self, function: str, *arguments: object) -> Pointer:
        made = Pointer()
        if status := getattr(self.library, f"dnnl_{function}")(ctypes.byref(made), *arguments):
            raise RuntimeError(f"dnnl_{function} gave the status {status}")
        return made

    def layout(self, rows: int, columns: int, kind: int, tag: int) -> Pointer:
        return self.make("memory_desc_create_with_tag", 2, (ctypes.c_int64 * 12)(rows, columns), kind, tag)

    def memory(self, layout: Pointer) -> Pointer:
        self.buffers.append(np.full(self.library.dnnl_memory_desc_get_size(layout) + 64, 0x3C, np.uint8))
        address = self.buffers[-1].ctypes.data
        return self.make("memory_create", layout, self.engine, Pointer(address + -address % 64))

    def layers(self, tokens: int, inputs: int, outputs: int, precision: str) -> list[Callable[[], object]]:
        x, y = (
            self.layout(tokens, inputs, TYPES[precision][0], ROW_MAJOR),
            self.layout(tokens, outputs, FLOAT32, ROW_MAJOR),
        )
        any_weight = self.layout(inputs, outputs, TYPES[precision][1], ANY_LAYOUT)
        plan = self.make("matmul_primitive_desc_create", self.engine, x, any_weight, None, y, None)
        weight = Pointer(self.library.dnnl_primitive_desc_query_md(plan, QUERY_WEIGHTS, 0))
        ends = (SOURCE, self.memory(x)), (DESTINATION, self.memory(y))
        execute = partial(self.library.dnnl_primitive_execute, self.make("primitive_create", plan), self.stream, 3)
        return [partial(execute, (Argument * 3)(*ends, (WEIGHTS, self.memory(weight)))) for _ in range(LAYERS)]


def zoo_layers(tokens: int, inputs: int, outputs: int, precision: str) -> list[Callable[[], object]]:
    from zoo_core.ops.library import call
    from zoo_core.ops.prepacked import PrepackedWeight, aligned_memory

    x, weight = (np.random.default_rng(0).standard_normal((rows, inputs), np.float32) for rows in (tokens, outputs))
    y = aligned_memory(4 * tokens * outputs).view(np.float32).reshape(tokens, outputs)
    return [
        partial(call, "prepacked_dense", *PrepackedWeight(weight, precision).arguments(x), y) for _ in range(LAYERS)
    ]


def seconds(layers: list[Callable[[], object]]) -> float:
    began = time.perf_counter()
    for layer in layers:
        layer()
    return (time.perf_counter() - began) / len(layers)


def main() -> None:
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    os.environ["ONEDNN_MAX_CPU_ISA"] = "DEFAULT"
    theirs = OneDnn()
    print(f"{cpu_model()}. Pairs are ours / theirs.\n\n| Tokens, inputs, outputs | {' | '.join(TYPES)} |")
    print("| --- " * 4 + "|")
    for shape in SHAPES:
        cells = []
        for precision in TYPES:
            both = zoo_layers(*shape, precision), theirs.layers(*shape, precision)
            best = np.min([list(map(seconds, both)) for _ in range(2 + 400 // shape[0])], axis=0)
            cells.append(" / ".join(f"{2 * np.prod(shape) / seconds / 1e9:.0f}" for seconds in best))
            theirs.buffers.clear()
        print(f"| {', '.join(map(str, shape))} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
