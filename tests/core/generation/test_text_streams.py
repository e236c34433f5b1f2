"""Text token by token, from `model.stream` and in a terminal."""

import io
import json
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import zoo_core
from zoo_core.cli.main import main

MESSAGES = [{"role": "system", "content": "Be loud."}, {"role": "user", "content": "hi é"}]


def test_one_prompt_streams_its_text_and_a_list_still_streams_answers(model):
    for prompt in ("hi é", MESSAGES, {"messages": MESSAGES}):
        pieces = model.stream(prompt)
        assert list(pieces) == ["H", "I", " ", "É"] and list(pieces) == []
        assert (pieces.finish_reason, pieces.completion_tokens, pieces.truncated) == ("stop", 4, False)
        assert model.predict(prompt) == [{"prediction": "HI É"}]
    assert list(model.stream(["a", {"messages": MESSAGES}])) == [{"prediction": "A"}, {"prediction": "HI É"}]


def test_settings_hold_for_one_call_and_bad_ones_are_named(model):
    def text(**settings):
        return "".join(model.stream("abcdefghijklmnop", **settings))

    assert (text(max_tokens=2), text(stop="DE"), text(stop=["X", "B"]), text(raw=True)[0]) == ("AB", "ABC", "A", "a")
    assert text(temperature=1, seed=3) == text(temperature=1, seed=3) != text() == "ABCDEFGHIJKLMNOP"
    assert text(temperature=1) != text(temperature=1)
    for settings, words in (
        ({"max_token": 3}, "Did you mean 'max_tokens'"),
        ({"max_tokens": 0}, "from 1"),
        ({"temperature": float("nan")}, "from 0"),
        ({"top_p": "0.9"}, "from 0 to 1"),
        ({"stop": ""}, "not empty"),
    ):
        with pytest.raises(zoo_core.UserError, match=words):
            text(**settings)
    with pytest.raises(zoo_core.UserError, match="only with one text"):
        model.stream(["a"], max_tokens=3)


def test_a_stream_works_only_when_asked_blocks_no_thread_and_ends_when_closed_or_dropped(model, parrot):
    with model.stream("abc...") as pieces:
        assert next(pieces) == "A" and parrot.steps == [1]
        with ThreadPoolExecutor(1) as other:
            assert other.submit(lambda: "".join(model.stream("xy"))).result(30) == "XY"
        assert next(pieces) == "BC."  # it shared the other's steps
    assert parrot.running == [] and list(pieces) == []

    next(model.stream("abc..."))
    parrot.steps.clear()
    assert list(model.stream("x")) == ["X"] and parrot.steps == [1, 1]

    with pytest.raises(ZeroDivisionError):
        list(model.stream("a☠"))
    assert parrot.running == []


def test_nothing_is_cut_in_silence(model, capsys):
    for prompt, settings, notice in (
        ("a...", {}, "cut at the limit of 40 tokens. Raise recipe.max_tokens"),
        ("a" * 201, {"max_tokens": 1}, "The prompt was cut"),
        ([{"role": "user", "content": "a" * 150}] * 3, {"max_tokens": 1}, "oldest 2 turns were left out"),
    ):
        pieces = model.stream(prompt, **settings)
        list(pieces)
        (line,) = capsys.readouterr().err.splitlines()
        assert notice in line and pieces.finish_reason == "length" and pieces.truncated == bool(settings)


class Terminal(io.StringIO):
    def __init__(self):
        super().__init__()
        self.shown = []

    def isatty(self):
        return True

    def flush(self):
        self.shown.append(self.getvalue())


def test_a_terminal_gets_harmless_text_as_it_comes_and_a_program_gets_json(run, zoo, capsys, monkeypatch):
    assert zoo("predict", run, "hi").out == '{"prediction": "HI"}\n'
    monkeypatch.setattr(sys, "stdout", terminal := Terminal())
    assert main(["predict", run, "a\x1b[2j\r\x9b\nb", "c..."]) == 0
    assert terminal.shown[:2] == ["A", "A\\x1b"]
    assert terminal.getvalue() == "A\\x1b[2J\\x0d\\x9b\nB\n\n" + "C..." * 10 + "\n"
    assert "cut at the limit of 40 tokens" in capsys.readouterr().err

    monkeypatch.setattr(sys, "stdout", terminal := Terminal())
    assert main(["predict", run, "hi", "--json"]) == 0 and json.loads(terminal.getvalue()) == [{"prediction": "HI"}]
