"""A plugin whose text generator shouts the last message back, one character for a token, so every answer is known."""

import threading
from typing import ClassVar

import numpy as np

import zoo_core
from toy_plugin import Toy, ToyTask

ENTRY_POINTS = {
    "recipes": {"parrot": "parrot_plugin:ParrotRecipe"},
    "models": {"toy-net": "toy_plugin:ToyNet"},
    "datasets": {"lines": "parrot_plugin:Lines"},
}
MAX_LENGTH, MAX_TOKENS = 100_000, 40


class Lines(zoo_core.Dataset):
    """An example is the texts of a conversation."""

    suffixes: ClassVar = (r"\.txt",)
    input_kind: ClassVar = "text"

    def read(self, files, *, labels):
        return ([line] for file in files for line in zoo_core.text_files.read_lines(file))

    def parse_inputs(self, inputs):
        for given in inputs:
            yield [given] if isinstance(given, str) else [message["content"] for message in given["messages"]]


class Shout:
    """An input that ends in `...` is repeated for ever. The token ☠ is a fault."""

    def __init__(self, parrot, turns, settings):
        self.dropped_turns = 0
        while len(turns) > 1 and len("".join(turns)) > parrot.max_prompt:
            turns, self.dropped_turns = turns[1:], self.dropped_turns + 1
        self.prompt_is_cut = len(turns[-1]) > parrot.max_prompt
        self.prompt_tokens = min(len("".join(turns)), parrot.max_prompt)
        self.limit = settings.max_tokens or parrot.max_tokens
        text = turns[-1] if settings.raw else turns[-1].upper()
        if settings.temperature:
            text = "".join(zoo_core.generator(settings.seed).permutation(list(text)))
        for stop in settings.stop or ():
            text = text.partition(stop)[0]
        self.text = text * self.limit if text.endswith("...") else text
        self.parrot, self.completion_tokens, self.taken, self.finish_reason = parrot, 0, 0, None

    def advance(self):
        if self.completion_tokens == len(self.text):
            self.finish_reason = "stop"
            return
        if self.text[self.completion_tokens] == "☠":
            raise ZeroDivisionError("a secret")
        self.completion_tokens += 1
        if self.completion_tokens == self.limit:
            self.finish_reason = "length"

    def take(self):
        start, self.taken = self.taken, self.completion_tokens
        return self.text[start : self.taken]

    def cancel(self):
        self.parrot.running = [each for each in self.parrot.running if each is not self]


class Parrot:
    max_length, max_tokens, max_prompt = MAX_LENGTH, MAX_TOKENS, 200

    def __init__(self, has_encoder):
        self.has_encoder, self.running, self.steps, self.settings = has_encoder, [], [], []
        self.permits: threading.Semaphore | None = None
        """If a test sets it, each step waits for a permit."""

    def begin(self, example, settings):
        if not example[-1]:
            raise zoo_core.UserError("input 1 is empty.")
        self.settings.append(settings)
        self.running.append(Shout(self, example, settings))
        return self.running[-1]

    def step(self):
        self.steps.append(len(self.running))
        if permits := self.permits:
            assert permits.acquire(timeout=60)
        for shout in self.running:
            shout.advance()
        self.running = [shout for shout in self.running if not shout.finish_reason]


class ParrotTask(ToyTask):
    def encode(self, examples, *, labels):
        return super().encode(np.ones((len(examples), 4)), labels=labels)

    def predict(self, example, output):
        return {"prediction": example[-1].upper()[:MAX_TOKENS]}


class ParrotRecipe(Toy):
    """Shouts."""

    defaults: ClassVar = Toy.defaults | {"data.name": "lines", "train.steps": 1, "train.mode": "pynative"}

    has_encoder: bool = False
    """What the generator says of itself."""

    def task(self, setup):
        task = ParrotTask(setup.config.model.build())
        task.text_generator = Parrot(self.has_encoder)
        return task
