"""One table is saved in random ways for training and for prediction. It is encoded as the plain one is, or zoo asks."""

import csv
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import openpyxl
import polars
import pytest

from reading import recognised
from zoo_core import UserError
from zoo_datasets import Table, TableFields

ROWS = 80
SPELLINGS = {
    "paid": [bool, str, lambda flag: str(flag).upper(), int, lambda flag: "yes" if flag else "no"],
    "city": [str, str.upper, str.title, " {} ".format],
    "zip": ["{:05}".format, int, float, str],
    "price": [float, "{:.2f}".format, "{:,.2f}".format, "${:,.2f}".format, "{:.2f} €".format,
              lambda price: f"{price:,.2f}".translate(str.maketrans(",.", ".,"))],
}  # fmt: skip
MISSING = [None, "NA", "-", "#N/A"]


def known(rng):
    prices = np.where(np.arange(ROWS) % 9 == 4, np.nan, rng.uniform(1, 5000, ROWS).round(2))
    return {
        "paid": (rng.random(ROWS) < 0.5).tolist(),
        "city": rng.choice(["lyon", "são paulo", "köln"], ROWS).tolist(),
        "zip": rng.choice([2163, 2142, 10115], ROWS).tolist(),
        "price": prices.tolist(),
        "label": rng.choice(["a", "b"], ROWS).tolist(),
    }


def respelled(columns, rng):
    absent, spelled = rng.choice(MISSING), {}
    for name in rng.permutation(list(columns)).tolist():
        spell = rng.choice(SPELLINGS.get(name, [str]))
        spelled[rng.choice([name, name.title()])] = [absent if cell != cell else spell(cell) for cell in columns[name]]
    return {str(name): cells for name, cells in spelled.items()}


def saved(columns, stem, layout):
    rows, path = [list(columns), *zip(*columns.values(), strict=True)], Path(stem + layout.strip(";"))
    if layout == ".jsonl":
        path.write_text("".join(json.dumps(dict(zip(rows[0], row, strict=True))) + "\n" for row in rows[1:]))
    elif layout == ".xlsx":
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        book.save(path)
    elif layout == ".parquet":
        polars.DataFrame(columns, strict=False).write_parquet(path)
    else:
        with path.open("w", encoding="utf-8-sig", newline="") as file:
            csv.writer(file, delimiter={".csv": ",", ".csv;": ";", ".tsv": "\t"}[layout]).writerows(rows)
    return path


@pytest.mark.parametrize("seed", range(40))
def test_prediction_reads_a_row_as_training_did(seed, tmp_path):
    rng = np.random.default_rng(seed)
    columns, layouts = known(rng), rng.choice([".csv", ".csv;", ".tsv", ".jsonl", ".xlsx", ".parquet"], 2).tolist()
    table = recognised(Table, path := saved(respelled(columns, rng), "train", layouts[0]))
    (trained,) = table.read([path], labels=True)
    np.testing.assert_array_equal(trained.numbers[:, table.numeric.index("price")], columns["price"])
    assert {"city", "zip"} <= set(table.categorical) and not table.ignore
    fields = TableFields.learn([trained], table, min_count=1, buckets=0, scratch=tmp_path)
    expected = fields.encode(trained, fields.vocab_size)

    new = respelled(columns, rng)
    rows = [dict(zip(new, row, strict=True)) for row in zip(*new.values(), strict=True)]
    readings = [
        lambda data: data.read([saved(new, "new", layouts[1])], labels=False),
        lambda data: data.parse_inputs(rows),
    ]
    for read in readings:
        try:
            (block,) = read(table)
        except UserError as error:  # another currency is all that zoo may ask about
            assert "data.units" in str(error)
            (block,) = read(replace(table, units=("price=$", "price=€")))
        np.testing.assert_equal(fields.encode(block, fields.vocab_size), expected)
