"""Which training rows are held out, as a tenth or in folds. The seed has no part, so that runs can be compared."""

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from math import prod
from typing import Any, get_args

import numpy as np

from zoo_core.base.console import say
from zoo_core.base.errors import Unsuited, UserError, a_few, suggest
from zoo_core.base.rng import generator, mix
from zoo_core.data import dates, times
from zoo_core.data.dataset import Dataset, column_name, spread
from zoo_core.data.formats import FileDataset
from zoo_core.data.identities import evident_inputs, hashed
from zoo_core.data.labels import Labels

Held = tuple[np.ndarray, np.ndarray | None]
"""For each example, whether it is held out or in which fold it is, and its group if whole groups are."""
Rule = Callable[[np.ndarray], np.ndarray]
"""From the group or the moment of each row to whether it is held out, or to its fold."""
_EVEN_BY_ITSELF = 2**20  # any tenth of so many rows has the classes' shares
_FEWEST_GROUPS, _FEW_COMBINATIONS = 10, 50


def one_in_ten(rows: np.ndarray) -> np.ndarray:
    """One row of every ten. Of two rows, the second is chosen."""
    block, place = np.divmod(rows.astype(np.uint64), np.uint64(10))
    return place == (mix(block) + np.uint64(1)) % np.uint64(10)


def goes_by_places(dataset: Dataset) -> bool:
    """Whether `one_in_ten` decides, so that no row needs to be read."""
    return not dataset.group_repeats and (not isinstance(dataset, FileDataset) or dataset.split in ("", "rows"))


def held_out(dataset: Dataset, chunks: Iterator[Any], origin: str) -> Held:
    """The chunks are read once."""
    if (first := next(chunks, None)) is None:
        return np.empty(0, bool), None
    chunks, chance = chain([first], chunks), _chance_of_a_repeat(dataset, first)
    if isinstance(dataset, FileDataset) and dataset.split_by:
        held, groups = _by_column(dataset, chunks, origin, chance, partial(_by_group, column=dataset.split_by), _latest)
        if goes_by_time(dataset):
            say(f"The {held.sum():,} latest rows by '{dataset.split_by}' are held out.", once=True)
        return held, groups
    classes: list[np.ndarray] = []
    parts: list[np.ndarray] = []
    for chunk in chunks:
        classes.append(_classes(dataset, chunk))
        parts.append(_keys(dataset, chunk))
        if dataset.group_repeats and sum(map(len, classes)) > _EVEN_BY_ITSELF:
            break
    labels, (way, groups) = np.concatenate(classes), _grouping(parts, chance)
    if groups is not None and len(labels) > _EVEN_BY_ITSELF:  # each row's hash decides, so that memory stays flat
        every = chain(parts, (_keys(dataset, chunk) for chunk in chunks))
        return np.concatenate([keys[way] % 10 == 0 for keys in every]), None
    if groups is not None and (held := _by_repeats(groups, labels)).any():
        return held, groups
    further = one_in_ten(np.arange(len(labels), len(labels) + sum(map(len, chunks))))
    return np.concatenate([_by_class(labels), further]), None


def goes_by_time(dataset: Dataset) -> bool:
    return isinstance(dataset, FileDataset) and dataset.split == "time"


def folds_of(dataset: Dataset, chunks: Iterator[Any], origin: str, count: int) -> Held:
    """The folds are numbered from 1. By time they follow each other, and the earliest rows, in none, have a 0."""
    if (first := next(chunks, None)) is None:
        raise UserError(f"There are no examples in {origin}. Check the file.")
    chunks, chance = chain([first], chunks), _chance_of_a_repeat(dataset, first)
    dealt = partial(_dealt, count=count, origin=origin)
    if isinstance(dataset, FileDataset) and dataset.split_by:
        return _by_column(dataset, chunks, origin, chance, dealt, partial(_periods, count=count, origin=origin))
    classes, parts = zip(*((_classes(dataset, chunk), _keys(dataset, chunk)) for chunk in chunks), strict=True)
    labels, groups = np.concatenate(classes), _grouping(parts, chance)[1]
    return dealt(np.arange(len(labels)) if groups is None else groups, labels), groups


def _dealt(groups: np.ndarray, classes: np.ndarray | None = None, *, count: int, origin: str) -> np.ndarray:
    """The largest group first, each goes to the fold with the fewest rows of its class, and then the fewest in all."""
    groups = np.unique(groups, return_inverse=True)[1]
    classes = np.zeros(len(groups)) if classes is None else classes
    leaders = _leaders(groups, classes)
    if len(leaders) < count:
        what = "rows" if len(leaders) == len(groups) else "groups of rows that belong together"
        raise Unsuited(f"{origin} has {len(leaders)} {what}, too few for {count} folds. Give more, or fewer --folds.")
    leaders = generator("folds").permutation(leaders)
    sizes = np.bincount(groups)[groups[leaders]]
    folds, totals = np.empty(len(leaders), np.int32), [0] * count
    by_class: dict[float, list[int]] = {}
    for place in np.lexsort([classes[leaders], -sizes]):
        of_class = by_class.setdefault(classes[leaders[place]], [0] * count)
        *_, fold = min(zip(of_class, totals, range(count), strict=True))
        of_class[fold] += sizes[place]
        totals[fold] += sizes[place]
        folds[groups[leaders[place]]] = fold + 1
    return folds[groups]


def _periods(moments: np.ndarray, *, count: int, origin: str) -> np.ndarray:
    """One more period than there are folds, of about equal rows. Rows of one moment stay together."""
    distinct, counts = np.unique(moments, return_counts=True)
    if len(distinct) <= count:
        raise Unsuited(
            f"{origin} has {len(distinct)} different times, too few for {count} folds. Give more, or fewer --folds."
        )
    before, steps = np.cumsum(counts)[:-1], np.arange(count)
    starts = np.array([1 + np.abs(before - len(moments) * (step + 1) / (count + 1)).argmin() for step in steps])
    starts = np.minimum(np.maximum.accumulate(starts - steps), len(distinct) - count) + steps  # so that none is empty
    return np.searchsorted(distinct[starts], moments, side="right").astype(np.int32)


def _classes(dataset: Dataset, chunk: Any) -> np.ndarray:
    """A number for each row's class, or the same for all if the split does not go by classes."""
    if not (isinstance(dataset, FileDataset) and dataset.split == "classes"):
        return np.zeros(len(chunk))
    if (classes := dataset.classes_of(chunk)) is None:
        raise UserError("data.split=classes needs one class for each row, and this data has none. Leave it out.")
    return _numbered(classes)


def _numbered(column: Sequence[Any]) -> np.ndarray:
    spelled = times.spelled(column)
    known = {value: _hashed_label(value) for value in set(spelled)}
    return np.fromiter(map(known.__getitem__, spelled), np.float64, len(spelled))


def _hashed_label(value: str) -> float:
    return int.from_bytes(hashlib.blake2b(Labels.key(value).encode(errors="replace"), digest_size=6).digest())


def _keys(dataset: Dataset, chunk: Any) -> np.ndarray:
    """(ways, rows): the hashes of each way in which the rows may belong together. Their inputs are the last."""
    if not dataset.group_repeats:
        return np.empty((0, len(chunk)), np.int64)
    ways = [*dataset.groups_of(chunk), dataset.identities(chunk) or evident_inputs(chunk)]
    return np.array([hashed(way) for way in ways if way is not None], np.int64).reshape(-1, len(chunk))


def _chance_of_a_repeat(dataset: Dataset, chunk: Any) -> float:
    """How likely two rows of a table are to agree, if each column is drawn by itself."""
    if not dataset.group_repeats or dataset.input_kind not in ("row", "numbers"):
        return 0.0
    columns = {column_name(name): cells for name, cells in dataset.columns_of(spread(chunk, 2000)).items()}
    inputs = [Counter(times.spelled(columns[name])) for name in dataset.input_columns if name in columns]
    if not inputs or (len(inputs) == 1 and any(re.search(r"\d[.,]\d*[1-9]", cell) for cell in inputs[0])):
        return 0.0  # a column by itself says nothing about chance, and fractions seldom recur
    return prod(_share_of_equal_pairs(np.array(list(counts.values()))) for counts in inputs)


def _share_of_equal_pairs(counts: np.ndarray) -> float:
    return float(counts @ (counts - 1) / max(counts.sum() * (counts.sum() - 1), 1))


def _grouping(parts: Sequence[np.ndarray], chance: float, few: float = _FEW_COMBINATIONS) -> tuple[int, Any]:
    """The coarsest way that leaves enough groups, and the group of each row; or None where rows stand alone.

    So they do in a table with `few` combinations that recur by chance: new rows will have those combinations too.
    """
    if len({len(keys) for keys in parts}) > 1:
        return 0, None
    found = [np.unique(keys, return_inverse=True, return_counts=True) for keys in np.concatenate(parts, axis=1)]
    for way in sorted(range(len(found)), key=lambda way: len(found[way][0])):
        _, groups, counts = found[way]
        is_the_only_way = len(found) == 2 and way == 0  # such as passages, of which even two can be kept apart
        by_chance = chance > 0 and _share_of_equal_pairs(counts) < 3 * chance + 6 / len(groups) ** 2
        if len(counts) >= (2 if is_the_only_way else _FEWEST_GROUPS) and not (by_chance and len(counts) <= few):
            return way, groups
    return 0, None


def _by_class(classes: np.ndarray, sizes: np.ndarray | None = None) -> np.ndarray:
    """A tenth of the rows sorted by class is a tenth of each class. A class's only row stays in training.

    With `sizes`, it picks among groups of so many rows, and may pick none.
    """
    held = np.empty(len(classes), bool)
    held[np.lexsort([classes] if sizes is None else [sizes, classes])] = one_in_ten(np.arange(len(classes)))
    _, inverse, counts = np.unique(classes, return_inverse=True, return_counts=True)
    spared = held & (counts[inverse] > 1)
    return spared if spared.any() or sizes is not None else held


def _leaders(groups: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """The row that each group is counted under: its first of the rarest class."""
    _, inverse, counts = np.unique(classes, return_inverse=True, return_counts=True)
    rarest_first = np.argsort(counts[inverse], kind="stable")
    return np.sort(rarest_first[np.unique(groups[rarest_first], return_index=True)[1]])


def _by_repeats(groups: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Whole groups. Without repeats, it picks what `_by_class` does."""
    leaders = _leaders(groups, classes)
    sizes = np.bincount(groups)[groups[leaders]]
    fits = sizes <= max(len(groups) / 20, 2 * np.median(sizes))  # a larger group would swamp the score
    chosen = leaders[fits][_by_class(classes[leaders[fits]], sizes[fits])]
    if len(chosen) and len(leaders) < len(groups):
        found = f"{len(leaders):,} groups of the same or related inputs"
        say(f"The {len(groups):,} rows form {found}, and each stays on one side.", once=True)
    return np.isin(groups, groups[chosen])


def _by_column(
    dataset: FileDataset, chunks: Iterable[Any], origin: str, chance: float, by_group: Rule, by_time: Rule
) -> Held:
    known: dict[str, int] = {}
    places, parts = [], []
    for chunk in chunks:
        columns = dataset.columns_of(chunk)
        if (name := dataset.column_called(dataset.split_by, columns)) is None:
            listed, near = a_few(columns, 30) or "no columns", suggest(dataset.split_by, columns)
            raise UserError(f"{origin} has no column '{dataset.split_by}' (data.split_by).{near} It has {listed}.")
        places.append(np.array([known.setdefault(cell, len(known)) for cell in times.spelled(columns[name])]))
        parts.append(_keys(dataset, chunk))
    rows, name = np.concatenate(places), dataset.split_by
    ways = [_numbered(list(known))] if dataset.split == "group" else _times(dataset, list(known), origin)
    if len(np.unique(ways[0])) < 2:
        raise UserError(
            f"{origin}: the column '{name}' does not hold two different {dataset.split}s. "
            "Name another with --set data.split_by=COLUMN."
        )
    if dataset.split == "group":
        return by_group(ways[0][rows]), ways[0][rows]
    groups = _grouping(parts, chance, few=np.inf)[1]
    held, *others = (by_time(_with_copies_dated_back(each[rows], groups)) for each in ways)
    if any((held != other).any() for other in others):
        raise UserError(
            f"{origin}: the latest rows by '{name}' are held out, but no day is above 12, so "
            f"'{max(known)}' may begin with the day or the month. Say which with --set data.date_order=day or month."
        )
    return held, groups


def _times(dataset: FileDataset, texts: Sequence[str], origin: str) -> list[np.ndarray]:
    if found := times.readings(texts, dataset.date_order or None):
        return list(found.values())
    dated = list(filter(times.is_dated, texts))
    orders = [dataset.date_order] if dataset.date_order else get_args(dates.Order)
    odd = min(([text for text in dated if not dates.parse(text, order)] for order in orders), key=len) or dated
    raise UserError(
        f"{origin}: the column '{dataset.split_by}' (data.split_by) has '{odd[0]}', whose place in time is not "
        "certain. Give each row a number, or a date in the order of the others. Or leave data.split_by out, and add "
        "--set data.split=rows."
    )


def _with_copies_dated_back(moments: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """A copy counts as being as old as the first of its kind."""
    if groups is None:
        return moments
    earliest = np.full(groups.max() + 1, np.inf)
    np.minimum.at(earliest, groups, moments)
    return earliest[groups] if len(np.unique(earliest)) > 1 else moments


def _latest(moments: np.ndarray) -> np.ndarray:
    """Rows of one moment stay together."""
    distinct, counts = np.unique(moments, return_counts=True)
    from_here_on = np.cumsum(counts[::-1])[::-1][1:]
    return moments >= distinct[1 + np.abs(from_here_on - len(moments) / 10).argmin()]


def _by_group(groups: np.ndarray, column: str) -> np.ndarray:
    """Whole groups, in the order of their hashes, but none that would take the total far past a tenth."""
    names, counts = np.unique(groups, return_counts=True)
    chosen, room = [], len(groups) / 10
    for name, count in zip(names.tolist(), counts.tolist(), strict=True):
        if count < 2 * room:
            chosen.append(name)
            room -= count
    chosen = chosen or [names[counts.argmin()]]
    say(f"{len(chosen):,} of the {len(names):,} groups in '{column}' are held out.", once=True)
    return np.isin(groups, chosen)
