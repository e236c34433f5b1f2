"""The chat form of the server's page, in Chromium."""

import pytest
from playwright.sync_api import expect, sync_playwright

from serving_helpers import BROWSER, wait_until

pytestmark = [pytest.mark.end_to_end, pytest.mark.skipif(not BROWSER, reason="there is no Chromium on the PATH")]
expect.set_options(timeout=20_000)


def test_a_chat_streams_keeps_its_history_stops_and_shows_text_as_text(server, parrot, held):
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=BROWSER) as browser:
        page, errors, sent = browser.new_page(viewport={"width": 380, "height": 700}), [], []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: request.post_data and sent.append(request.post_data_json["messages"]))
        page.goto(server.url)
        message, turns = page.get_by_label("Message"), page.locator(".turn")

        def say(text, *, until_answered=True):
            message.fill(text)
            message.press("Enter")
            if until_answered:
                expect(page.get_by_role("button", name="Send")).to_be_visible()

        say(markup := "<i>é</i><img src=x onerror=alert(1)>")
        expect(turns).to_have_text([markup, markup.upper()])
        assert page.locator("#turns i, #turns img").count() == 0

        with held() as permits:
            permits.release(2)
            say("abc...", until_answered=False)
            expect(turns.last).to_contain_text("A")
            page.get_by_role("button", name="Stop").click()
            expect(turns.last).to_contain_text("Stopped.")
            wait_until(lambda: server.metric('zoo_requests_total{route="/v1/chat/completions",status="499"}'))
        wait_until(lambda: not parrot.running)
        partial = turns.last.locator("div").inner_text()

        say("a" * 201)
        expect(page.get_by_role("alert")).to_contain_text("maximum context length")
        expect(message).to_have_value("a" * 201)
        say("b" * 150)
        assert [each["content"] for each in sent[-1]] == [markup, markup.upper(), "abc...", partial, "b" * 150]
        expect(turns.last).to_contain_text("turn was left out")
        expect(turns.last).to_contain_text("The answer was cut")
        assert page.evaluate("document.documentElement.scrollWidth") <= 380

        page.get_by_role("button", name="New chat").click()
        say("c")
        expect(turns).to_have_text(["c", "C"])
        page.get_by_label("Model").select_option("other")
        say("d")
        say("e")
        assert [len(messages) for messages in sent[-3:]] == [1, 1, 1] and errors == []
