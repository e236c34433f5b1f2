"""The report as Chromium shows it."""

import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

import zoo_core

BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
pytestmark = pytest.mark.skipif(not BROWSER, reason="there is no Chromium on the PATH")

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
        assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [96] * 12
        for title in ("Training loss", "Learning rate", "ROC curve"):
            line = page.locator("figure", has_text=title).locator("polyline").last.bounding_box()
            assert line["width"] > 200
        assert page.evaluate(LABELS_OUTSIDE_THEIR_CHART) == []
        same_in_both = page.get_by_text("train.seed", exact=True)
        assert not same_in_both.is_visible()
        page.locator("summary").click()
        assert same_in_both.is_visible()
        page.set_viewport_size({"width": 360, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
