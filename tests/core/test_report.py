from html.parser import HTMLParser
from pathlib import Path

import pytest
from sklearn.metrics import confusion_matrix

import zoo_core
from helpers import FIXTURES, write_json_lines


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
        if self.rows and self.tags[-1] in ("td", "th"):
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
    write_json_lines(Path("dev.jsonl"), [{"text": text, "label": own} for text, own in zip(texts, truth, strict=True)])
    zoo_core.import_model("bert-glue", FIXTURES / "bert_classifier", out="<b>run", data="dev.jsonl")
    assert zoo("report", "<b>run").status == 0
    page, counts = Page(), confusion_matrix(truth, [answer["prediction"] for answer in answers], labels=names)
    assert all([name, *map(str, own)] in page.rows for name, own in zip(names, counts, strict=True))
    assert not {"script", "b"} & set(page.tags) and any(row[0] in texts for row in page.rows)
    assert "no data of its own" in zoo("report", "plain").err


@pytest.mark.parametrize(
    ("recipe", "shown"),
    [("deepfm-criteo", "ROC curve"), ("transformer-nmt", "Samples")],
)
def test_each_task_gets_what_suits_it(recipe, shown, tiny_run, zoo):
    assert zoo("report", tiny_run(recipe).run).status == 0
    assert shown in Path("report.html").read_text("utf-8")


def test_mistaken_pictures_are_in_the_page(zoo):
    zoo_core.train("vgg16-cifar10", preset="tiny", out="run", steps=1, options={"train.mode": "pynative"})
    assert zoo("report", "run").status == 0
    assert [link[:15] for link in Page().links] == ["data:image/png;"] * 12
