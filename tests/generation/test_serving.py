"""The recipes for generation behind a real server, in a real terminal and in `model.stream`."""

import os
import pty
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

import zoo_core
from helpers import ZOO
from serving_helpers import served

pytestmark = [pytest.mark.end_to_end, pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")]

RECIPES = ("chat", "text-to-text")
ORDERS = ["Just one small tea.", "Can I get two large juices to go.", "We'll have four medium cocoas on the terrace."]


def test_openais_client_streams_the_answers_of_predict(tiny_run, zoo):
    from openai import BadRequestError, OpenAI

    runs, prefix = {recipe: tiny_run(recipe).run for recipe in RECIPES}, ("--set", "recipe.prefix=order: ")
    expected = {recipe: zoo("predict", run, *ORDERS, *prefix, "--json").json for recipe, run in runs.items()}
    with served(*(f"{recipe}={run}" for recipe, run in runs.items()), *prefix) as server, ThreadPoolExecutor(6) as pool:
        client = OpenAI(base_url=f"{server.url}/v1", api_key="unused", max_retries=0)

        def streamed(recipe, text, **settings):
            messages = [{"role": "user", "content": text}]
            chunks = client.chat.completions.create(model=recipe, messages=messages, stream=True, **settings)
            choices = [chunk.choices[0] for chunk in chunks]
            return [choice.delta.content for choice in choices if choice.delta.content], choices[-1].finish_reason

        together = {recipe: [pool.submit(streamed, recipe, text) for text in ORDERS] for recipe in RECIPES}
        for recipe in RECIPES:
            assert server.predict(recipe, *ORDERS).json == expected[recipe]
            for stream, answer in zip(together[recipe], expected[recipe], strict=True):
                pieces, reason = stream.result()
                assert len(pieces) > 1 and "".join(pieces) == answer["prediction"]
                assert reason == ("length" if answer.get("unfinished") else "stop")

            whole = expected[recipe][0]["prediction"]
            pieces, reason = streamed(recipe, ORDERS[0], stop=whole[3:6])
            assert ("".join(pieces), reason) == (whole.partition(whole[3:6])[0], "stop")
            samples = ["".join(streamed(recipe, ORDERS[0], temperature=2, seed=seed)[0]) for seed in (1, 1, 2)]
            assert samples[0] == samples[1] != samples[2]
            with pytest.raises(BadRequestError) as raised:
                streamed(recipe, "tea " * 2000)
            assert raised.value.code == "context_length_exceeded"

        completed = client.completions.create(model="text-to-text", prompt=ORDERS)
        assert [choice.text for choice in completed.choices] == [
            each["prediction"] for each in expected["text-to-text"]
        ]


@pytest.mark.parametrize("decoding", ["sample", "beam"])
def test_a_stream_is_the_prediction_however_the_run_decodes(tiny_run, decoding):
    model = zoo_core.load(tiny_run("chat").run, options={"recipe.decoding": decoding, "recipe.temperature": 3.0})
    assert ["".join(model.stream(text)) for text in ORDERS] == [each["prediction"] for each in model.predict(ORDERS)]


@pytest.mark.slow
def test_a_terminal_shows_the_answer_as_text(tiny_run, zoo):
    command, shown = ["predict", tiny_run("chat").run, ORDERS[0], "--set", "recipe.max_tokens=3"], b""
    ours, theirs = pty.openpty()
    with (
        subprocess.Popen([*ZOO, *command], stdout=theirs, stderr=theirs) as process,
        os.fdopen(ours, "rb", 0) as screen,
    ):
        os.close(theirs)
        with suppress(OSError):  # which is how a terminal ends
            while more := screen.read(4096):
                shown += more
    answer, notice = shown.decode().splitlines()
    assert process.returncode == 0 and answer == zoo(*command, "--json").json[0]["prediction"]
    assert "cut at the limit of 3 tokens" in notice
