"""The server's page, in Chromium."""

import base64
import io
import os

import pillow_heif
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from serving_helpers import BROWSER, served

pytestmark = [pytest.mark.end_to_end, pytest.mark.skipif(not BROWSER, reason="there is no Chromium on the PATH")]
expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=BROWSER) as browser:
        yield browser


@pytest.fixture
def page(browser, server):
    errors = []
    with browser.new_page(viewport={"width": 380, "height": 700}) as page:
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(server.url)
        yield page
    assert errors == []


def choose(page, model):
    page.get_by_label("Model").select_option(model)


def ask(page, *texts):
    for box, text in zip(page.locator("#texts textarea, #columns input").all(), texts, strict=True):
        box.fill(text)
    page.get_by_role("button", name="Predict").click()


def upload(page, name, content):
    page.locator("#drop input").set_input_files({"name": name, "mimeType": "", "buffer": content})


def assert_shows_bars(page, answer):
    shares = sorted(answer["probabilities"].values(), reverse=True)
    expect(page.locator(".bar")).to_have_count(len(shares))
    whole = page.locator(".track").first.bounding_box()["width"]
    assert [bar.bounding_box()["width"] / whole for bar in page.locator(".bar").all()] == pytest.approx(
        shares, abs=0.01
    )
    assert page.locator(".prediction").inner_text() == str(answer["prediction"])


def test_it_shows_bars_and_entities_keeps_text_as_text_and_fetches_nothing(page, server, photo):
    requests, complaints = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.reload()

    choose(page, "text")
    ask(page, "a fine film")
    assert_shows_bars(page, server.predict("text", "a fine film").json[0])

    choose(page, "entities")
    ask(page, text := "😀 in rome <i>again</i> <img src=x onerror=alert(1)>")
    expect(page.locator(".marked")).to_have_text(text)
    found = [entity["text"] for entity in server.predict("entities", text).json[0]["prediction"]]
    assert "rome" in found and page.locator("mark").all_inner_texts() == found
    assert page.locator("#result i, #result img").count() == 0

    choose(page, "choices")
    ask(page, "", "who ?", "ada\nbob\n")
    assert_shows_bars(page, server.predict("choices", ["who ?", "ada", "bob"]).json[0])
    assert {"ada", "bob"} <= set(page.locator(".bars > span").all_inner_texts())

    choose(page, "photos")
    dropped = page.evaluate_handle(
        "bytes => { const all = new DataTransfer();all.items.add(new File([new Uint8Array(bytes)], 'a')); return all }",
        list(photo),
    )
    page.dispatch_event("#drop", "drop", {"dataTransfer": dropped})
    assert_shows_bars(page, server.predict("photos", base64.b64encode(photo).decode()).json[0])

    choose(page, "table")
    ask(page, "12.1", "3", "phone", "p1")
    assert_shows_bars(page, server.predict("table", "12.1,3,phone,p1").json[0])
    assert page.evaluate("document.documentElement.scrollWidth") <= 380
    assert complaints == [] and all(url.removeprefix("blob:").startswith(server.url) for url in requests)


def test_the_same_photo_can_be_chosen_again_after_a_change_of_model(page, photo):
    for _ in range(2):
        choose(page, "text")
        choose(page, "photos")
        expect(page.locator(".prediction")).to_have_count(0)
        page.locator("#drop input").set_input_files("photo.jpg")
        expect(page.locator(".prediction")).to_be_visible()


def test_a_slow_answer_is_waited_for_in_place_of_the_old_one(page):
    choose(page, "text")
    ask(page, "a fine film")
    expect(page.locator(".prediction")).to_be_visible()
    held = []
    page.route("**/predict*", lambda route: held.append(route))
    ask(page, "a dull film")
    expect(page.locator("#result")).to_have_text("Waiting for the model…")
    while not held:
        page.wait_for_timeout(20)
    held[0].continue_()
    expect(page.locator(".prediction")).to_be_visible()
    expect(page.locator("#result")).not_to_contain_text("Waiting")


def test_a_key_may_have_any_characters_and_a_stopped_server_is_named(page, runs):
    with served(runs["table"], env=os.environ | {"ZOO_API_KEY": "contraseña-voilà"}) as locked:
        page.goto(locked.url)
        page.get_by_label("API key").fill("密钥")
        page.get_by_role("button", name="Unlock").click()
        expect(page.get_by_role("alert")).to_have_text("That is not this server's key.")
        page.get_by_label("API key").fill("contraseña-voilà")
        page.get_by_role("button", name="Unlock").click()
        expect(page.get_by_role("button", name="Predict")).to_be_visible()
    ask(page, "1", "2", "phone", "p1")
    expect(page.get_by_role("alert")).to_contain_text("zoo serve is still running")


def test_a_tables_form_gives_each_fields_kind_and_categories(page):
    choose(page, "shops")
    kinds = ["number", 'categories joined by "|", 5 known', "category, 4 known"]
    expect(page.locator("#columns small")).to_have_text(kinds)
    offered = page.get_by_label("town").evaluate("box => [...box.list.options].map(option => option.value)")
    assert offered == [f"<b>{n}" for n in range(4)] and page.locator("#columns b").count() == 0


def test_every_class_has_a_bar(page, server):
    choose(page, "shops")
    ask(page, "3", "t0|t4", "<b>1")
    (answer,) = server.predict("shops", {"spent": 3, "tags": "t0|t4", "town": "<b>1"}).json
    assert len(answer["probabilities"]) == 15
    assert_shows_bars(page, answer)

    many = {"prediction": "c0", "probabilities": {f"c{n}": 0.01 for n in range(100)}}
    page.route("**/predict*", lambda route: route.fulfill(json=[many]))
    ask(page, "3", "t0|t4", "<b>1")
    expect(page.locator(".bar:visible")).to_have_count(10)
    page.get_by_text("90 less likely").click()
    expect(page.locator(".bar:visible")).to_have_count(100)


def test_an_answer_is_marked_in_a_context_that_holds_the_separator(page, server):
    asked = ["who was it ?", "it was ada [SEP] and not bob"]
    choose(page, "questions")
    ask(page, *asked)
    expect(page.locator(".marked")).to_have_text(asked[1])
    assert page.locator("mark").inner_text() == server.predict("questions", asked).json[0]["prediction"] != ""


def test_a_file_that_cannot_be_read_is_explained_for_a_person(page):
    pillow_heif.from_pillow(Image.new("RGB", (64, 64))).save(heic := io.BytesIO())
    Image.new("1", (400, 300)).save(large := io.BytesIO(), "PNG")
    choose(page, "photos")
    for name, content, words in (
        ("<i>notes.txt", b"no photo", "<i>notes.txt is not a photo"),
        ("cut.heic", heic.getvalue()[:40], "cut.heic is a HEIC photo"),
        ("large.png", large.getvalue(), "0.1 megapixels"),
    ):
        upload(page, name, content)
        expect(page.get_by_role("alert")).to_contain_text(words)
    upload(page, "whole.heic", heic.getvalue())
    expect(page.locator(".prediction")).to_be_visible()
    expect(page.locator("#photo")).to_be_hidden()  # Chromium cannot show it


def test_it_explains_words_and_the_regions_of_a_photo(page, server, runs, photo):
    import zoo_core

    (expected,) = zoo_core.load(runs["text"]).predict(["A fine <b> film."], explain=True)
    page.get_by_label("Explain the answer").check()
    ask(page, "A fine <b> film.")
    expect(page.locator(".parts > span:nth-child(3n + 1)")).to_have_text(
        [each["part"] for each in expected["explanation"]]
    )
    choose(page, "photos")
    upload(page, "photo.jpg", photo)
    expect(page.locator(".regions div")).to_have_count(16)
    whole, tile = (page.locator(name).first.bounding_box() for name in (".regions img", ".regions div"))
    assert whole["height"] > whole["width"] and [tile["width"], tile["height"]] == pytest.approx(
        [whole["width"] / 4] * 2, abs=1
    )
    choose(page, "entities")
    expect(page.get_by_label("Explain the answer")).to_be_hidden()
