"""Writes predictions as JSON lines, as a table or as arrays."""

import re
from collections.abc import Iterable, Mapping
from itertools import takewhile
from pathlib import Path
from typing import Any, TextIO

from zoo_core.base.errors import UserError
from zoo_core.cli.output import print_json
from zoo_core.cli.tables import TABLES, write_table
from zoo_core.data.splits import Split

Answers = Iterable[Mapping[str, Any]]
_MOST_PARTS = 20  # of an explanation in one cell


def print_answers(answers: Answers, file: TextIO) -> None:
    for answer in answers:
        print_json(answer, file)


def holds_answers(start: bytes) -> bool:
    """Whether a file that begins so was written by `save_answers`."""
    return (
        bool(re.search(rb'"prediction": |(^|[,\t\xbf])prediction[,\t\r]', start.partition(b"\n")[0]))
        or start[1:4] == b"HDF"
    )


def save_answers(answers: Answers, out: Path, source: Split | None = None, *, ranked: bool = False) -> None:
    """`source` is the data that was predicted on, if any. In a table, `ranked` labels get a column for each rank."""
    suffix = out.suffix.lower()
    if suffix in (".hdf5", ".h5"):
        _write_arrays(answers, out)
    elif suffix == ".npy":
        _write_matrix(answers, out)
    elif suffix in TABLES:
        write_table((_flat(answer, ranked=ranked) for answer in answers), out, source)
    else:
        with out.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
            print_answers(answers, file)


def save_doubts(doubts: Answers, out: Path, source: Split) -> None:
    """The keys after `where` come from the data."""
    if out.suffix.lower() not in TABLES:
        save_answers(doubts, out)
        return
    items = (list(each.items()) for each in doubts)
    write_table(((dict(each[:5]), dict(each[5:])) for each in items), out, source)


def _keys_of_model(answer: Mapping[str, Any]) -> list[str]:
    """The keys from `row` on come from the data."""
    return list(takewhile(lambda key: key != "row", answer))


def _flat(answer: Mapping[str, Any], *, ranked: bool = False) -> tuple[dict[str, Any], dict[str, Any]]:
    """The model's own cells with a column for each probability, and the cells that come from the data."""
    keys, end = list(answer), len(_keys_of_model(answer))
    cells = {key: answer[key] for key in keys[:end] if key != "probabilities"}
    for rank, (label, value) in enumerate(answer.get("probabilities", {}).items(), 1):
        cells |= {f"label_{rank}": label, f"probability_{rank}": value} if ranked else {f"probability_{label}": value}
    if isinstance(parts := cells.get("explanation"), list):
        cells["explanation"] = "; ".join(f"{each['part']} {each['weight']:+.3g}" for each in parts[:_MOST_PARTS])
    return cells, {f"data_{key}" if key in cells else key: answer[key] for key in keys[end:] if key != "probabilities"}


def _numbers_of(answer: Mapping[str, Any]) -> Any:
    """The prediction. A vector with further ones of its length, such as a pair's second, is stacked with them."""
    prediction = answer["prediction"]
    if not _is_vector(prediction):
        return prediction
    values = (answer[key] for key in _keys_of_model(answer))
    vectors = [value for value in values if _is_vector(value) and len(value) == len(prediction)]
    return vectors if len(vectors) > 1 else prediction


def _is_vector(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], float)


def _write_arrays(answers: Answers, path: Path) -> None:
    """Writes one dataset for each answer, named by its number from 0."""
    import h5py
    import numpy as np

    with h5py.File(path, "w") as file:
        for number, answer in enumerate(answers):
            values = np.asarray(_numbers_of(answer))
            if values.dtype.kind not in "fiu":
                raise UserError("An .hdf5 file holds numbers, and these predictions are not. Write .jsonl or .csv.")
            file[str(number)] = values.astype(np.float32) if values.dtype.kind == "f" else values


def _write_matrix(answers: Answers, path: Path) -> None:
    """Writes a float32 row for each answer. The header has room for any count, and is written again at the end."""
    import numpy as np

    count, shape = 0, None
    with path.open("wb") as file:
        for count, answer in enumerate(answers, 1):
            try:
                values = np.asarray(_numbers_of(answer))
            except ValueError:
                values = np.array(None)
            if values.dtype.kind not in "fiu" or shape not in (None, values.shape):
                raise UserError(
                    f"An .npy file holds rows of numbers of one shape, and prediction {count:,} is no such row. "
                    "Write .jsonl or .parquet."
                )
            if shape is None:
                shape = values.shape
                np.save(file, np.empty((0, *shape), "<f4"))
            file.write(values.astype("<f4").tobytes())
        file.seek(0)
        header = {"descr": "<f4", "fortran_order": False, "shape": (count, *(shape or ()))}
        np.lib.format.write_array_header_1_0(file, header)
