"""A model's chat template, which runs in Jinja's sandbox with what transformers gives it."""

import json
import os
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from functools import cache
from typing import Any, NoReturn

from jinja2 import TemplateError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from zoo_core import UserError
from zoo_datasets import Turn

# What a template is told that today is. Llama 3's own templates fall back on this day.
TODAY = datetime(2024, 7, 26)
_QUESTION, _ANSWER = "First question", "First answer"

CHATML = """\
{%- for message in messages %}
{{- '<|im_start|>' + message.role + '\\n' + message.content + '<|im_end|>\\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"""

# An answer starts on a line of its own, since a space before it would be part of its first token.
PLAIN = """\
{%- for message in messages %}
{{- ('' if loop.first else '\\n\\n') + message.role | capitalize + ':\\n' + message.content }}
{%- if message.role == 'assistant' %}{{ eos_token }}{% endif %}
{%- endfor %}
{%- if add_generation_prompt %}{{ '\\n\\nAssistant:\\n' }}{% endif %}"""


class ChatTemplate:
    """A template, with what a trial conversation shows of how it lays out an answer.

    `names` are its variables for special tokens, such as `eos_token`. `special` are all such tokens' spellings.
    """

    def __init__(self, source: str, names: Mapping[str, str], special: Collection[str], origin: str) -> None:
        self.source, self._names = source, names
        where = f"{origin} has a chat template that cannot be used"
        remedy = "Put another into chat_template.jinja, in a copy of the model's folder."
        question, answer = Turn("user", _QUESTION), Turn("assistant", _ANSWER)
        try:
            self._template = _environment().from_string(source)
            prompt, whole = self._render([question], True), self._render([question, answer], False)
            spaced = self._render([question, Turn("assistant", f"\n{_ANSWER}\n"), question], True)
        except Exception as error:  # a template is a program, and may fail in any way
            raise UserError(f"{where} ({_described(error)}). {remedy}") from error
        if _QUESTION not in prompt or _ANSWER not in whole:
            raise UserError(f"{where}: it leaves out the content of a message. {remedy}")

        before, _, after = whole.rpartition(_ANSWER)
        shared = len(shared_start(prompt, before))
        self.header = prompt.rpartition(_QUESTION)[2]
        """What a prompt ends with, after the user's text."""
        self.primer = prompt[shared:]
        """The end of a prompt that a finished conversation lacks, such as `<think>`."""
        self.opening = "" if self.primer else before[shared:]
        """What is put between a prompt and its answer, such as a space or Qwen3's empty think block."""
        self.closing = after
        """What follows an answer."""
        self.end = _first_of(special, after)
        """The special token that ends an answer, if the template has one."""
        between = spaced.rpartition(_ANSWER)[2].partition(_QUESTION)[0]
        self._earlier_end = _first_of(special, between) if self.end else None
        self._longest_closing = between.index(self._earlier_end) + len(self._earlier_end) if self._earlier_end else 0
        self.keeps_spaces = f"\n{_ANSWER}\n" in spaced
        """Whether an answer keeps the white space around it."""

    def render(self, turns: Sequence[Turn], *, asks: bool, where: str) -> str:
        """Lays out a conversation. If it `asks`, the text ends where the next answer begins."""
        try:
            return self._render(turns, asks)
        except Exception as error:  # a template is a program, and may fail in any way
            roles = ", ".join(turn.role for turn in turns[:6]) + (", ..." if len(turns) > 6 else "")
            raise UserError(
                f"{where}: the model's chat template does not take these turns ({roles}). It says: "
                f"{_described(error)}. Change the turns, or use a model whose template takes them."
            ) from error

    def end_of_turn(self, text: str, stop: int) -> int:
        """Returns where the end marker of an earlier answer ends, given where its content does."""
        marker = self._earlier_end or ""
        place = text.find(marker, stop, stop + self._longest_closing)
        return place + len(marker) if place >= 0 else stop

    def _render(self, turns: Sequence[Turn], asks: bool) -> str:
        messages = [{"role": role, "content": content} for role, content in turns]
        return self._template.render(
            self._names, messages=messages, tools=None, documents=None, add_generation_prompt=asks
        )


def shared_start(one: str, other: str) -> str:
    return os.path.commonprefix([one, other])  # noqa: RUF071 (these are no paths)


def _first_of(tokens: Collection[str], text: str) -> str | None:
    found = [token for token in tokens if token in text]
    return min(found, key=lambda token: (text.index(token), -len(token)), default=None)


class _GenerationTag(Extension):
    """Some templates mark the assistant's text with `{% generation %}`, which changes no output."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        next(parser.stream)
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True))


@cache
def _environment() -> ImmutableSandboxedEnvironment:
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTag, loopcontrols]
    )
    environment.filters["tojson"] = _to_json
    environment.globals |= {"raise_exception": _raise, "strftime_now": lambda format: TODAY.strftime(format)}
    del environment.filters["random"], environment.globals["lipsum"]  # a resumed run must get the same text
    return environment


def _to_json(
    value: Any, ensure_ascii: bool = False, indent: Any = None, separators: Any = None, sort_keys: bool = False
) -> str:
    """Jinja's own filter escapes for HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


def _raise(message: str) -> NoReturn:
    raise TemplateError(message)


def _described(error: Exception) -> str:
    line = f"line {error.lineno}: " if hasattr(error, "lineno") else ""
    return line + (str(error) or type(error).__name__).rstrip(".!")
