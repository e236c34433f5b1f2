"""Data in memory gives what the same rows give from a file."""

import io
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas
import polars
import pytest
from PIL import Image

import zoo_core
from helpers import assert_close, code_blocks
from reading import examples_in
from zoo_core import UserError
from zoo_core.data.memory import written
from zoo_datasets import Images, LabelledText

TEXTS = ["a fine film", "=1+1", "007", "so dull, and\nso long"]
FORMS = {
    "columns": lambda columns: columns,
    "rows": lambda columns: polars.DataFrame(columns).to_dicts(),
    "polars": polars.DataFrame,
    "lazy": polars.LazyFrame,
    "pandas": lambda columns: pandas.DataFrame(columns, index=[7, 5, 3, 1]),
    "to_dict": lambda columns: pandas.DataFrame(columns).to_dict(),
}


def as_files(data):
    return written(data, Path(tempfile.mkdtemp(dir=Path.cwd())))


@pytest.fixture(scope="module")
def model(tiny_run):
    return zoo_core.load(tiny_run("bert-glue").run)


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_a_table_is_trained_scored_and_predicted_on(form, model):
    answers = model.predict(TEXTS)
    labels = [answer["prediction"] for answer in answers]
    table = form({"id": [11, 12, 13, 14], "text": TEXTS, "label": labels})
    found = examples_in(LabelledText, as_files(table))
    assert [(example.text, example.label) for example in found] == list(zip(TEXTS, labels, strict=True))
    assert_close(model.predict(table), answers, 1e-5)
    assert_close(
        model.predict(data=table), [answer | {"row": n, "id": 10 + n} for n, answer in enumerate(answers, 1)], 1e-5
    )
    result = model.evaluate(table)
    assert (result.n, result.metrics["accuracy"]) == (4, 1)


@pytest.mark.parametrize("column", [polars.Series, pandas.Series, np.array, tuple, iter, lambda texts: {"text": texts}])
def test_a_column_is_predicted_on(column, model):
    assert_close(model.predict(column(TEXTS)), model.predict(TEXTS), 1e-5)


def test_a_missing_text_keeps_its_row_and_bad_data_is_named(model):
    assert len(model.predict(pandas.Series(["fine", np.nan, None]))) == 3
    with pytest.raises(UserError, match="differ in length: text 4, label 1"):
        model.evaluate({"text": TEXTS, "label": [1]})
    with pytest.raises(UserError, match="of the type int"):
        zoo_core.train("bert-glue", data=5)


@pytest.mark.end_to_end
def test_a_run_on_arrays_resumes_and_predicts_from_them():
    inputs = np.random.default_rng(0).normal(size=(200, 3))
    labels = np.where(inputs[:, 1] > 0, "up", "down")
    data = {"train": (inputs[:160], labels[:160]), "validation": (inputs[160:], labels[160:])}
    given = {"data": data, "preset": "tiny", "out": "run", "options": {"train.mode": "pynative"}}
    zoo_core.train("tabular", stop_after=3, **given)
    result = zoo_core.train("tabular", resume=True, **given)
    assert result.n == 40 and result.metrics["accuracy"] > 0.85
    answers = zoo_core.load("run").predict(inputs[160:])
    assert np.mean([answer["prediction"] for answer in answers] == labels[160:]) == result.metrics["accuracy"]


@pytest.mark.end_to_end
def test_the_manuals_example_runs(monkeypatch):
    monkeypatch.setattr(zoo_core, "train", partial(zoo_core.train, steps=20, options={"train.mode": "pynative"}))
    exec(code_blocks("docs/data.md", "python")[0], names := {})
    assert [answer["prediction"] for answer in names["answers"]] == ["left", "stayed"]


def test_images_as_bytes_arrays_and_pillows_own():
    pictures = [Image.new("RGB", (8, 8), (shade, 0, 0)) for shade in (10, 200)]
    pictures[0].save(file := io.BytesIO(), "PNG")
    given = [file.getvalue(), {"image": {"bytes": file.getvalue(), "path": None}}, np.array(pictures[0]), pictures[0]]
    assert [example.open().getpixel((0, 0)) for example in Images().parse_inputs(given)] == [(10, 0, 0)] * 4
    found = examples_in(Images, as_files({"image": pictures, "label": ["dark", "red"]}))
    assert [(example.open().getpixel((0, 0))[0], example.label) for example in found] == [(10, "dark"), (200, "red")]


def test_hugging_faces_numbered_labels_get_their_names():
    pytest.importorskip("datasets.features")  # the bare name would also find the folder tests/datasets
    import datasets

    features = datasets.Features(
        {"text": datasets.Value("string"), "label": datasets.ClassLabel(names=["bad", "good"])}
    )
    rows = datasets.Dataset.from_dict({"text": TEXTS, "label": [1, 0, 0, -1]}, features)
    folder = as_files(datasets.DatasetDict(train=rows, validation=rows))
    assert [example.label for example in examples_in(LabelledText, folder, unlabelled="skip")] == ["good", "bad", "bad"]
    tags = datasets.Sequence(datasets.ClassLabel(names=["O", "B-PER"]))
    sentences = datasets.Dataset.from_dict({"tokens": [["Ada", "sings"]], "ner_tags": [[1, 0]]}).cast_column(
        "ner_tags", tags
    )
    assert examples_in(LabelledText, as_files(sentences))[0].label == ((0, 3, "PER"),)
