"""A category is matched in the form that training gave it, and what training never saw is marked."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from reading import recognised
from zoo_core import UserError
from zoo_datasets import Block, Features, Table
from zoo_datasets.tabular import counting


def block_of(cells, numbers=None):
    numbers = np.empty((len(cells), 0)) if numbers is None else np.array(numbers, float)[:, None]
    return Block(numbers, np.array(cells, object)[:, None], np.arange(len(cells)) % 2)


def learned(cells, numbers=None):
    Features.learn([block_of(cells, numbers)], min_count=2, buckets=0, scratch=Path()).save(Path())
    return Features.load(Path())


def read_as(fields, cell):
    """The category that a cell is taken for, or why it has none."""
    encoded = fields.read(block_of([cell]))
    if encoded.ids[0, 0]:
        return fields.categories[0][encoded.ids[0, 0] - 1]
    return "<unknown>" if encoded.unknown[0, 0] else "<rare>"


@pytest.mark.parametrize(
    ("known", "expected"),
    [
        (["True", "False"], {"TRUE": "True", "1": "True", "1.0": "True", "yes": "True", "Y": "True", "否": "False"}),
        (["TRUE", "FALSE", ""], {"true": "TRUE", "0": "FALSE", "f": "FALSE", "2": "<unknown>", "NA": ""}),
        (["0", "1"], {"False": "0", "yes": "1", "０": "0"}),
        (["Y", ""], {"True": "Y", "False": "<unknown>"}),
        (["Yes", "No", "No internet"], {"true": "Yes", "NO  internet": "No internet", "1": "<unknown>"}),
        (["N", "S", "E"], {"n": "N", "no": "<unknown>", "0": "<unknown>"}),
        (["1", "2", "3"], {"true": "<unknown>", "03": "3", "2.00": "2", "20": "<unknown>"}),
        (
            ["lyon", "são paulo"],
            {"Lyon": "lyon", "ＬＹＯＮ": "lyon", " SÃO\xa0Paulo ": "são paulo", "lyons": "<unknown>"},
        ),
        (["Ab", "AB"], {"Ab": "Ab", "AB": "AB", "ab": "<unknown>"}),
        (["02163", "1.50"], {"2163": "02163", "2163.0": "02163", "2.163E+03": "02163", "1.5": "1.50"}),
        (["2163", "1200000"], {"02163": "2163", "２１６３": "2163", "21630": "<unknown>", "12e5": "<unknown>"}),
        (["07", "007"], {"07": "07", "7": "<unknown>"}),
        (["12345678901234567891"], {"12345678901234567892": "<unknown>"}),
        (["None", "Brick"], {"": "None", "nan": "None"}),
        (["None", "NA"], {"": "<unknown>", "NONE": "None"}),
    ],
)
def test_a_value_is_the_one_known_category_that_fits_it(known, expected):
    fields = learned(known * 2)
    assert {cell: read_as(fields, cell) for cell in expected} == expected


@pytest.mark.parametrize(
    ("cells", "categories"),
    [
        (["True"] * 3 + ["TRUE", "1", "1", "yes", "0", "false", "", ""], ["", "0", "True"]),
        (["true", "true", "Yes", "Yes", "1", "1", "maybe", "maybe"], ["1", "Yes", "maybe"]),
        (["N", "N", "F", "F"], ["F", "N"]),
    ],
)
def test_spellings_of_one_boolean_in_a_training_column_are_one_category(cells, categories):
    fields = learned(cells)
    assert fields.categories == [categories] and fields.read(block_of(cells)).ids.min() > 0


def test_a_rare_value_is_not_unknown_and_is_not_stored(monkeypatch):
    cells = ["lyon", "lyon", *(f"Hamlet {n}" for n in range(500))]
    fields = learned(cells)
    assert {read_as(fields, cell.upper()) for cell in cells[2:]} == {"<rare>"}
    assert {read_as(fields, f"Hamlet {n}") for n in range(500, 1000)} == {"<unknown>"}
    assert "amlet" not in Path(Features.FILE).read_text()
    monkeypatch.setattr(counting, "_MOST_RARE", 100)
    assert read_as(learned(cells), "Atlantis") == "<rare>" and Path(Features.FILE).stat().st_size < 500


def test_a_run_that_kept_no_rare_values_matches_as_it_did():
    fields = replace(learned(["lyon", "lyon", "Lyon"]), seen=None)
    assert [read_as(fields, cell) for cell in (" lyon", "Lyon")] == ["lyon", "<unknown>"]
    assert "truths" not in json.dumps(fields.export_steps(["city"]))


@pytest.mark.parametrize(
    ("trained", "usual", "unknown"),
    [([5, 500], [1, 0.6, 990], [0.4, 1000, -1, np.nan]), ([-1, 1, np.nan], [-3, 3, np.nan], [4]), ([7, 7], [8], [])],
)
def test_a_number_far_outside_those_of_training_is_unknown(trained, usual, unknown):
    fields, numbers = learned(["a"] * len(trained), trained), usual + unknown
    marks = fields.read(block_of(["a"] * len(numbers), numbers)).unknown[:, 0]
    assert marks.tolist() == [False] * len(usual) + [True] * len(unknown)


def test_booleans_fill_a_column_that_was_trained_on_as_0_and_1():
    Path("rows.csv").write_text("autopay,label\n" + "".join(f"{n % 2},{'ab'[n % 3 > 0]}\n" for n in range(60)))
    table = recognised(Table, "rows.csv")
    (block,) = table.parse_inputs([{"autopay": cell} for cell in (True, "TRUE", "no", 0, None)])
    np.testing.assert_array_equal(block.numbers[:, 0], [1, 1, 0, 0, np.nan])
    Path("new.csv").write_text("autopay,label\n35,a\nno,b\n")
    with pytest.raises(UserError, match="'no'"):
        list(table.read([Path("new.csv")], labels=False))


def test_no_among_amounts_is_missing_also_in_a_single_row_and_among_flags_it_is_0(capsys):
    rows = (f"{n * 1.5 if n % 30 else 'no'},{n % 2 if n % 40 else 'no'},{'ab'[n % 3 > 0]}\n" for n in range(400))
    Path("rows.csv").write_text("".join(["garage,autopay,label\n", *rows]))
    table = recognised(Table, "rows.csv", numeric=("autopay",))
    assert "In 'autopay'" not in capsys.readouterr().err
    (trained,), (typed,) = table.read([Path("rows.csv")], labels=True), table.parse_inputs(["no,no"])
    np.testing.assert_array_equal([trained.numbers[0], typed.numbers[0]], [[np.nan, 0]] * 2)
