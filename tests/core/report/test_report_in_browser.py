"""The report as Chromium shows it."""

import csv
import re
import shutil
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

import zoo_core

BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
pytestmark = [pytest.mark.end_to_end, pytest.mark.skipif(not BROWSER, reason="there is no Chromium on the PATH")]

MARKUP = "<img src=x onerror=alert(1)>"
LABELS_OUTSIDE_THEIR_CHART = """[...document.querySelectorAll("svg text")].filter(label => {
    const [inner, outer] = [label, label.closest("svg")].map(each => each.getBoundingClientRect());
    return inner.left < outer.left - 1 || inner.right > outer.right + 1;
}).map(label => label.textContent)"""


def test_the_page_draws_everything_fetches_nothing_and_fits_a_phone(tiny_run, zoo):
    zoo_core.train("vgg16-cifar10", preset="tiny", out=MARKUP, steps=1, options={"train.mode": "pynative"})
    assert zoo("report", MARKUP, tiny_run("deepfm-criteo").run).status == 0
    address, requests, complaints = Path("report.html").absolute().as_uri(), [], []
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=BROWSER) as browser:
        page = browser.new_page(offline=True)
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.goto(address)
        assert requests == [address] and complaints == []
        assert page.get_by_role("heading", name=MARKUP).is_visible()
        assert set(page.evaluate("[...document.images].map(image => image.naturalWidth)")) == {96}
        for title in ("Training loss", "Learning rate", "ROC curve"):
            line = page.locator("figure", has_text=title).locator("polyline").last.bounding_box()
            assert line["width"] > 200
        assert page.evaluate(LABELS_OUTSIDE_THEIR_CHART) == []
        same_in_both = page.get_by_text("train.seed", exact=True)
        assert not same_in_both.is_visible()
        page.get_by_text("All options").click()
        assert same_in_both.is_visible()
        page.set_viewport_size({"width": 360, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= 360


@contextmanager
def on_a_phone():
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=BROWSER) as browser:
        page = browser.new_page(offline=True, viewport={"width": 390, "height": 844})
        page.goto(Path("report.html").absolute().as_uri())
        yield page


def is_on_screen(element):
    box = element.bounding_box()
    return box["x"] >= 0 and box["x"] + box["width"] <= 390


def train_on_a_wide_table(out, **more):
    """Its labels are random, so that there are many mistakes. Returns the lines of the file."""
    rng = np.random.default_rng(0)
    rows = [["id", *(f"x{number}" for number in range(25)), MARKUP, "label"]]
    for number in range(500):
        note = f"{MARKUP} {'word ' * 100}end{number}"
        rows.append([f"r{number}", *map(str, rng.integers(1, 999, 25)), note, rng.choice(["yes", "no"])])
    with Path("wide.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    options = {"train.mode": "pynative", "data.ignore": ["id", MARKUP]}
    zoo_core.train("tabular", data="wide.csv", preset="tiny", out=out, steps=12, eval_every=2, options=options, **more)
    return rows


def test_mistakes_are_counted_and_each_is_whole_with_its_line_in_the_file(zoo):
    lines = train_on_a_wide_table("run")
    (summary,) = zoo("report", "run", "--json").json["results"]
    wrong = round(summary["n"] * (1 - summary["metrics"]["accuracy"]))
    with on_a_phone() as page:
        assert wrong > 12 and page.get_by_text(f"{wrong} mistakes in {summary['n']} rows").is_visible()
        page.get_by_text(f"The next {wrong - 12}").click()
        rows = page.locator("tr", has_text="wide.csv, line").all()
        assert len(rows) == wrong and not page.locator("img").count()
        for row in rows:
            place, truth, *_ = row.locator("td").all_inner_texts()
            line = lines[int(re.fullmatch(r"wide.csv, line (\d+)", place)[1]) - 1]
            assert row.locator("dt").all_inner_texts() == lines[0] and row.locator("dd").all_inner_texts() == line
            assert truth == line[-1]
        assert all(map(is_on_screen, rows[-1].locator("td, dd").all()))


class Interrupt(zoo_core.Callback):
    def on_step(self, state):
        if state.step == 9:
            raise KeyboardInterrupt


def test_each_name_is_beside_its_score_and_an_interrupted_run_has_its_best(zoo):
    names = ["experiments/a_run_with_a_long_name_that_has_no_spaces_in_it", "interrupted", "resumed"]
    train_on_a_wide_table(names[0])
    train_on_a_wide_table("resumed", stop_after=1)
    for name in names[1:]:
        with pytest.raises(KeyboardInterrupt):
            train_on_a_wide_table(name, resume=True, callbacks=[Interrupt()])
    summaries = zoo("report", *names, "--json").json["results"]
    with on_a_phone() as page:
        for name, summary, row in zip(
            names, summaries, page.locator("table").first.locator("tr").all()[1:], strict=True
        ):
            scored = zoo("eval", name, "--json").json
            assert (summary["scored_step"], summary["n"]) == (scored["step"], scored["n"])
            assert summary["step"] == (12 if name == names[0] else 9)
            assert summary["metrics"] == pytest.approx(scored["metrics"], abs=1e-5)
            title, score = (
                row.get_by_text(name).first,
                row.get_by_text(f"{next(iter(summary['metrics'].values())):.4f}").first,
            )
            assert is_on_screen(title) and is_on_screen(score)
            assert abs(title.bounding_box()["y"] - score.bounding_box()["y"]) < 5
