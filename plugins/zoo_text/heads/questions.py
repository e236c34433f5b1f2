"""Extractive questions: the answer is a span of the context, or there is none."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import PurePath
from typing import Any, ClassVar, NamedTuple

import numpy as np
from mindspore import nn

from zoo_core import Outcomes, Rows, Setup, Splits, UserError, export_steps, metrics, say
from zoo_datasets import TextExample
from zoo_models import Criterion
from zoo_text import steps
from zoo_text.batches import Packed, windows
from zoo_text.heads import answer_scores
from zoo_text.heads.head import Head, Output
from zoo_text.heads.losses import AmongCandidates, candidates
from zoo_text.pretrained import Pretrained, load_encoder_and_heads
from zoo_text.tokenizer.tokenizer import Tokenised

_LONGEST_CHINESE_ANSWER = 64  # each character is a token
_SQUAD_2 = re.compile(r"squad[-_ ]?v?2", re.IGNORECASE)
_TRIAL_CONTEXT = "The old mill stands by the river. It was built in 1820 and ground wheat."
_ANSWERABLE = ("When was the mill built?", "What did the mill grind?")
_UNANSWERABLE = ("When was the church built?", "Who won the race?", "How high is the bridge?", "Where is the school?")


class Found(NamedTuple):
    """A span of characters. It is empty if there is no answer."""

    start: int
    end: int
    score: float
    loss: float


class Questions(Head):
    """Each window holds the question and a part of the context. A window without the answer points at its first token.

    The column `offsets` has the characters of each token, and (0, 0) outside the context.
    """

    may_open_inputs = False
    kind: ClassVar[str] = "questions"
    architecture = "ForQuestionAnswering"
    about_outputs = "The question is the first text. Each token gets a logit for the answer's start and for its end."
    metric_names = ("f1", "exact_match", "loss")
    per_token: ClassVar[bool] = True
    takes_options: ClassVar[tuple[str, ...]] = ("windows", "overlap", "calibrate", "max_answer", "no_answer")
    followed_options: ClassVar[tuple[str, ...]] = ("windows", "overlap", "max_answer", "no_answer")
    defaults: ClassVar[Mapping[str, Any]] = {"recipe.windows": 0, "data.max_length": 384}
    several = True

    @classmethod
    def prepare(cls, setup: Setup, data: Splits) -> None:
        if any(not example.label for example in data.whole_train):
            setup.prefer({"recipe.no_answer": True}, "the unanswerable training questions")
        if any(answer_scores.is_chinese(example.second) for example in next(data.train.chunks(), [])[:1]):
            setup.prefer({"recipe.max_answer": _LONGEST_CHINESE_ANSWER}, "the Chinese contexts")

    @classmethod
    def adopt(cls, setup: Setup, weights: Pretrained, data: Splits | None) -> None:
        """transformers does not record whether a model may leave a question unanswered, so an import finds it out."""
        super().adopt(setup, weights, data)
        is_known = setup.given("recipe.no_answer") or weights.stated("no_answer") is not None
        if not setup.importing or is_known or setup.config.value("recipe.no_answer"):
            return
        if (abstains := _abstains_by_card(weights)) is None:
            abstains = _abstains_on_trial(cls(setup), weights)
        if abstains:
            say(f"{weights.name} has learned to leave a question unanswered, so recipe.no_answer is set.")
            setup.prefer({"recipe.no_answer": True}, weights.source)

    def build_network(self, setup: Setup) -> nn.Cell:
        self.longest_answer, self.may_abstain = self.options["recipe.max_answer"], self.options["recipe.no_answer"]
        return self.classifier(2)

    def encode(self, examples: Sequence[TextExample], *, labels: bool) -> dict[str, Any]:
        if lacking := [example.where for example in examples if example.second is None]:
            raise UserError(f"{lacking[0]}: a question needs a context. Write: question [SEP] context")
        questions = self.token_ids(examples, [[example.text] for example in examples], self.max_length)
        places = {example.second or "": example.where for example in reversed(examples)}  # questions share contexts
        limit = self.max_length * self.windows or None
        split = self.tokenizer.split([*places], limit, [*places.values()], words=True)
        contexts = dict(zip(places, split, strict=True))
        sequences, cut, offsets, targets = [], [], [], []
        room = self.max_length - self.tokenizer.markers(pair=True)
        for example, (question,) in zip(examples, questions, strict=True):
            context, asked = contexts[example.second or ""], question[: room // 2]
            assert context.offsets is not None and context.words is not None
            spans = windows(len(context.ids), room - len(asked), self.overlap, self.windows, context.words[:, 0])
            before = len(asked) + self.tokenizer.markers(pair=True) - 1
            sequences.append([self.tokenizer.join(asked, context.ids[a:b], self.max_length) for a, b in spans])
            cut.append(len(asked) < len(question) or spans[-1, 1] < len(context.ids))
            front, back = np.zeros((before, 2), np.int32), np.zeros((1, 2), np.int32)
            offsets.append(np.vstack([part for a, b in spans for part in (front, context.offsets[a:b], back)]).ravel())
            if labels:
                targets.append(_targets(example, context, spans, before))
        columns = self.columns(examples, sequences, cut) | {"offsets": offsets}
        if not labels:
            return columns
        texts = [[example.second, *(answer.text for answer in example.label)] for example in examples]
        return columns | {
            "target": targets,
            "texts": [np.frombuffer(json.dumps(group, ensure_ascii=False).encode(), np.uint8) for group in texts],
            "unanswerable": np.array([not example.label for example in examples]),
            "chinese": np.array([answer_scores.is_chinese(example.second or "") for example in examples]),
        }

    def input_steps(self, length: int) -> list[steps.Step]:
        rule = (
            "The question is cut to half of `room_for_pair`, rounded down. It makes a pair with each window over the "
            f"context that fills the rest, and each pair is a sequence. {steps.WINDOWS} {steps.AT_WORDS} "
            f"{steps.WORDS['tokenizer']}"
        )
        room = length - self.tokenizer.markers(pair=True)
        step = export_steps.step("context_windows", rule, room_for_pair=room, overlap=self.overlap, most=self.windows)
        return steps.from_texts(self.tokenizer, length, step)

    def describe(self, rows: Rows) -> Sequence[str]:
        notes = list(super().describe(rows))
        if "target" in rows and _is_chinese(rows):
            notes.append("The contexts are Chinese, so answers are scored as in CMRC2018.")
        if "target" in rows and not self.may_abstain and (count := int(rows["unanswerable"].sum())):
            notes.append(f"{count:,} have no answer, but this model always gives one, unless recipe.no_answer is set.")
        return notes

    def criterion(self) -> Criterion:
        return AmongCandidates()

    def targets(self, packed: Packed, rows: Rows, chosen: np.ndarray) -> dict[str, np.ndarray]:
        """The starts of all slots, and then their ends. The network's outputs alternate between the two."""
        spans = np.array(
            [rows["target"][row].reshape(-1, 2)[part] for row, part in zip(chosen, packed.parts, strict=True)]
        )
        firsts = np.concatenate([packed.by_slot(2 * packed.starts + side) for side in (0, 1)])
        return candidates(firsts, np.tile(packed.by_slot(packed.lengths), 2), self.max_length, step=2) | {
            "targets": np.concatenate([packed.by_slot(side) for side in spans.T]),
            "counted": np.tile(packed.by_slot(np.ones(len(chosen), np.float32)), 2),
        }

    def decode(self, rows: Rows, row: int, outputs: Sequence[np.ndarray]) -> Found:
        """The span with the highest logits in any window. Its score is its probability within that window."""
        offsets, ends = rows["offsets"][row].reshape(-1, 2), rows["ends"][row]
        best, nothing, loss = (-np.inf, 0, 0, 0.0), (np.inf, 0, 0, 0.0), 0.0
        for part, logits in enumerate(outputs):
            characters, logs = offsets[ends[part] : ends[part + 1]], metrics.log_softmax(logits.T)
            usable = np.where((characters[:, 1] > characters[:, 0])[:, None], logits, -np.inf)
            later = np.concatenate([usable[:, 1], np.full(self.longest_answer - 1, -np.inf)])
            totals = usable[:, :1] + np.lib.stride_tricks.sliding_window_view(later, self.longest_answer)
            first, more = divmod(int(totals.argmax()), self.longest_answer)
            if totals[first, more] > best[0]:
                score = float(np.exp(logs[0, first] + logs[1, first + more]))
                best = totals[first, more], int(characters[first, 0]), int(characters[first + more, 1]), score
            nothing = min(nothing, (logits[0].sum(), 0, 0, float(np.exp(logs[:, 0].sum()))))
            if "target" in rows:
                loss -= logs[(0, 1), rows["target"][row][2 * part : 2 * part + 2]].mean() / len(outputs)
        abstains = best[0] == -np.inf or (self.may_abstain and nothing[0] > best[0])
        return Found(*(nothing if abstains else best)[1:], float(loss))

    def outcomes(self, rows: Rows, chosen: np.ndarray, outputs: Sequence[Output]) -> Outcomes:
        """A further metric of texts gets each question's first answer as the truth."""
        found = [_texts(rows, row, output.value) for row, output in zip(chosen, outputs, strict=True)]
        return Outcomes.of_objects(
            "texts", [predicted for predicted, _ in found], [[*answers, ""][0] for _, answers in found]
        )

    def score_any(self, rows: Rows, outputs: Sequence[Output]) -> Callable[[np.ndarray], Mapping[str, float]]:
        scoring = answer_scores.cmrc if _is_chinese(rows) else answer_scores.squad
        exact, f1 = np.array([scoring(*_texts(rows, row, output.value)) for row, output in enumerate(outputs)], float).T
        parts = {"f1": f1, "exact_match": exact, "loss": np.array([output.value.loss for output in outputs])}
        return lambda chosen: {name: float(each[chosen].mean()) for name, each in parts.items()}

    def answer(self, example: TextExample, value: Found) -> dict[str, Any]:
        text = (example.second or "")[value.start : value.end].rstrip()
        start = value.start + len(text) - len(text.lstrip()) if text else 0  # some tokens begin with a space
        return {"prediction": text.lstrip(), "start": start, "end": start + len(text.lstrip()), "score": value.score}

    def answer_steps(self) -> list[steps.Step]:
        rule = (
            "Among the context's tokens that have characters, in any window, the answer is the span of at most "
            "`longest` tokens with the highest sum of its first token's start logit and its last token's end logit, "
            "stripped of white space. Its score is the product of those two after a softmax over the window's real "
            "tokens. The empty answer is scored likewise at the first token of the window where that sum is lowest, "
            "and is given if there is no span, or with `may_abstain` if its sum is higher. Offsets count code points."
        )
        return [export_steps.step("span", rule, longest=self.longest_answer, may_abstain=self.may_abstain)]

    def review(self, rows: Rows, row: int, example: TextExample, output: Output) -> dict[str, Any]:
        predicted, answers = _texts(rows, row, output.value)
        exact, f1 = (answer_scores.cmrc if _is_chinese(rows) else answer_scores.squad)(predicted, answers)
        return self.answer(example, output.value) | {
            "input": f"{example.text} [SEP] {example.second}",
            "truth": " | ".join(dict.fromkeys(answers)),
            "right": bool(exact),
            "credit": f1,
        }

    def exported_config(self) -> dict[str, Any]:
        return {"zoo": {"no_answer": self.may_abstain, "max_answer": self.longest_answer}}


def _abstains_by_card(weights: Pretrained) -> bool | None:
    """Tell whether a model learned from questions that have no answer, or None if its card and its name do not say."""
    from huggingface_hub import metadata_load

    datasets: Any = []
    if card := weights.weights.spare_file("README.md"):
        with suppress(Exception):  # a card is free text, and its parser has errors of its own
            datasets = (metadata_load(card) or {}).get("datasets") or []
    datasets = [str(name) for name in (datasets if isinstance(datasets, list) else [datasets])]
    names = PurePath(weights.name).name, weights.config.get("_name_or_path") or ""
    if any(map(_SQUAD_2.search, [*datasets, *names])):
        return True
    return False if datasets and all(PurePath(name).name == "squad" for name in datasets) else None


def _abstains_on_trial(head: Questions, weights: Pretrained) -> bool:
    """Load the weights into a spare head, and try it on a few questions."""
    load_encoder_and_heads(head.network.set_train(False), weights.tensors, weights.name, new=None)
    head.may_abstain = True
    examples = [TextExample("a trial question", question, _TRIAL_CONTEXT) for question in _ANSWERABLE + _UNANSWERABLE]
    rows = Rows.of([head.encode(examples, labels=False)])
    batches = head.batches_of(rows, np.arange(len(rows)))
    empty = [output.value.end == 0 for batch in batches for output in head.infer(rows, batch)]
    if sum(empty[len(_ANSWERABLE) :]) < len(_UNANSWERABLE) / 2:
        return False
    if any(empty[: len(_ANSWERABLE)]):
        raise UserError(
            f"It is not known whether {weights.name} learned from questions that have no answer, as in SQuAD 2.0. "
            "Say so with --set recipe.no_answer=true, or with false if it should always give an answer."
        )
    return True


def _targets(example: TextExample, context: Tokenised, spans: np.ndarray, before: int) -> np.ndarray:
    """Give for each window the first and the last token of the first answer whose place is known."""
    assert context.offsets is not None
    targets = np.zeros((len(spans), 2), np.int32)
    for text, start in [answer for answer in example.label if answer.start is not None][:1]:
        end, start = start + len(text.rstrip()), start + len(text) - len(text.lstrip())
        inside = np.flatnonzero((context.offsets[:, 0] < end) & (context.offsets[:, 1] > start))
        if len(inside):
            holds = (spans[:, 0] <= inside[0]) & (inside[-1] < spans[:, 1])
            targets[holds] = inside[[0, -1]] - spans[holds, :1] + before
    return targets.ravel()


def _texts(rows: Rows, row: int, found: Found) -> tuple[str, list[str]]:
    """The predicted answer and the true ones."""
    context, *answers = json.loads(rows["texts"][row].tobytes())
    return context[found.start : found.end].strip(), answers


def _is_chinese(rows: Rows) -> bool:
    return bool(rows["chinese"].mean() > 0.5)
