"""Writes predictions as JSON lines, as a table or as arrays."""

import csv
import json
import re
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TextIO

from zoo_core.cli.output import print_json
from zoo_core.errors import UserError
from zoo_core.folders import whole_file

Answers = Iterable[Mapping[str, Any]]


def print_answers(answers: Answers, file: TextIO) -> None:
    for answer in answers:
        print_json(answer, file)


def save_answers(answers: Answers, out: Path) -> None:
    suffix = out.suffix.lower()
    with whole_file(out) as partial:
        if suffix in (".hdf5", ".h5"):
            _write_arrays(answers, partial)
        else:
            with partial.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
                if suffix == ".csv":
                    _write_table(answers, file, out.parent)
                else:
                    print_answers(answers, file)


def _write_arrays(answers: Answers, path: Path) -> None:
    """One dataset for each answer, named by its number from 0."""
    import h5py
    import numpy as np

    with h5py.File(path, "w") as file:
        for number, answer in enumerate(answers):
            values = np.asarray(answer["prediction"])
            if values.dtype.kind not in "fiu":
                raise UserError("An .hdf5 file holds numbers, and these predictions are not. Write .jsonl or .csv.")
            file[str(number)] = values.astype(np.float32) if values.dtype.kind == "f" else values


def _write_table(answers: Answers, file: TextIO, folder: Path) -> None:
    # The header must cover keys that only some rows have, so the rows wait in a file until all are seen.
    columns: dict[str, None] = {}
    with tempfile.TemporaryFile("w+", encoding="utf-8", dir=folder) as waiting:
        for answer in answers:
            cells = {key: value for key, value in answer.items() if key != "probabilities"}
            cells |= {f"probability_{label}": value for label, value in answer.get("probabilities", {}).items()}
            columns |= dict.fromkeys(cells)
            waiting.write(json.dumps(cells) + "\n")
        waiting.seek(0)
        writer = csv.writer(file)
        writer.writerow(columns)
        writer.writerows([_cell(row.get(column, "")) for column in columns] for row in map(json.loads, waiting))


def _cell(value: Any) -> str:
    """A text that a spreadsheet would run as a formula gets a leading apostrophe."""
    if not isinstance(value, str):
        return json.dumps(value, ensure_ascii=False)
    is_formula = re.match(r"[\t\r]|\s*[=+\-@]", value) and not re.fullmatch(r"[+-]?\d+(\.\d+)?", value)
    return f"'{value}" if is_formula else value
