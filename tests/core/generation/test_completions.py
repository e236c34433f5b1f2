"""OpenAI's routes for text, against the types of OpenAI's own client. Order is checked, never speed."""

import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace

import pytest

from parrot_plugin import MAX_LENGTH, MAX_TOKENS
from serving_helpers import post, wait_until
from zoo_core import GenerationSettings

# The client calls /v1/completions deprecated.
pytestmark = [pytest.mark.end_to_end, pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")]

CHAT, TEXT = "/v1/chat/completions", "/v1/completions"
ENDLESS = {"model": "parrot", "prompt": "abc...", "max_tokens": MAX_LENGTH - 10}


def user(content):
    return {"role": "user", "content": content}


def client_of(server, key="unused"):
    from openai import OpenAI

    return OpenAI(base_url=f"{server.url}/v1", api_key=key, max_retries=0)


def events(reply):
    assert reply.status == 200 and reply.headers["content-type"].startswith("text/event-stream")
    *lines, end = reply.content.decode().split("\n\n")
    assert not end and all(line.startswith("data: ") and len(line.splitlines()) == 1 for line in lines)
    return [line[6:] if line == "data: [DONE]" else json.loads(line[6:]) for line in lines]


def error_of(reply):
    error = json.loads(reply.content)["error"]
    assert error.keys() == {"message", "type", "param", "code"}
    return reply.status, error["param"], error["code"]


def test_a_chat_is_answered_whole_and_in_chunks_of_openais_types(server):
    from openai.types.chat import ChatCompletion, ChatCompletionChunk

    asked = {"model": "parrot", "messages": [{"role": "developer", "content": "Be loud."}, user("hé\u2028😀")]}
    whole = ChatCompletion.model_validate(server.call(CHAT, asked).json, strict=True)
    (choice,) = whole.choices
    assert choice.message.content == server.predict("parrot", asked).json[0]["prediction"] == "HÉ\u2028😀"
    assert (choice.finish_reason, whole.model) == ("stop", "parrot")
    assert whole.usage.to_dict() == {"prompt_tokens": 12, "completion_tokens": 4, "total_tokens": 16}

    *sent, done = events(server.call(CHAT, asked | {"stream": True, "stream_options": {"include_usage": True}}))
    first, *middle, last, usage = (ChatCompletionChunk.model_validate(each, strict=True) for each in sent)
    assert done == "[DONE]" and len({each["id"] for each in sent} | {whole.id}) == 2
    assert first.choices[0].delta.to_dict() == {"role": "assistant", "content": ""}
    assert [chunk.choices[0].delta.content for chunk in middle] == list(choice.message.content)
    assert [each["choices"][0]["finish_reason"] for each in sent[:-1]] == [None] * (len(middle) + 1) + ["stop"]
    assert last.choices[0].delta.to_dict() == {} and (usage.choices, usage.usage) == ([], whole.usage)
    assert all(each["usage"] is None for each in sent[:-1])
    assert not any("usage" in each for each in events(server.call(CHAT, asked | {"stream": True}))[:-1])
    assert server.metric('zoo_tokens_total{kind="completion",model="parrot"}') == 12

    client = client_of(server)
    parts = [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]
    history = [user("hi"), choice.message, user("so"), choice.message.model_dump(), user(parts)]
    assert client.chat.completions.create(model="parrot", messages=history).choices[0].message.content == "A\nB"
    limits = {"max_length": MAX_LENGTH, "max_tokens": MAX_TOKENS, "has_encoder": False}
    assert (
        client.models.retrieve("parrot").model_extra == limits == server.call("/models").json["models"][0]["generates"]
    )


def test_each_piece_reaches_the_client_before_the_next_is_written(server, held):
    with held() as permits:
        permits.release()
        stream = client_of(server).chat.completions.create(model="parrot", messages=[user("abc")], stream=True)
        assert next(stream).choices[0].delta.role == "assistant"
        for letter in "ABC":
            assert next(stream).choices[0].delta.content == letter
            permits.release()
        assert [chunk.choices[0].finish_reason for chunk in stream] == ["stop"]


def test_completions_continue_raw_text_for_several_prompts_but_keep_an_encoders_prefix(server):
    from openai.types import Completion

    asked = {"model": "parrot", "prompt": [f"p{n}" for n in range(20)], "n": 2, "echo": True}
    whole = Completion.model_validate(server.call(TEXT, asked).json, strict=True)
    expected = [f"p{n // 2}" * 2 for n in range(40)]
    assert [(choice.index, choice.text) for choice in whole.choices] == list(enumerate(expected))
    assert (whole.usage.prompt_tokens, whole.usage.completion_tokens) == (50, 100)

    texts, ended = [""] * 40, []
    for chunk in client_of(server).completions.create(**asked, stream=True):
        (choice,) = chunk.choices
        assert choice.index not in ended and chunk.object == "text_completion"
        texts[choice.index] += choice.text
        ended += [choice.index] if choice.finish_reason else []
    assert texts == expected and sorted(ended) == list(range(40))
    assert server.call(TEXT, {"model": "other", "prompt": "abc"}).json["choices"][0]["text"] == "ABC"


def test_settings_are_obeyed_and_neutral_values_are_accepted(server, parrot):
    def answers(**settings):
        asked = {"model": "parrot", "messages": [user("abcdefghijklmnop")], **settings}
        return [
            (each["message"]["content"], each["finish_reason"]) for each in server.call(CHAT, asked).json["choices"]
        ]

    assert answers(max_tokens=2) == answers(max_completion_tokens=2) == [("AB", "length")]
    assert answers(messages=[user("a...")]) == [("A..." * (MAX_TOKENS // 4), "length")]
    assert answers(stop="DE") == answers(stop=["X", "D", ""]) == [("ABC", "stop")]
    three = answers(temperature=1, seed=-7, n=3)
    assert len(set(three)) == 3 and three == answers(temperature=1, seed=-7, n=3)
    assert three[:1] == answers(temperature=1, seed=-7) and answers(temperature=1) != answers(temperature=1)
    answers(top_p=0.5, top_k=-1, repetition_penalty=1.2, seed=5)
    assert replace(parrot.settings[-1], cache_key="") == GenerationSettings(
        top_p=0.5, top_k=0, repetition_penalty=1.2, seed=5
    )

    neutral = {
        "frequency_penalty": 0.0, "presence_penalty": 0, "logit_bias": {}, "logprobs": False, "tools": [], "n": 1,
        "tool_choice": "auto", "response_format": {"type": "text"}, "user": "ada", "stop": [], "seed": None,
        "stream": False, "whatever": None,
    }  # fmt: skip
    assert answers(**neutral) == answers(user="ada") and parrot.settings[-2] == parrot.settings[-1]


def test_every_parameter_of_openais_client_is_known(server):
    from openai.types import completion_create_params as text
    from openai.types.chat import completion_create_params as chat

    for path, module, asked in ((CHAT, chat, {"messages": [user("a")]}), (TEXT, text, {"prompt": "a"})):
        for name in module.CompletionCreateParamsBase.__annotations__:
            reply = server.call(path, {"model": "parrot", **asked, name: "strange"})
            assert reply.status == 200 or error_of(reply)[2] != "unknown_parameter", name


def test_what_cannot_be_obeyed_is_refused_by_name(server, parrot):
    unsupported, invalid, too_long = "unsupported_parameter", "invalid_value", "context_length_exceeded"
    image = {"type": "image_url", "image_url": {"url": "data:,"}}
    for path, change, param, code in (
        (CHAT, {"tools": [{"type": "function", "function": {"name": "f"}}]}, "tools", unsupported),
        (CHAT, {"tool_choice": "required"}, "tool_choice", unsupported),
        (CHAT, {"response_format": {"type": "json_object"}}, "response_format", unsupported),
        (CHAT, {"logprobs": True}, "logprobs", unsupported),
        (CHAT, {"logit_bias": {"5": 1}}, "logit_bias", unsupported),
        (CHAT, {"presence_penalty": 0.1}, "presence_penalty", unsupported),
        (CHAT, {"temprature": 1}, "temprature", "unknown_parameter"),
        (CHAT, {"temperature": 3}, "temperature", invalid),
        (CHAT, {"max_tokens": 0}, "max_tokens", invalid),
        (CHAT, {"max_tokens": 1, "max_completion_tokens": 2}, "max_tokens", invalid),
        (CHAT, {"stop": [1]}, "stop", invalid),
        (CHAT, {"messages": []}, "messages", invalid),
        (CHAT, {"messages": ["a"]}, "messages[0]", invalid),
        (CHAT, {"messages": [{"role": "tool", "content": "a"}, user("a")]}, "messages[0].role", invalid),
        (CHAT, {"messages": [user("a"), {"role": "assistant", "content": "b"}]}, "messages[1].role", invalid),
        (CHAT, {"messages": [user(None)]}, "messages[0].content", invalid),
        (CHAT, {"messages": [user([image])]}, "messages[0].content[0]", unsupported),
        (CHAT, {"messages": [user("a") | {"name": "ada"}]}, "messages[0].name", unsupported),
        (CHAT, {"messages": [user("a" * 201)], "stream": True}, "messages", too_long),
        (TEXT, {"logprobs": 0}, "logprobs", unsupported),
        (TEXT, {"suffix": "b"}, "suffix", unsupported),
        (TEXT, {"best_of": 2}, "best_of", unsupported),
        (TEXT, {"prompt": [1, 2]}, "prompt", unsupported),
        (TEXT, {"prompt": "abc", "max_tokens": MAX_LENGTH - 2}, "prompt", too_long),
        (TEXT, {"model": "other", "max_tokens": MAX_LENGTH + 1}, "max_tokens", too_long),
    ):
        asked = {"model": "parrot"} | ({"messages": [user("a")]} if path == CHAT else {"prompt": "a"})
        assert error_of(server.call(path, asked | change)) == (400, param, code), change
    assert error_of(server.call(CHAT, {"model": "parrot"})) == (400, "messages", "missing_required_parameter")
    assert error_of(server.call(TEXT, {"model": "gpt", "prompt": "a"})) == (404, "model", "model_not_found")
    assert server.call(TEXT, {"model": "parrot", "prompt": ["a"] * 17, "n": 128}).status == 413
    assert b"input 2 is empty" in server.call(TEXT, {"model": "parrot", "prompt": ["a...", ""]}).content
    wait_until(lambda: not parrot.running)


def test_a_conversation_that_lost_turns_says_so(server):
    asked = {"model": "parrot", "messages": [user("a" * 150)] * 3, "max_tokens": 1}
    whole, streamed = server.call(CHAT, asked), server.call(CHAT, asked | {"stream": True})
    assert whole.json["truncated"] and events(streamed)[0]["truncated"]
    assert all("oldest 2 turns" in reply.headers["zoo-notices"] for reply in (whole, streamed))
    assert "truncated" not in server.call(CHAT, asked | {"messages": [user("a")]}).json


def test_an_error_in_mid_stream_reaches_the_client_and_the_server_goes_on(server, parrot, held):
    from openai import APIError

    with held() as permits:
        permits.release()
        stream = client_of(server).completions.create(model="parrot", prompt="a☠", stream=True)
        assert next(stream).choices[0].text == "a"
    with pytest.raises(APIError, match="ZeroDivisionError") as raised:
        next(stream)
    assert raised.value.type == "server_error" and "secret" not in str(raised.value)
    wait_until(lambda: server.metric(f'zoo_requests_total{{route="{TEXT}",status="500"}}') == 1)

    late = events(server.call(TEXT, {"model": "parrot", "prompt": ["abc"] * 8 + ["a" * 201], "stream": True}))[-1]
    assert late["error"]["code"] == "context_length_exceeded" and "prompt 9" in late["error"]["message"]
    assert server.call(TEXT, {"model": "parrot", "prompt": "a"}).json["choices"][0]["text"] == "a"


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_stops_its_generation(server, parrot, held, stream):
    with held():
        with server.connect(post(TEXT, ENDLESS | {"stream": stream, "n": 20})):
            wait_until(lambda: parrot.steps)
        wait_until(lambda: server.metric(f'zoo_requests_total{{route="{TEXT}",status="499"}}') == 1)
    wait_until(lambda: not parrot.running)
    assert parrot.steps[0] == 8 and len(parrot.steps) < MAX_LENGTH // 2 and server.metric("zoo_waiting_rows") == 0


def test_requests_share_steps_within_the_bounds_and_others_get_their_turns(serving, parrot, held):
    with serving(answers=4, queue=6) as server, ExitStack() as clients:
        with held() as permits:
            for count in (1, 2):
                clients.enter_context(server.connect(post(TEXT, ENDLESS | {"n": 9})))
                wait_until(lambda count=count: server.metric("zoo_waiting_rows") == 9 * count - 2 and parrot.steps)
            assert error_of(server.call(TEXT, ENDLESS | {"n": 9})) == (429, None, "rate_limit_exceeded")
            assert server.predict("other", *["a"] * 9).refused(429)
            permits.release()
            wait_until(lambda: len(parrot.steps) > 1)
        assert server.predict("parrot", "a").json == [{"prediction": "A"}]
        assert server.call(TEXT, {"model": "other", "prompt": "abc"}).json["choices"][0]["text"] == "ABC"
        assert (parrot.steps[0], max(parrot.steps)) == (2, 4)
        assert server.metric('zoo_running_answers{model="parrot"}') == 4 == len(parrot.running)


def test_a_client_that_reads_nothing_holds_nobody_up(server, parrot):
    asked = {"model": "parrot", "prompt": ["ab"] * 8, "n": 128, "stream": True}
    with server.connect(post(TEXT, asked)) as unread:
        wait_until(lambda: server.metric('zoo_tokens_total{kind="completion",model="parrot"}') == 2048)
        assert server.metric(f'zoo_requests_total{{route="{TEXT}",status="200"}}') == 0  # it is still being sent
        unread.shutdown(socket.SHUT_RDWR)


def test_the_key_is_needed_and_a_server_that_ends_finishes_its_streams(serving, parrot, held):
    from openai import AuthenticationError

    def is_listening(server):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", int(server.url.rpartition(":")[2]))) == 0

    def read_once_it_is_ending(server):
        with held() as permits:
            permits.release()
            stream = client_of(server, "sesame").completions.create(model="parrot", prompt="abc", stream=True)
            has_begun.set()
            wait_until(lambda: not is_listening(server))
        return "".join(chunk.choices[0].text for chunk in stream)

    has_begun = threading.Event()
    with ThreadPoolExecutor(1) as pool, serving(key=b"sesame") as server:
        with pytest.raises(AuthenticationError) as raised:
            client_of(server).completions.create(model="parrot", prompt="abc")
        assert raised.value.code == "invalid_api_key"
        text = pool.submit(read_once_it_is_ending, server)
        assert has_begun.wait(30)
    assert text.result() == "abc"


def test_clients_that_differ_in_any_known_way_get_different_cache_keys(server, parrot):
    ways = [({}, {}), ({}, {"X-Forwarded-For": "192.0.2.1"}), ({}, {"Authorization": "Bearer mine"})]
    ways += [({name: "ada"}, {}) for name in ("user", "prompt_cache_key", "safety_identifier")]
    parrot.settings.clear()
    for fields, headers in ways * 2:
        assert server.call(TEXT, {"model": "parrot", "prompt": "abc"} | fields, headers).status == 200
    keys = [settings.cache_key for settings in parrot.settings]
    assert keys[: len(ways)] == keys[len(ways) :] and len(set(keys)) == len(ways)
    assert parrot.inputs_are_private
