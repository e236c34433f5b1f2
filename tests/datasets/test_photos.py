"""Photos in nested folders, with more than 8 bits, and with their labels in a table."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import openpyxl
import pytest
from PIL import Image

from reading import examples_in, recognised, splits_of, to_predict, to_score
from zoo_core import UserError
from zoo_datasets import Images
from zoo_datasets.images.layouts import write_picture
from zoo_vision import ImageRecipe

SHADES = {"dark": 0.05, "light": 0.9}


def write_folders(*folders):
    for folder in folders:
        for number in range(2):
            write_picture(Path("photos", folder, f"{number}.png"))


def classes(**options):
    return Counter(example.label for example in examples_in(Images, "photos", **options))


def test_numbered_folders_within_numbered_folders_are_a_question():
    write_folders("8863/0", "8863/1", "8864/0", "8864/1")
    with pytest.raises(UserError, match=r"0, 1, add --set data.class_level=2"):
        classes()
    assert classes(class_level=2) == {"0": 4, "1": 4}


def write_deep(folder, bits, count=5, shades=SHADES):
    for name, shade in shades.items():
        Path(folder, name).mkdir(parents=True)
        for number in range(count):
            Image.fromarray(np.full((8, 8), shade * 2**bits, np.uint16)).save(Path(folder, name, f"{number}.png"))
    return folder


def assert_true_shades(examples):
    shades = [SHADES[example.label or Path(example.where).parent.name] * 255 for example in examples]
    np.testing.assert_allclose([np.mean(example.open()) for example in examples], shades, atol=1.5)


def test_classes_under_their_first_letters_are_the_inner_folders():
    write_folders("a/airfield", "a/alley/outdoor", "b/bakery")
    assert classes() == {"airfield": 2, "alley": 2, "bakery": 2}


@pytest.mark.parametrize("outer", ["ab", ("leaves", "fruit")])
def test_other_folders_within_folders_are_a_question(outer):
    write_folders(f"{outer[0]}/rust", f"{outer[0]}/frost", f"{outer[1]}/mould")
    with pytest.raises(UserError, match=r"class_level=1.*frost.*class_level=2"):
        classes()
    assert classes(class_level=1) == {outer[0]: 4, outer[1]: 2}
    assert classes(class_level=2) == {"rust": 2, "frost": 2, "mould": 2}
    flat = to_score(recognised(Images, "photos", class_level=2), f"photos/{outer[0]}")
    assert {example.label for example in flat} == {"rust", "frost"}


@pytest.mark.parametrize("inner", [("images", "images"), ("batch_1", "batch_2"), ("0017", "0342"), ("cats", "my dogs")])
def test_folders_that_only_hold_or_number_the_photos_are_no_classes(inner):
    write_folders(f"cat/{inner[0]}", f"dog/{inner[1]}")
    assert classes() == {"cat": 2, "dog": 2}


@pytest.mark.parametrize("names", [("images", "meta"), ("all dishes", "docs/more")])
def test_a_folder_without_photos_beside_those_of_the_classes(names):
    write_folders(f"{names[0]}/pie", f"{names[0]}/soup")
    Path("photos", names[1]).mkdir(parents=True)
    Path("photos", names[1], "classes.txt").write_text("pie\nsoup\n")
    assert classes() == {"pie": 2, "soup": 2}


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_deep_photos_are_as_the_camera_saw_them(bits):
    write_deep("photos", bits, count=70)  # the first 70 alone would suggest fewer bits
    assert_true_shades(examples_in(Images, "photos"))
    run = recognised(Images, "photos")
    assert_true_shades(list(run.parse_inputs(["photos/dark/0.png", "photos/dark"])))
    assert np.mean(next(run.parse_inputs([Path("photos/dark/0.png").read_bytes()])).open()) == pytest.approx(13, abs=1)
    assert run.export_steps()[0]["white"] == 2**bits - 1


def test_a_run_on_ordinary_photos_reads_many_deep_ones_and_asks_about_a_single_one():
    write_folders("dark", "light")
    run = recognised(Images, "photos")
    assert_true_shades(to_score(run, write_deep("new", 12)))
    assert_true_shades(to_predict(run, "new"))
    with pytest.raises(UserError, match=r"0\.png.*data.white=4095"):
        list(run.parse_inputs(["new/light/0.png"]))
    assert_true_shades(list(replace(run, white=4095).parse_inputs(["new/light/0.png"])))


@pytest.mark.parametrize(("trained", "given"), [(16, 10), (16, 12), (10, 16), (12, 14)])
def test_photos_of_another_depth_than_the_runs_are_a_question(trained, given):
    run = recognised(Images, write_deep("photos", trained, shades={"light": 0.9, "lighter": 0.95}))
    write_deep("new", given)
    with pytest.raises(UserError, match=f"data.white={2**given - 1} "):
        to_score(run, "new")
    with pytest.raises(UserError, match=f"input 1.*data.white={2**given - 1} "):
        next(run.parse_inputs([Path("new/light/0.png").read_bytes()])).open()
    assert_true_shades(to_score(replace(run, white=2**given - 1), "new"))


def test_an_array_of_deep_images_and_how_an_earlier_run_read_it():
    np.savez("deep.npz", x=np.repeat([50, 3686], 64 * 5).reshape(10, 8, 8).astype(np.uint16), y=[0] * 5 + [1] * 5)
    assert {np.mean(example.open()) for example in examples_in(Images, "deep.npz")} == {3, 230}
    ImageRecipe.migrate(1, options := {}, Path())
    earlier = Images(whites=tuple(options["data.whites"]))
    assert {np.mean(example.open()) for example in to_score(earlier, "deep.npz")} == {50 >> 8, 3686 >> 8}


@pytest.mark.parametrize("shade", ["black", "white"])
def test_blank_photos_are_a_question(shade):
    for name in "ab":
        Path("photos", name).mkdir(parents=True)
        Image.new("RGB", (8, 8), shade).save(f"photos/{name}/1.png")
    with pytest.raises(UserError, match=f"are {shade}.*data.allow_blank=true"):
        classes()
    assert classes(allow_blank=True) == {"a": 1, "b": 1}


def write_table(header, rows, folder="photos", name="labels.csv", comma=","):
    for number in range(len(rows)):
        write_picture(Path(folder, f"{number}.png"))
    lines = [("filename", *header), *((f"{number}.png", *row) for number, row in enumerate(rows))]
    Path(folder, name).write_text("".join(comma.join(map(str, line)) + "\n" for line in lines))


@pytest.mark.parametrize(("no", "yes", "comma"), [(0, 1, ", "), ("0.0", "1.0", ","), (False, True, ";")])
@pytest.mark.parametrize("names", [["Rust", "mould", "frost"], ["cat", "dog"]])
def test_a_column_of_flags_for_each_class(names, no, yes, comma):
    rows = [[yes if name == other else no for other in names] for name in names]
    write_table(names, rows * 8, "photos/train", "_classes.csv", comma)
    write_table(names, rows[:1] * 2, "photos/valid", "_classes.csv", comma)
    splits = splits_of(Images, "photos")
    assert [example.label for example in splits.train] == names * 8
    assert [example.label for example in splits.scored[0]] == names[:1] * 2


def test_several_flags_in_a_row_are_several_labels_unless_the_user_wants_classes():
    write_table(["rust", "mould"], [(1, 0), (0, 1), (1, 1), (0, 0)] * 4)
    assert classes() == {("rust",): 4, ("mould",): 4, ("rust", "mould"): 4, (): 4}
    assert classes(label_columns=("rust",)) == {("rust",): 8, (): 8}
    Path("photos/labels.csv").unlink()
    write_table(["rust", "mould"], [(1, 0), (0, 1), (1, 1)] * 4)
    assert classes(label="rust") == {"1": 8, "0": 4}
    assert classes(task="classification") == {"rust": 4, "mould": 4, "rust + mould": 4}
    assert recognised(Images, "photos", task="classification").odd_labels == "keep"


@pytest.mark.parametrize("join", [" ".join, "|".join, "、".join, lambda tags: f'"{list(tags)}"'])
def test_joined_labels_are_several_unless_the_user_wants_classes(join):
    tags = [("rust",), ("mould",), ("frost",), ("frost", "mould"), ("rust", "mould"), ("rust", "frost")]
    write_table(["labels"], [[join(each)] for each in tags] * 8)
    assert classes() == dict.fromkeys(tags, 8)
    data = recognised(Images, "photos", task="classification")
    assert len(data.learn_classes(classes(task="classification").elements(), "photos")) == 6


def test_names_of_several_words_and_lists_of_one_are_classes():
    names = ["great dane", "golden retriever", "pug"]
    write_table(["breed"], [[name] for name in names] * 8)
    assert classes() == dict.fromkeys(names, 8)
    Path("photos/labels.csv").unlink()
    rows = (f'{{"file": "{number}.png", "labels": ["{name}"]}}\n' for number, name in enumerate(names * 8))
    Path("photos/labels.jsonl").write_text("".join(rows))
    assert classes() == dict.fromkeys(names, 8)


@pytest.mark.parametrize("amount", [lambda number: 120 + 7 * number, lambda number: number / 8])
def test_amounts_are_no_classes(amount):
    write_table(["price"], [[amount(number)] for number in range(40)])
    assert list(classes()) == [amount(number) for number in range(40)]
    data = recognised(Images, "photos", task="classification")
    assert len(data.learn_classes(classes(task="classification").elements(), "photos")) == 40


def test_a_question_about_the_workbook_of_labels_reaches_the_user():
    book = openpyxl.Workbook()
    for sheet in (book.active, book.create_sheet("final")):
        for row in [("file", "label"), ("0.png", f"cat in {sheet.title}"), ("1.png", "dog")]:
            sheet.append(row)
    write_folders("images")
    book.save("photos/labels.xlsx")
    with pytest.raises(UserError, match=r"data.sheet=NAME"):
        classes()
    assert classes(sheet="final") == {"cat in final": 1, "dog": 1}


def test_a_bad_row_in_the_table_of_labels_is_named():
    write_table(["label"], [["cat"], ["dog"], ["cat", "dog"], *[["cat"], ["dog"]] * 5])
    with pytest.raises(UserError, match=r"labels\.csv, line 4: 3 fields"):
        classes()


def test_the_label_of_a_long_table_that_is_sorted_by_it_is_not_taken_for_a_constant(tmp_path):
    for number in range(20):
        Image.new("RGB", (8, 8), (10 * number, 0, 90)).save(tmp_path / f"p{number}.png")
    breeds = ["pug"] * 1050 + ["husky"] * 50
    rows = (f"p{n % 20}.png,{breed},{300 + n * 7 % 900}\n" for n, breed in enumerate(breeds))
    (tmp_path / "labels.csv").write_text("".join(["file,breed,width\n", *rows]))
    assert [example.label for example in examples_in(Images, tmp_path, image="file")] == breeds


def test_the_names_of_folders_may_be_numbers():
    write_folders("18", "25.5")
    assert classes(task="regression") == {18.0: 2, 25.5: 2}
    write_folders("old")
    with pytest.raises(UserError, match=r"old"):
        classes(task="regression")
