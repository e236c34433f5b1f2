"""Answering with text: encoding conversations, scoring answers, and generating them."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np

from zoo_core import Batch, Batcher, Compiled, Graph, Rows, Setup, Task, generator, kernels, metrics
from zoo_datasets import Conversation, describe_unknown, unknown_share
from zoo_generation.batches import Layout, Window
from zoo_generation.data_checks import OTHER_MODEL
from zoo_generation.exporting.graphs import generation_graphs
from zoo_generation.exporting.prompting import Prompting
from zoo_generation.generator import Answer, Generator
from zoo_generation.loss import TokenLosses
from zoo_generation.prompts import Example, Prompt, Prompts
from zoo_generation.tokenizer.tokenizer import GenerativeTokenizer
from zoo_models import EncoderDecoderNetwork, GenerativeNetwork, attention_cost

_PROBED_ROWS, _PROBED_PROMPT, _PROBED_ANSWER = 3, 12, 6
_NO_ANSWER = Answer("", [], "stop")


class Answered(NamedTuple):
    """The output for one row."""

    answer: Answer
    loss: float
    """Summed over the tokens of the row's own answer, if it has one."""
    lost_input: bool


class TextGeneration(Task):
    """The task of `chat` and `text-to-text`."""

    may_open_inputs = False
    network: GenerativeNetwork
    text_generator: Generator

    def __init__(self, setup: Setup, metric_names: Sequence[str]) -> None:
        self._setup, value = setup, setup.config.value
        self._language, self._words = value("data.target"), value("model.vocab_size")
        self.metric_names = ("loss", "perplexity") if value("data.text") else metric_names
        # Start weights replace every value, and drawing a billion would take many seconds.
        with nullcontext() if value("train.init_from") == "scratch" else kernels.blank_weights():
            self.network = setup.config.model.build()
        self.tokenizer = GenerativeTokenizer.load(setup.assets)
        has_encoder = isinstance(self.network, EncoderDecoderNetwork)
        self.prompts = Prompts.of(setup, self.tokenizer)
        self.text_generator = Generator(setup, self.network, self.tokenizer, self.prompts)
        # A relative bias has a number for each pair of tokens in a row, so wide rows are dear even with the kernel.
        hidden, has_bias = value("model.hidden"), self.network.decoder.relative is not None
        self._layout = Layout(
            start=self.text_generator.start if has_encoder else None,
            max_length=self.prompts.max_length,
            most_tokens=value("recipe.micro_batch_tokens"),
            attention_cost=hidden if has_bias else attention_cost(hidden),
        )
        self._token_losses = Compiled(TokenLosses(self.network), as_graph=False)

    def encode(self, examples: Sequence[Conversation], *, labels: bool) -> dict[str, Any]:
        if not labels:
            return _prompt_columns([self.text_generator.prompt(example) for example in examples])
        encoded = [self.prompts.example(example) for example in examples]
        prompts = [self._prompt(example, each) for example, each in zip(examples, encoded, strict=True)]
        columns, lengths = _prompt_columns(prompts), np.array([len(each.tokens) for each in encoded])
        # A decoder's first token follows nothing, so it is not predicted.
        first = 0 if self.prompts.has_encoder else 1
        return columns | {
            "tokens": [each.tokens for each in encoded],
            "learned": [each.learned for each in encoded],
            "learned_tokens": np.array([each.learned[first:].sum() for each in encoded]),
            "length": lengths + columns["length"] if self.prompts.has_encoder else lengths,
            "lost_turns": columns["lost_turns"] | [each.prompt.dropped_turns > 0 for each in encoded],
            "input_cut": columns["input_cut"] | [each.prompt.cut for each in encoded],
            "answer_cut": np.array([each.answer_cut for each in encoded]),
            "unspellable": np.array([bool(self.tokenizer.unspellable(example.answer or "")) for example in examples]),
            "references": [_stored_references(example) for example in examples],
        }

    def _prompt(self, example: Conversation, encoded: Example) -> Prompt:
        """A scored row gets the prompt that `predict` gives it, whose room does not depend on the true answer."""
        prompt = encoded.prompt
        is_whole = not (prompt.dropped_turns or prompt.cut) and len(prompt.ids) <= self.prompts.max_length // 2
        if not example.turns or self.prompts.has_encoder or (is_whole and not self.text_generator.raw):
            return prompt
        return self.text_generator.prompt(example)

    def describe(self, rows: Rows) -> Sequence[str]:
        what_happened = {
            "lost_turns": "lost their oldest turns",
            "input_cut": "had their input cut",
            "answer_cut": "had their answer cut",
        }
        limit = f"{self.prompts.max_length:,} tokens (data.max_length)"
        notes = [
            f"{count:,} of {len(rows):,} rows {what} to fit in {limit}."
            for column, what in what_happened.items()
            if column in rows and (count := int(rows[column].sum()))
        ]
        if "unspellable" in rows and (count := int(rows["unspellable"].sum())):
            notes.append(f"{count:,} of {len(rows):,} answers have characters that the model cannot write.")
        share = unknown_share(rows["prompt"].values, self.tokenizer.unknown, self.tokenizer.ends)
        return notes + describe_unknown(share, "<unk>", OTHER_MODEL)

    def batcher(self, rows: Rows, sample: Sequence[np.ndarray], *, training: bool) -> Batcher:
        if not training:  # generating lays out its own batches
            return lambda chosen, key: [Batch({}, chosen)]
        layout = self._layout.sharing_the_start_of(rows)
        packer = layout.packer([layout.windows(rows, group) for group in sample], layout.largest(rows))
        return lambda chosen, key: list(layout.batches(packer, layout.windows(rows, chosen)))

    def infer(self, rows: Rows, batch: Batch) -> Sequence[Answered]:
        chosen, has_labels = batch.rows.tolist(), "tokens" in rows
        losses = dict.fromkeys(chosen, 0.0)
        if has_labels:
            for owners, each in self._losses(self._layout.windows(rows, batch.rows)):
                for row in np.unique(owners).tolist():
                    losses[row] += float(each[owners == row].sum(dtype=np.float64))
        asking = [row for row in chosen if not has_labels or _references(rows, row)]  # plain text has only a loss
        answers = dict(zip(asking, self.text_generator.answers([rows["prompt"][row] for row in asking]), strict=True))
        return [
            Answered(answers.get(row, _NO_ANSWER), losses[row], bool(rows["lost_turns"][row] or rows["input_cut"][row]))
            for row in chosen
        ]

    def _losses(self, windows: Sequence[Window]) -> list[tuple[np.ndarray, np.ndarray]]:
        """Returns for each micro-batch the row and the loss of each learned token."""
        batches = self._layout.batches(self._layout.packer([windows]), windows)
        return [(batch.places, self._token_losses(batch.arrays)[: len(batch.places)]) for batch in batches]

    def probe(self, rows: Rows) -> Sequence[Sequence[float]]:
        """Gives the losses of a few fixed tokens after the end of each prompt."""
        windows = []
        for row in range(min(len(rows), _PROBED_ROWS)):
            prompt = rows["prompt"][row][-_PROBED_PROMPT:]
            answer = generator("probe", row).integers(self._words, size=_PROBED_ANSWER)
            tokens = np.concatenate([prompt, answer])[-self.prompts.max_length :]
            windows.append(Window(row, prompt, tokens[:-1], tokens[1:], np.ones(len(tokens) - 1, bool)))
        owners, losses = map(np.concatenate, zip(*self._losses(windows), strict=True))
        return [losses[owners == window.row].tolist() for window in windows]

    def score_any(self, rows: Rows, outputs: Sequence[Answered]) -> Callable[[np.ndarray], Mapping[str, float]]:
        losses, tokens = np.array([each.loss for each in outputs]), rows["learned_tokens"]
        texts, references = [each.answer.text for each in outputs], [_references(rows, row) for row in range(len(rows))]
        score, self.signatures = metrics.text_scores(texts, references, self._language, losses=losses, tokens=tokens)
        return score

    def predict(self, example: Conversation, output: Answered) -> dict[str, Any]:
        marks = {"truncated": output.lost_input, "unfinished": output.answer.finish_reason == "length"}
        return {"prediction": output.answer.text} | {name: True for name, is_so in marks.items() if is_so}

    def review(self, rows: Rows, row: int, example: Conversation, output: Answered) -> dict[str, Any] | None:
        if not example.turns:
            return None
        turns, references = example.turns, _references(rows, row)
        shown = turns[0].content if len(turns) == 1 else "\n".join(f"{role}: {content}" for role, content in turns)
        truth = references[0] if len(references) == 1 else references
        return self.predict(example, output) | {"input": shown, "truth": truth}

    def graphs(self, length: int | None) -> Mapping[str, Graph]:
        return generation_graphs(self._setup, self.network, Prompting.of(self), length)


def _prompt_columns(prompts: Sequence[Prompt]) -> dict[str, Any]:
    return {
        "prompt": [prompt.ids for prompt in prompts],
        "length": np.array([len(prompt.ids) for prompt in prompts]),
        "lost_turns": np.array([prompt.dropped_turns > 0 for prompt in prompts]),
        "input_cut": np.array([prompt.cut for prompt in prompts], bool),
    }


def _stored_references(example: Conversation) -> np.ndarray:
    """Answers are scored against the text as it stands, and not as the tokenizer spells it."""
    references = list(dict.fromkeys([example.answer, *example.references])) if example.turns else []
    return np.frombuffer(json.dumps(references, ensure_ascii=False).encode(), np.uint8)


def _references(rows: Rows, row: int) -> list[str]:
    return json.loads(rows["references"][row].tobytes())
