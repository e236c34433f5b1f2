"""The data of the demos: model-written orders at a café, each with the ticket that it should become."""

import csv
import json
from itertools import product
from pathlib import Path

from zoo_core import generator

_OPENINGS = ("I'd like", "Please bring us", "Can I get", "We'll have", "Just")
_COUNTS = {"one": 1, "two": 2, "three": 3, "four": 4}
_SIZES = ("small", "medium", "large")
_DRINKS = ("coffee", "tea", "lemonade", "cocoa", "juice", "espresso")
_PLACES = {"": "table", " to go": "takeaway", " on the terrace": "terrace"}
_DEV_ROWS = 40


def _orders() -> dict[str, list[tuple[str, str]]]:
    orders = []
    for opening, count, size, drink, place in product(_OPENINGS, _COUNTS, _SIZES, _DRINKS, _PLACES):
        request = f"{opening} {count} {size} {drink}{'' if count == 'one' else 's'}{place}."
        orders.append((request, f"{_COUNTS[count]} x {drink}, {size}, {_PLACES[place]}"))
    shuffled = [orders[number] for number in generator("orders").permutation(len(orders))]
    return {"dev": shuffled[:_DEV_ROWS], "train": shuffled[_DEV_ROWS:]}


def write_table(folder: Path) -> None:
    for split, orders in _orders().items():
        with (folder / f"{split}.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([("input", "output"), *orders])


def write_messages(folder: Path) -> None:
    for split, orders in _orders().items():
        with (folder / f"{split}.jsonl").open("w", encoding="utf-8") as file:
            for request, ticket in orders:
                messages = [{"role": "user", "content": request}, {"role": "assistant", "content": ticket}]
                print(json.dumps({"messages": messages}), file=file)
