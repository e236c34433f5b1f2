"""Writes the answers of a decoder or an encoder-decoder as text, whole or piece by piece."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np

from zoo_core import GenerationSettings, Setup, UserError, generator, give_way, replaying
from zoo_datasets import Conversation, Turn
from zoo_generation import generation_config
from zoo_generation.prefixes import Scope, shared_length
from zoo_generation.prompts import Prompt, Prompts
from zoo_generation.scheduler import Job, Scheduler
from zoo_generation.text_decoding import TextDecoding, decoding_of, for_request
from zoo_generation.tokenizer.detokenizer import Detokenizer
from zoo_generation.tokenizer.tokenizer import GenerativeTokenizer
from zoo_models import EncoderDecoderNetwork, GenerativeNetwork

FinishReason = Literal["stop", "length"]
_NOTHING = np.empty(0, np.int32)


class Answer(NamedTuple):
    """One whole answer."""

    text: str
    tokens: list[int]
    """All that were generated, without the end marker. Those of a stop string are among them."""
    finish_reason: FinishReason


class Writing:
    """One answer while it is being written. It is a `zoo_core.Generation`."""

    def __init__(self, job: Job, detokenizer: Detokenizer, stop: Sequence[str], leave: Callable[[Job], None]) -> None:
        self.prompt_tokens, self.completion_tokens = job.input_tokens, 0
        self.finish_reason: FinishReason | None = None
        self.dropped_turns, self.prompt_is_cut = 0, False
        self.tokens: list[int] = []
        self._job, self._detokenizer, self._stop, self._leave = job, detokenizer, stop, leave
        self._final = self._held = ""

    def take(self) -> str:
        """Returns the text that has become final since the last call."""
        text, self._final = self._final, ""
        return text

    def cancel(self) -> None:
        """Stops the work on this answer, and frees its slots."""
        self._leave(self._job)

    def follow_search(self) -> None:
        """Turns the tokens that the search has settled on into text. Beam search settles on none until it is over."""
        search, result = self._job.search, self._job.search.result
        if not (result or self._stop or self._job.is_streamed):  # nobody looks at the text before its end
            return
        settled = result.tokens if result else [] if search.is_beam else search.paths[0]
        new = settled[len(self.tokens) :]
        self.tokens += new
        self.completion_tokens += 1
        text = self._held + (self._detokenizer.flush(new) if result else "".join(map(self._detokenizer.push, new)))
        if (end := _first_stop(text, self._stop)) is not None:
            self.finish_reason, self.completion_tokens = "stop", len(self.tokens)
        elif result:
            end, self.finish_reason = len(text), "stop" if result.ended else "length"
            self.completion_tokens = len(self.tokens) + 1 if result.ended else search.limit
        else:
            end = _start_of_possible_stop(text, self._stop)
        self._final, self._held = self._final + text[:end], text[end:]
        if self.finish_reason:
            self.cancel()


def _first_stop(text: str, stop: Sequence[str]) -> int | None:
    return min((place for each in stop if (place := text.find(each)) >= 0), default=None)


def _start_of_possible_stop(text: str, stop: Sequence[str]) -> int:
    """Returns where the longest end of the text begins that could still become a stop string."""
    return next((at for at in range(len(text)) if any(each.startswith(text[at:]) for each in stop)), len(text))


class Generator:
    """Writes any number of answers side by side, each with its own settings. It is a `zoo_core.TextGenerator`.

    It reads the network's weights as they are at each step, so one serves all evaluations of a training run.
    """

    def __init__(
        self, setup: Setup, network: GenerativeNetwork, tokenizer: GenerativeTokenizer, prompts: Prompts
    ) -> None:
        self._options, self._seed = decoding_of(setup.config.recipe), setup.config.train.seed
        self._network, self._tokenizer, self._prompts = network, tokenizer, prompts
        positions = setup.config.value("model.positions")
        self._markers = generation_config.markers(setup, tokenizer)
        self.has_encoder = isinstance(network, EncoderDecoderNetwork)
        self.max_length, self.max_tokens = min(prompts.max_length, positions), self._options.max_tokens
        self.raw: bool = self._options.raw and not self.has_encoder
        """Whether a lone input is continued, and not answered."""
        self.start: int = self._markers.start
        """The first input of an encoder-decoder's decoder."""
        width = self._options.beam if self._options.decoding == "beam" else 1
        self._longest_answer = min(max(self.max_length, self.max_tokens), positions)
        largest = self.max_length + width * self._longest_answer if self.has_encoder else width * self.max_length
        self._scheduler = Scheduler(network, self._options.cache_mb << 20, self._options.prefix_cache_mb << 20, largest)
        self.weights_are_fixed = self.inputs_are_private = False
        self._own_start = lru_cache(16)(self._start_without_inputs)
        self._open: dict[Job, Writing] = {}

    def prompt(self, example: Conversation, max_tokens: int | None = None, *, raw: bool = False) -> Prompt:
        """Returns the prompt of an example. A decoder's leaves room for the answer, up to half of `max_length`."""
        raw = raw or self._continues(example)
        return self._prompts.prompt(example, room=min(max_tokens or self.max_tokens, self.max_length // 2), raw=raw)

    def begin(self, example: Conversation, settings: GenerationSettings) -> Writing:
        """Adds the answer to a conversation. A sample is a function of the seed and the prompt."""
        options = for_request(self._options, settings)
        prompt = self.prompt(example, options.max_tokens, raw=settings.raw)
        seed = self._seed if settings.seed is None else settings.seed
        continues = (settings.raw and not self.has_encoder) or self._continues(example)
        scope = None
        if self.weights_are_fixed and not self.has_encoder:
            own_start = self._own_start(tuple(Turn(turn.role, "") for turn in example.turns), continues)
            scope = Scope(None, settings.cache_key, shared_length(own_start, prompt.ids))
        writing = self._begin(prompt.ids, options, seed, scope, continues=continues, is_streamed=True)
        writing.dropped_turns, writing.prompt_is_cut = prompt.dropped_turns, bool(prompt.cut)
        return writing

    def step(self) -> None:
        """Adds a token to each answer that is being written, and reads on in the prompts of the next."""
        for job in self._scheduler.step():
            self._open[job].follow_search()

    def answers(self, prompts: Sequence[np.ndarray]) -> list[Answer]:
        """Returns the answer to each prompt, by the run's options and its seed."""
        begun: list[Writing] = []
        weights = None if self.weights_are_fixed else object()  # a new object shares nothing with any other call
        scope = None if self.has_encoder or self.inputs_are_private else Scope(weights, "", 0)
        try:
            with replaying(self._network):
                while len(begun) < len(prompts) or not all(writing.finish_reason for writing in begun):
                    # A few at a time, so that a request that comes meanwhile does not wait behind them all.
                    while len(begun) < len(prompts) and self._scheduler.wants_more:
                        prompt = prompts[len(begun)]
                        begun.append(self._begin(prompt, self._options, self._seed, scope, continues=self.raw))
                    self.step()
                    give_way()
        finally:
            for writing in begun:
                writing.cancel()
            if not self.weights_are_fixed:
                self._scheduler.forget_prefixes()
        return [Answer(writing.take(), writing.tokens, writing.finish_reason or "length") for writing in begun]

    def _continues(self, example: Conversation) -> bool:
        return self.raw and len(example.turns) == 1

    def _start_without_inputs(self, turns: tuple[Turn, ...], raw: bool) -> np.ndarray:
        """Returns the tokens before any caller's text: the template's, `recipe.system` and `recipe.prefix`."""
        one, other = (
            self.prompt(Conversation("the input", tuple(Turn(role, text) for role, _ in turns)), 1, raw=raw).ids
            for text in "a1"
        )
        return one[: shared_length(one, other)]

    def _begin(
        self,
        ids: np.ndarray,
        options: TextDecoding,
        seed: int,
        scope: Scope | None,
        *,
        continues: bool,
        is_streamed: bool = False,
    ) -> Writing:
        ids = np.array(ids, np.int32)
        source, prompt = (ids, np.array([self.start], np.int32)) if self.has_encoder else (_NOTHING, ids)
        search = options.search(
            self._markers,
            generator(seed, "sample", ids.tobytes().hex()),
            self._room(ids),
            prompt=prompt.tolist(),
            stops=self._stops(options, continues),
        )
        job = Job(search, prompt, source, scope, is_streamed)
        self._scheduler.add(job)
        self._open[job] = Writing(job, self._tokenizer.detokenizer(continues=continues), options.stop, self._leave)
        return self._open[job]

    def _room(self, ids: np.ndarray) -> int:
        """Returns the most tokens that an answer to this prompt can have."""
        if not len(ids):
            raise UserError("The prompt has no tokens, so there is nothing to continue. Give some text.")
        longest = self.max_length if self.has_encoder else self.max_length - 1
        if len(ids) > longest:
            raise UserError(
                f"The prompt has {len(ids):,} tokens, and the model can answer one of at most {longest:,}. Shorten it."
            )
        return self._longest_answer if self.has_encoder else self.max_length - len(ids)

    def _stops(self, options: TextDecoding, continues: bool) -> Callable[[list[int]], bool] | None:
        """Beam search must know which hypotheses have a stop string. Any other answer ends when its text shows one."""
        if options.decoding != "beam" or not options.stop:
            return None
        return lambda tokens: _first_stop(self._tokenizer.decode(tokens, continues=continues), options.stop) is not None

    def _leave(self, job: Job) -> None:
        if self._open.pop(job, None):
            self._scheduler.remove(job)
