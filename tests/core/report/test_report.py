import re
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import confusion_matrix, precision_recall_fscore_support

import zoo_core
from helpers import FIXTURES, write_json_lines
from zoo_core.report.findings import findings


class Page(HTMLParser):
    def __init__(self, file="report.html"):
        super().__init__()
        self.tags, self.rows, self.links = [], [], []
        self.feed(Path(file).read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]
        if tag == "tr":
            self.rows.append([])

    def handle_data(self, text):
        if self.rows and self.tags[-1] in ("td", "th", "div", "dd"):
            self.rows[-1].append(text)


def test_runs_side_by_side_with_their_curves_and_the_options_that_differ(toy, zoo):
    for name, lr in (("slow", 0.001), ("fast", 0.02)):
        zoo_core.train("toy", out=name, lr=lr, options={"train.mode": "pynative"})
    assert zoo("report", "slow", "fast", "--out", "both.html", "--json").json["out"] == "both.html"
    page = Page("both.html")
    assert page.tags.count("polyline") == 2 * 3 and page.links == []
    assert page.rows.count(["train.lr", "0.001", "0.02"]) == 2 and page.rows.count(["train.seed", "0", "0"]) == 1


def test_the_confusion_matrix_is_right_and_texts_stay_text(zoo):
    zoo_core.import_model("bert-glue", FIXTURES / "bert_classifier", out="plain")
    texts = [f"<script>alert({n})</script> {'good ' * n}" for n in range(9)]
    answers = zoo_core.load("plain").predict(texts)
    names = list(answers[0]["probabilities"])
    truth = [names[n % len(names)] for n in range(9)]
    write_json_lines(
        Path("dev.jsonl"), [{"text": text, "label": label} for text, label in zip(texts, truth, strict=True)]
    )
    zoo_core.import_model("bert-glue", FIXTURES / "bert_classifier", out="<b>run", data="dev.jsonl")
    assert zoo("report", "<b>run").status == 0
    page, counts = Page(), confusion_matrix(truth, [answer["prediction"] for answer in answers], labels=names)
    assert all([name, *map(str, row)] in page.rows for name, row in zip(names, counts, strict=True))
    assert not {"script", "b"} & set(page.tags) and any(set(row) & set(texts) for row in page.rows)
    assert "no data of its own" in zoo("report", "plain").err


def shown(cases):
    Path("part.html").write_text(findings(cases, 0), "utf-8")
    return Page("part.html").rows


def test_class_scores_are_scikit_learns_and_many_classes_get_their_most_frequent_confusions():
    rng, names = np.random.default_rng(0), [f"c{number}" for number in range(31)]
    truth, chances = np.arange(620) % 31, rng.dirichlet(np.ones(31), 620)
    chances[truth == 3] = np.eye(31)[7]
    rows = shown(
        [
            {"input": "x", "truth": names[true], "probabilities": dict(zip(names, row, strict=True))}
            for true, row in zip(truth, chances, strict=True)
        ]
    )
    *scores, support = precision_recall_fscore_support(truth, chances.argmax(axis=1))
    np.testing.assert_allclose(np.float64([row[1:] for row in rows[1:32]]), np.stack([support, *scores], 1), atol=1e-4)
    assert rows[33] == ["c3", "c7", "20"] and ["c3", "c7 (100%)", "x"] in rows[64:67]


def test_a_regression_lists_its_largest_errors_first():
    rows = shown([{"input": f"row {n}", "truth": 1.0, "prediction": value} for n, value in enumerate([1.5, -2.0, 3.0])])
    assert [row[-1] for row in rows[1:]] == ["row 1", "row 2", "row 0"]


def test_the_area_under_the_roc_curve_is_the_runs_auc(tiny_run, zoo):
    result = tiny_run("deepfm-criteo")
    assert zoo("report", result.run).status == 0
    assert f"ROC curve of 1, area {result.metrics['auc']:.4f}" in Path("report.html").read_text("utf-8")


def test_generated_texts_are_listed_from_the_worst_with_their_nearest_reference_first_and_stay_text():
    near = {"input": "b", "prediction": "a <b>red</b> fox ran", "truth": ["far off", "a <b>grey</b> fox ran"]}
    cases = [
        {"input": "a", "prediction": "Same.", "truth": "Same."},
        near,
        near | {"truth": near["truth"][::-1]},
        {"input": "<script>" + "c" * 10_000 + "?", "prediction": "", "truth": "Two\nlines", "unfinished": True},
    ]
    rows = shown(cases)
    assert [row[1] for row in rows[1:6]] == ["1", "2", "1", "1", "1"]
    assert [row[0] for row in rows[6:]] == ["where", "0.0000", "0.8333", "where", "1.0000"]
    assert rows[7][1].endswith("c?") and "4,009 characters left out" in rows[7][1] and rows[7][-1] == "Two\nlines"
    assert rows[8][2:] == ["a <b>", "a <b>", "far off"]  # up to the first mark
    assert not {"script", "b"} & set(Page("part.html").tags)
    assert re.findall("<mark>(.*?)</mark>", Path("part.html").read_text("utf-8")) == ["red", "grey"]


@pytest.mark.end_to_end
def test_a_translation_gets_samples_beside_their_references(tiny_run, zoo):
    assert zoo("report", tiny_run("transformer-nmt").run).status == 0
    assert any({"A man sits on the beach.", "Ein Mann sitzt am Strand."} < set(row) for row in Page().rows)


@pytest.mark.end_to_end
def test_mistaken_pictures_are_in_the_page(zoo):
    zoo_core.train("vgg16-cifar10", preset="tiny", out="run", steps=1, options={"train.mode": "pynative"})
    assert zoo("report", "run").status == 0
    mistakes = int(re.search(r"(\d+) mistakes in", Path("report.html").read_text("utf-8"))[1])
    assert [link[:15] for link in Page().links] == ["data:image/png;"] * (mistakes + 12)  # 12 again, with regions


def test_examples_that_do_not_say_where_they_are_get_their_row_in_the_file(toy, zoo, monkeypatch):
    def review(self, rows, row, example, output):
        return {"input": f"{example[0]:g}", "truth": 0.0, "prediction": 1.0}

    monkeypatch.setattr("toy_plugin.ToyTask.review", review)
    Path("train.txt").write_text("".join(f"{row} 0 0 0\n" for row in range(1, 61)))
    zoo_core.train("toy", data="train.txt", out="run", steps=1, lr=1e-6, options={"train.mode": "pynative"})
    assert zoo("report", "run").status == 0
    listed = [row for row in Page().rows if row[0].startswith("row ")]
    assert len(listed) == 6 and all(row[0] == f"row {row[-1]}" for row in listed)
