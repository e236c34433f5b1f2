"""Adds a note to an error that arose in a cell: which cell, on which line, and what to change."""

import ast
import linecache
import os
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

from mindspore import Tensor, nn

from zoo_core.base.errors import UserError

_NOT_THE_AUTHORS = ("mindspore", "zoo_core")
_NO_GRADIENT = r"has no bprop|bprop not defined|Illegal primitive"
_REMEDIES = {
    _NO_GRADIENT: (
        "A fused kernel has no second derivative. For a gradient of a gradient, set keeps_stock_cells = True on the "
        "cell that takes the inner one, or add --set train.convert=false."
    ),
    r"has no attribute|is not defined": "Define that name, in `__init__` if it is an attribute.",
    r"(?i)shape|size|channels|dimension|broadcast|rank|does not fit|tensors like": (
        "Make its sizes fit the inputs, or change the option that decides their size, such as data.size."
    ),
    r"(?i)dtype|type of|float64|Int\d\d": "Cast its inputs to one type; zoo's batches are float32 and int32.",
    r"": "Mend that line.",
}


@contextmanager
def naming_cells() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not isinstance(error, UserError) and not hasattr(error, "__notes__") and (note := _from_frames(error)):
            error.add_note(note)
        raise


def explain_compile_error(error: Exception, cell: nn.Cell, run_eagerly: Callable[[], object]) -> None:
    """The compiler's error has no Python frames. Running the cell operator by operator finds them, if it fails too."""
    if isinstance(error, MemoryError | UserError):
        return
    if _is_about_a_kernels_gradient(error):  # train.mode=pynative is no remedy for it
        error.add_note(_REMEDIES[_NO_GRADIENT])
        return
    try:
        run_eagerly()
    except Exception as again:
        note = _from_frames(again)
    else:
        note = _from_compiler(error, cell)
    if note:
        error.add_note(note)


def _is_about_a_kernels_gradient(error: Exception) -> bool:
    """The second pattern is `ops.grad` of a converted cell itself, whose signature the compiler cannot match."""
    return re.search(r"Custom's bprop not defined|FunctionGraph ID : grad_zoo_core", str(error)) is not None


def authors_line(report: str) -> str | None:
    """Returns the innermost of the compiler's frames that lies outside MindSpore and zoo's core."""
    folders = tuple(f"{sys.modules[package].__path__[0]}{os.sep}" for package in _NOT_THE_AUTHORS)
    places = [(file, line) for file, line in _places_in(report) if not file.startswith(folders)]
    return _place(*places[-1]) if places else None


def authors_frame() -> str | None:
    """Does the same for the frames that are running now."""
    for frame, line in traceback.walk_stack(None):
        if _is_authors(frame.f_globals.get("__name__", "")):
            return _place(frame.f_code.co_filename, line)
    return None


def _places_in(report: str) -> list[tuple[str, int]]:
    return [(file, int(line)) for file, line in re.findall(r"In file (.+?\.py)[:(](\d+)", report)]


def _is_authors(module: str) -> bool:
    return module.partition(".")[0] not in _NOT_THE_AUTHORS


def _from_frames(error: Exception) -> str | None:
    frames = [(frame, line) for frame, line in traceback.walk_tb(error.__traceback__) if _cell_of(frame) is not None]
    authors = [(frame, line) for frame, line in frames if _is_authors(frame.f_globals.get("__name__", ""))]
    if not authors:
        return None
    (frame, line), inner = authors[-1], _cell_of(frames[-1][0])
    building = any(outer.f_code.co_name == "__init__" for outer, _ in frames)
    held = () if building else _cell_of(authors[0][0]).cells_and_names()
    path = next((path for path, cell in held if cell is inner), "")
    calls = next(
        (outer for outer, _ in frames if _cell_of(outer) is inner and outer.f_code.co_name == "construct"), None
    )
    shapes = [
        str(list(local.shape)) for local in (calls.f_locals if calls else {}).values() if isinstance(local, Tensor)
    ]
    named = f"{path} ({type(inner).__name__})" if path else type(inner).__name__
    given = f", whose first tensor has the shape {shapes[0]}" if shapes else ""
    remedy = next(text for pattern, text in _REMEDIES.items() if re.search(pattern, str(error).partition("\n\n")[0]))
    return f"It arose in the cell {named}{given}, at {_place(frame.f_code.co_filename, line)}. {remedy}"


def _cell_of(frame: FrameType) -> nn.Cell:
    return instance if isinstance(instance := frame.f_locals.get("self"), nn.Cell) else None


def _from_compiler(error: Exception, root: nn.Cell) -> str | None:
    methods = [
        (type(cell).__name__, method.__code__)
        for _, cell in root.cells_and_names()
        for base in type(cell).__mro__
        if _is_authors(base.__module__)
        for name, method in vars(base).items()
        if hasattr(method, "__code__") and name != "__init__"
    ]
    places = _places_in(str(error))
    # Of a method that it cannot even parse, the compiler gives only the callers, and the kind of statement.
    if unsupported := re.match(r"Unsupported \w+ '(\w+)'", str(error)):
        for file in dict.fromkeys(code.co_filename for _, code in methods):
            nodes = ast.walk(ast.parse("".join(linecache.getlines(file))))
            places += [(file, getattr(node, "lineno", 0)) for node in nodes if type(node).__name__ == unsupported[1]]
    for file, line in reversed(places):
        for name, code in methods:
            if code.co_filename == file and line in (at for *_, at in code.co_lines()):
                return (
                    f"The cell {name} runs operator by operator, but cannot be compiled. See {_place(file, line)}. "
                    "Write its `construct` with tensors and MindSpore's operators alone, or train with "
                    "--set train.mode=pynative."
                )
    return None


def _place(file: str, line: int) -> str:
    return f"{file}, line {line}: `{linecache.getline(file, line).strip()}`"
