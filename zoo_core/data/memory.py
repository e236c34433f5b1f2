"""Data that is already in memory: frames, columns, dicts, lists, arrays and Hugging Face data sets.

None of their libraries is imported here. narwhals speaks to the frames, and the rest is known by what it can do.
"""

import datetime
import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from zoo_core.base.errors import UserError, a_few
from zoo_core.base.files import content_hash
from zoo_core.data.dataset import role_of

_FORMS = "a path, a data frame, a dict of columns, a list of dicts, a pair (inputs, labels) or a Hugging Face data set"


def is_path(data: object) -> bool:
    return isinstance(data, str | os.PathLike)


def as_inputs(given: Any) -> Sequence[Any]:
    """One item for each row, which is a dict if the rows have columns. A single input gives a list of one."""
    if isinstance(given, list | tuple):
        return given
    if _is_one_value(given):
        return [given]
    if _are_splits(given):
        raise UserError(f"These inputs have the splits {a_few(given)}. Give one of them.")
    return list(_items(given))


def named_by_content(data: Any, parent: Path) -> Path:
    """Writes the data into a new folder in `parent` that is called by its `content_name`."""
    folder = parent / "unnamed"
    folder.mkdir(parents=True)
    name = written(data, folder).relative_to(folder)
    return folder.rename(parent / content_name(folder)) / name


def content_name(folder: Path) -> str:
    return content_hash(folder)[:32]


def written(data: Any, folder: Path) -> Path:
    """Writes the data into a folder, and returns what to give as `data.path`."""
    if not _are_splits(data):
        return _write(data, folder / "data")
    for name, split in data.items():
        if role_of(name):
            _write(split, folder / "".join(char if char.isalnum() else "_" for char in name))
    return folder


def _are_splits(data: Any) -> bool:
    """True for {"train": frame, "validation": frame}, and not for a table that has a column called `test`."""
    return (
        isinstance(data, Mapping)
        and any(isinstance(name, str) and role_of(name) for name in data)
        and all(map(_is_table, data.values()))
    )


def _is_table(data: Any) -> bool:
    if isinstance(data, list | tuple):
        return bool(data) and (isinstance(data[0], Mapping) or _is_pair(data))
    return isinstance(data, Mapping) or hasattr(data, "columns") or hasattr(data, "features")


def _is_pair(data: Any) -> bool:
    return (
        isinstance(data, tuple)
        and len(data) == 2
        and not any(map(_is_one_value, data))
        and not isinstance(data[1], Mapping)
    )


def _is_one_value(value: Any) -> bool:
    return isinstance(value, str | bytes | bytearray | os.PathLike) or not (
        isinstance(value, Iterable) or hasattr(value, "collect")
    )


def _write(data: Any, stem: Path) -> Path:
    if isinstance(data, Mapping) and data.keys() == {"x", "y"} and getattr(data["x"], "ndim", 1) > 1:
        data = data["x"], data["y"]
    inputs, labels = data if _is_pair(data) else (data, None)
    if _is_one_value(inputs):
        raise UserError(f"The data is of the type {type(data).__name__}. Give {_FORMS}.")
    targets = None if labels is None else [_only_value(item) for item in _items(labels)]
    if (array := _as_numbers(inputs)) is not None:
        _check_lengths({"inputs": array, "labels": array if targets is None else targets})
        path = stem.with_suffix(".npz")
        np.savez(path, x=array, **({} if targets is None else {"y": np.array(targets)}))
        return path
    rows: Iterable[dict[str, Any]] = (_as_row(item, getattr(inputs, "name", None)) for item in _items(inputs))
    if targets is not None:
        rows = list(rows)
        _check_lengths({"inputs": rows, "labels": targets})
        rows = (row | {"label": target} for row, target in zip(rows, targets, strict=True))
    pictures = (stem.parent / f"{stem.name}-pictures" / f"{number}.png" for number in count(1))
    with (path := stem.with_suffix(".jsonl")).open("w", encoding="utf-8") as file:
        for row in rows:
            file.write(json.dumps({str(name): _stored(value, pictures) for name, value in row.items()}) + "\n")
    return path


def _as_numbers(inputs: Any) -> np.ndarray | None:
    if isinstance(inputs, list) and inputs and isinstance(inputs[0], list | tuple | np.ndarray):
        try:
            inputs = np.array(inputs)
        except ValueError:
            return None
    elif hasattr(inputs, "asnumpy"):
        inputs = inputs.asnumpy()
    return inputs if isinstance(inputs, np.ndarray) and inputs.dtype.kind in "biuf" else None


def _as_row(item: Any, name: object) -> dict[str, Any]:
    if isinstance(item, Mapping):
        return dict(item)
    if isinstance(item, list | tuple | np.ndarray):
        return {str(number): value for number, value in enumerate(item, 1)}
    if name and isinstance(name, str):
        return {name: item}
    return {"text" if isinstance(item, str | None) else "image": item}


def _only_value(item: Any) -> Any:
    """Labels may come as a frame of one column, or as an array of the shape (rows, 1)."""
    if isinstance(item, Mapping) and len(item) == 1:
        return next(iter(item.values()))
    return item.item() if isinstance(item, np.ndarray) and item.size == 1 else item


def _items(data: Any) -> Iterator[Any]:
    if isinstance(data, Mapping):
        return _rows_of_columns(data)
    if isinstance(data, list | tuple | np.ndarray):
        return map(_plain, data)
    if hasattr(data, "features") and hasattr(data, "column_names"):
        return ({name: _named(value, (data.features or {}).get(name)) for name, value in row.items()} for row in data)
    import narwhals

    frame = narwhals.from_native(data, pass_through=True, allow_series=True)
    frame = frame.collect() if isinstance(frame, narwhals.LazyFrame) else frame
    if isinstance(frame, narwhals.DataFrame):
        return ({str(name): _plain(value) for name, value in row.items()} for row in frame.iter_rows(named=True))
    if hasattr(data, "asnumpy"):
        return iter(data.asnumpy())
    return map(_plain, frame.to_list() if isinstance(frame, narwhals.Series) else data)


def _rows_of_columns(columns: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    if any(map(_is_one_value, columns.values())):
        return iter([{str(name): _plain(value) for name, value in columns.items()}])
    # pandas' to_dict() gives each column as a dict by row.
    lists = {str(n): list(_items(list(c.values()) if isinstance(c, Mapping) else c)) for n, c in columns.items()}
    _check_lengths(lists)
    return (dict(zip(lists, values, strict=True)) for values in zip(*lists.values(), strict=True))


def _check_lengths(columns: Mapping[str, Any]) -> None:
    if len({len(column) for column in columns.values()}) > 1:
        lengths = a_few((f"{name} {len(column):,}" for name, column in columns.items()), limit=8)
        raise UserError(f"The columns differ in length: {lengths}. Give each of them one value for each row.")


def _named(value: Any, feature: Any) -> Any:
    """Hugging Face's data sets number their classes and tags, and mark a missing label with -1."""
    if isinstance(value, list):
        return [_named(each, getattr(feature, "feature", None)) for each in value]
    if isinstance(value, int) and (names := getattr(feature, "names", None)):
        return names[value] if value >= 0 else None
    return _plain(value)


def _plain(value: Any) -> Any:
    """Each library's mark for a missing value becomes None."""
    if isinstance(value, np.generic):
        value = value.astype("datetime64[us]").item() if isinstance(value, np.datetime64) else value.item()
    is_missing = value != value if isinstance(value, float) else type(value).__name__ in ("NAType", "NaTType")
    return None if is_missing else value


def _stored(value: Any, pictures: Iterator[Path]) -> Any:
    """The value as JSON can hold it. A picture becomes a file, and its name stands in for it."""
    if (value := _plain(value)) is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Mapping) and value.keys() == {"bytes", "path"}:
        return _stored(value["bytes"] or value["path"], pictures)
    if isinstance(value, Mapping):
        return {str(name): _stored(each, pictures) for name, each in value.items()}
    if isinstance(value, list | tuple | set | np.ndarray):
        return [_stored(each, pictures) for each in (sorted(value) if isinstance(value, set) else value)]
    if isinstance(value, bytes | bytearray) or hasattr(value, "getpixel"):
        (file := next(pictures)).parent.mkdir(exist_ok=True)
        if isinstance(value, bytes | bytearray):
            file.write_bytes(value)
        else:
            value.save(file, "PNG" if value.mode in ("RGB", "RGBA", "L", "P") else "TIFF", exif=value.getexif())
        return f"{file.parent.name}/{file.name}"
    if isinstance(value, datetime.date):
        return value.isoformat().removesuffix("T00:00:00")
    return str(Path(value).absolute()) if isinstance(value, os.PathLike) else str(value)
