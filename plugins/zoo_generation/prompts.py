"""Lays out a conversation as the tokens that a generative model reads and learns."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from zoo_core import Setup, UserError
from zoo_datasets import Conversation, Turn
from zoo_generation.tokenizer.template import ChatTemplate, shared_start
from zoo_generation.tokenizer.tokenizer import GenerativeTokenizer
from zoo_generation.tokenizer.vocabulary import ESCAPE, Pipeline
from zoo_models import EncoderDecoderModel

_CHARACTERS_FOR_A_TOKEN = 8  # more than in ordinary text; it only says how much of a long text to look at first
_MARKERS_OF_AN_ANSWER = 16
_MARK = re.compile(rf"{ESCAPE}(\d+){ESCAPE}{ESCAPE}")  # no escaped text contains one
_SURROGATE = re.compile("[\ud800-\udfff]")


class Prompt(NamedTuple):
    """What a model reads before it answers."""

    ids: np.ndarray
    dropped_turns: int = 0
    """How many of the oldest turns had no room."""
    cut: bool = False
    """Whether a turn that was kept has lost some of its text."""


class Example(NamedTuple):
    """A conversation with its answer."""

    prompt: Prompt
    tokens: np.ndarray
    """For a decoder the whole conversation, which starts with the prompt. For an encoder-decoder, the answer."""
    learned: np.ndarray
    """For each token, whether the loss counts it."""
    answer_cut: bool = False
    """Whether `tokens` has only the start of the answer, and so no end marker."""


class _Fitted(NamedTuple):
    turns: list[Turn]
    text: str
    ids: list[int]
    dropped_turns: int = 0
    cut: bool = False

    @property
    def prompt(self) -> Prompt:
        return Prompt(np.array(self.ids, np.int32), self.dropped_turns, self.cut)


class Prompts:
    """Makes a model's prompts and training examples, within `max_length` tokens.

    `prefix` goes before a decoder's last input, and before all that an encoder reads. `system` is the system turn of
    each conversation that has none.
    """

    def __init__(
        self, tokenizer: GenerativeTokenizer, *, has_encoder: bool, max_length: int, prefix: str = "", system: str = ""
    ) -> None:
        self.tokenizer, self.has_encoder, self.max_length = tokenizer, has_encoder, max_length
        self.prefix, self.system = prefix or "", system or ""
        self._vocabulary = tokenizer.vocabulary
        if not has_encoder and tokenizer.template is None:
            raise UserError("This tokenizer is an encoder-decoder's, and the model is a decoder. Use text-to-text.")

    @classmethod
    def of(cls, setup: Setup, tokenizer: GenerativeTokenizer, max_length: int | None = None) -> "Prompts":
        """Makes the prompts of a run, perhaps with another `max_length`."""
        value = setup.config.value
        return cls(
            tokenizer,
            has_encoder=isinstance(setup.config.model, EncoderDecoderModel),
            max_length=max_length or value("data.max_length"),
            prefix=value("recipe.prefix"),
            system=value("recipe.system"),
        )

    def prompt(self, conversation: Conversation, *, room: int, raw: bool = False) -> Prompt:
        """Returns the prompt for a conversation's turns. `room` is the tokens to leave for a decoder's answer.

        A `raw` prompt is the turns' text as it stands, with no template and no prefix.
        """
        _check(conversation)
        limit = self.max_length if self.has_encoder else self.max_length - room
        if raw or not conversation.turns:
            return self._raw("".join(turn.content for turn in conversation.turns), limit)
        turns = self._turns(conversation)
        if fitted := self._fit(turns, limit, conversation.where):
            return fitted.prompt
        raise self._no_room(conversation.where, limit)

    def example(self, conversation: Conversation) -> Example:
        """Returns the tokens to train on or to score. Whoever trains on them must heed `answer_cut`."""
        _check(conversation)
        where, answer = conversation.where, conversation.answer
        assert answer is not None
        answer = self._vocabulary.escape(answer)
        if not conversation.turns:
            return self._plain_text(answer, where)
        turns = self._turns(conversation)
        if self.has_encoder:
            return self._pair(turns, answer, where)
        # Turns are added and dropped at the front, so these places are counted from the end.
        unlearned = {place - len(conversation.turns) for place in conversation.unlearned}
        return self._chat(turns, answer, where, unlearned)

    def cuts_answer(self, conversation: Conversation) -> bool:
        """Says whether `example` would cut the answer. For a short one, that needs no tokenising."""
        room = self.max_length if self.has_encoder else self.max_length - self._shortest_prompt
        # A token has a byte at least. The other half of the room is for markers, and for what normalising adds.
        size = len((conversation.answer or "").encode(errors="replace")) + _MARKERS_OF_AN_ANSWER
        return size > room // 2 and self.example(conversation).answer_cut

    def _plain_text(self, text: str, where: str) -> Example:
        if self.has_encoder:
            raise UserError(f"{where} has a text but no input for the encoder. Give pairs of texts, or train `chat`.")
        before, end = self._vocabulary.before, self.tokenizer.end if self.tokenizer.eos is None else self.tokenizer.eos
        tokens = np.array([*before, *self._vocabulary.ids(text, where), end], np.int32)
        return Example(self._raw("", self.max_length), tokens, np.arange(len(tokens)) >= len(before))

    def _pair(self, turns: list[Turn], answer: str, where: str) -> Example:
        fitted = self._fit(turns, self.max_length, where)
        if fitted is None:
            raise self._no_room(where, self.max_length)
        tokens = [*self._vocabulary.before, *self._vocabulary.answer_ids(answer), self.tokenizer.end]
        kept = np.array(tokens[: self.max_length], np.int32)
        return Example(fitted.prompt, kept, np.ones(len(kept), bool), len(kept) < len(tokens))

    def _chat(self, turns: list[Turn], answer: str, where: str, unlearned: set[int]) -> Example:
        fitted = self._fit(turns, self.max_length - 1, where)
        if fitted is None:
            raise self._no_room(where, self.max_length - 1)
        ids, after = self._answer_ids(fitted, answer, where)
        if len(fitted.ids) + len(ids) > self.max_length:
            fitted = self._fit(turns, max(self.max_length - len(ids), self._shortest_prompt), where) or fitted
        tokens = [*fitted.ids, *ids, *after][: self.max_length]
        answer_cut = len(fitted.ids) + len(ids) > self.max_length
        learned = np.zeros(len(tokens), bool)
        learned[len(fitted.ids) : len(fitted.ids) + len(ids)] = True
        self._mark_earlier_answers(fitted, learned, where, unlearned)
        return Example(fitted.prompt, np.array(tokens, np.int32), learned, answer_cut)

    def _answer_ids(self, fitted: _Fitted, answer: str, where: str) -> tuple[list[int], list[int]]:
        """Returns the ids that follow a prompt: the answer with its end marker, and whatever the template adds."""
        template = self._template
        whole = template.render([*fitted.turns, Turn("assistant", answer)], asks=False, where=where)
        rest = whole[len(fitted.text) :]
        # Templates for reasoning models may open a thought only in a prompt, or drop it from a finished answer.
        if not whole.startswith(fitted.text) or not (answer in rest or _squeezed(answer) in _squeezed(rest)):
            rest = answer.removeprefix(template.primer) + template.closing
        # The answer's first token depends on what is before it, but must not reach back into the prompt.
        before, known = (template.header, self._header) if fitted.text.endswith(template.header) else ("", [])
        if not known:
            before, known = fitted.text, fitted.ids
        ids = self._vocabulary.ids(before + rest, where)
        ids = ids[len(known) :] if ids[: len(known)] == known else self._vocabulary.ids(rest, where)
        end = self.tokenizer.end
        if end not in ids:
            return [*ids, end], []
        return ids[: ids.index(end) + 1], ids[ids.index(end) + 1 :]

    def _mark_earlier_answers(self, fitted: _Fitted, learned: np.ndarray, where: str, unlearned: set[int]) -> None:
        """Finds the assistant's turns in a prompt, by laying it out again with a mark after each."""
        template, marked, shown = self._template, list(fitted.turns), {}
        for number, (role, content) in enumerate(fitted.turns):
            if role == "assistant" and number - len(fitted.turns) not in unlearned:
                shown[number] = content if template.keeps_spaces else content.strip()
                size = len(content if template.keeps_spaces else content.rstrip())
                marked[number] = Turn(role, f"{content[:size]}{ESCAPE}{number}{ESCAPE}{ESCAPE}{content[size:]}")
        if not shown:
            return
        parts = _MARK.split(self._render(marked, where))
        if "".join(parts[::2]) != fitted.text:
            raise UserError(
                f"{where}: the model's chat template rewrites the end of an earlier answer, so its tokens cannot be "
                "told from the rest. Give each of this conversation's answers a row of its own, or remove the row."
            )
        assert isinstance(self._vocabulary, Pipeline)
        starts, stops = np.array(self._vocabulary.offsets(fitted.text)).T
        stop = 0
        for before, number in zip(parts[::2], map(int, parts[1::2]), strict=False):
            content, stop = shown[number], stop + len(before)
            if before.endswith(template.opening + content):
                content = template.opening + content
            elif not before.endswith(content):  # Qwen3 drops the thought at the start of an earlier answer
                header = template.header.removesuffix(template.primer)
                turn = before.rpartition(header)[2] if header else before
                content = shared_start(turn[::-1], content[::-1])[::-1]
            first = np.searchsorted(stops, stop - len(content), side="right")
            learned[first : np.searchsorted(starts, template.end_of_turn(fitted.text, stop))] = True

    def _turns(self, conversation: Conversation) -> list[Turn]:
        """Returns the turns as escaped strings, with the default system turn and a decoder's prefix."""
        turns = list(conversation.turns)
        if self.system and turns[0].role != "system":
            turns.insert(0, Turn("system", self.system))
        if self.prefix and not self.has_encoder:
            for number in reversed(range(len(turns))):
                if turns[number].role == "user":
                    turns[number] = Turn("user", self.prefix + turns[number].content)
                    break
        if self.has_encoder:  # they are escaped once they are joined
            return turns
        return [Turn(role, self._vocabulary.escape(content)) for role, content in turns]

    def _render(self, turns: Sequence[Turn], where: str) -> str:
        if not self.has_encoder:
            return self._template.render(turns, asks=True, where=where)
        text = turns[0].content if len(turns) == 1 else "\n".join(f"{role}: {content}" for role, content in turns)
        return self._vocabulary.escape(self.prefix + text)

    def _ids(self, text: str) -> list[int]:
        ids = self._vocabulary.ids(text)
        return [*self._vocabulary.before, *ids, self.tokenizer.end] if self.has_encoder else ids

    def _start(self, text: str, count: int) -> list[int]:
        """Returns all of a string's ids, or well over `count` of them, without reading far beyond those."""
        size = _CHARACTERS_FOR_A_TOKEN * (count + 64)
        while len(ids := self._vocabulary.ids(text[:size])) < count + 64 and size < len(text):
            size *= 4
        return ids

    def _try(self, turns: list[Turn], limit: int, where: str) -> _Fitted | None:
        text = self._render(turns, where)
        ids = self._start(text, limit)
        if self.has_encoder:
            ids = [*self._vocabulary.before, *ids, self.tokenizer.end]
        return _Fitted(turns, text, ids) if len(ids) <= limit else None

    def _fit(self, turns: list[Turn], limit: int, where: str) -> _Fitted | None:
        """Keeps as much as fits in `limit` tokens: the system turn, and the turns from one of the user's on."""
        if fitted := self._try(turns, limit, where):
            return fitted
        first = next((number for number, turn in enumerate(turns) if turn.role != "system"), len(turns) - 1)
        starts = [number for number in range(first + 1, len(turns)) if turns[number].role == "user"]
        starts = starts[-max(limit, 1) :]  # each turn takes a token at least

        def from_turn(start: int) -> _Fitted | None:
            return self._try(turns[:first] + turns[start:], limit, where)

        found = bisect_left(starts, True, key=lambda start: from_turn(start) is not None)
        start = starts[min(found, len(starts) - 1)] if starts else first
        fitted = from_turn(start) if found < len(starts) else self._cut(turns[:first] + turns[start:], limit, where)
        return fitted._replace(dropped_turns=start - first) if fitted else None

    def _cut(self, turns: list[Turn], limit: int, where: str) -> _Fitted | None:
        """Takes the ends off the longest turns, so that the frame around them stays whole."""
        if self.has_encoder:
            before = self._vocabulary.before
            kept = limit - len(before) - 1
            if kept <= len(self.tokenizer.encode(self.prefix.rstrip())):
                return None
            if len(turns) == 1 or not isinstance(self._vocabulary, Pipeline):
                text = self._render(turns, where)
                return _Fitted(turns, text, [*before, *self._start(text, kept)[:kept], self.tokenizer.end], cut=True)
        assert isinstance(self._vocabulary, Pipeline)
        window = _CHARACTERS_FOR_A_TOKEN * max(limit, 1)
        places = [[start for start, _ in self._vocabulary.offsets(content[:window])] for _, content in turns]
        room = limit - len(self._ids(self._render([Turn(role, "") for role, _ in turns], where)))
        while room > 0:
            most = _largest_share([len(starts) for starts in places], room)
            if most < 1:
                break
            kept_turns = [
                Turn(role, content[: starts[most]] if len(starts) > most else content[:window])
                for (role, content), starts in zip(turns, places, strict=True)
            ]
            text = self._render(kept_turns, where)
            ids = self._ids(text)
            if len(ids) <= limit:
                return _Fitted(kept_turns, text, ids, cut=True)
            room -= len(ids) - limit
        return None

    def _raw(self, text: str, limit: int) -> Prompt:
        """An encoder reads the start of a long text. A decoder reads the end, which it is to continue."""
        before, after = self._vocabulary.before, [self.tokenizer.end] if self.has_encoder else []
        kept = limit - len(before) - len(after)
        if kept < 1:
            raise self._no_room("The prompt", limit)
        if self.has_encoder:
            ids = self._start(self._vocabulary.escape(text), kept)
            return Prompt(np.array([*before, *ids[:kept], *after], np.int32), 0, len(ids) > kept)
        size = _CHARACTERS_FOR_A_TOKEN * (kept + 64)
        while len(ids := self.tokenizer.encode(text[-size:])) < kept + 64 and size < len(text):
            size *= 4
        first = self.tokenizer.end if self.tokenizer.bos is None else self.tokenizer.bos
        return Prompt(np.array([*before, *ids[-kept:]] or [first], np.int32), 0, len(ids) > kept)

    @property
    def _template(self) -> ChatTemplate:
        assert self.tokenizer.template is not None
        return self.tokenizer.template

    @cached_property
    def _header(self) -> list[int]:
        return self._vocabulary.ids(self._template.header)

    @cached_property
    def _shortest_prompt(self) -> int:
        """An answer gets no more room than this leaves: with its question mostly gone, it teaches to make things up."""
        frame = len(self._ids(self._render([Turn("user", "?")], "A short input"))) - 1
        return min(frame + max((self.max_length - frame) // 4, 1), self.max_length - 1)

    def _no_room(self, where: str, limit: int) -> UserError:
        left = f"of which the answer leaves {max(limit, 0):,}, " if limit < self.max_length - 1 else ""
        fewer = ", or ask for fewer tokens" if left else ""
        return UserError(
            f"{where}: data.max_length is {self.max_length:,} tokens, {left}and that has no room for any input beside "
            f"the model's markers and recipe.prefix. Raise it{fewer}."
        )


def _largest_share(lengths: list[int], room: int) -> int:
    """Returns the most tokens that a turn may keep, if each shorter turn leaves the rest of its share to the others."""
    return bisect_right(range(room + 1), room, key=lambda share: sum(min(length, share) for length in lengths)) - 1


def _squeezed(text: str) -> str:
    return "".join(text.split())


def _check(conversation: Conversation) -> None:
    for text in (*(turn.content for turn in conversation.turns), conversation.answer or ""):
        if not text.isascii() and _SURROGATE.search(text):
            raise UserError(f"{conversation.where} has half of a character (a lone surrogate). Mend that text.")
