"""A trained model as the server holds it."""

import io
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import accumulate, chain, count, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from zoo_core.api.config import Config
from zoo_core.api.generation import TextGenerator
from zoo_core.api.task import InputField, Task
from zoo_core.base.console import forget_what_was_said, muted
from zoo_core.base.errors import UserError
from zoo_core.data.dataset import Dataset
from zoo_core.data.labels import Labels
from zoo_core.data.rows import Columns, Rows
from zoo_core.inference.remarks import count_of_unknown
from zoo_core.inference.wanted import Wanted
from zoo_core.runtime.lock import engine_lock
from zoo_core.serving.confinement import confine

if TYPE_CHECKING:  # it imports MindSpore, and the server listens before that
    from zoo_core.inference.model import TrainedModel

Answer = dict[str, Any]
_TEXT_SUFFIXES = (".txt", ".csv", ".tsv", ".jsonl")
_TWO_TEXTS = "Hello there. [SEP] Good morning."  # for a model that takes a text, but needs two
_WARM_UP_TOKENS = 4
_MOST_CATEGORIES = 1000  # of one column in a description; Criteo has millions


class ServedModel:
    def __init__(self, name: str, model: "TrainedModel", uploads: Path) -> None:
        """`uploads` is an empty folder, for the files of a plugin that can read them only by their paths."""
        from zoo_core.inference.model import internals_of, writer_of

        self.name, self._model, self._uploads = name, model, uploads
        self._upload_numbers = count()
        run, self._engine = internals_of(model)
        run.check_code()
        self._dataset, self._task = run.config.data, run.task
        if type(self._dataset).parse_inputs is Dataset.parse_inputs:
            object.__setattr__(self._dataset, "parse_inputs", partial(_read_as_files, self._dataset, uploads))
        self.writer = writer_of(model)
        """What writes its answers token by token, if it can."""
        if self.writer:
            self.writer.generator.inputs_are_private = True
        self.kind = _declared_kind(self._dataset)
        self.roles = self._dataset.input_roles
        self._may_read_pairs = self.kind == "pair" or (
            self.kind == "text" and run.stored.record["status"] == "imported"
        )
        self.guarded = self.kind is None or (self.kind != "image" and _may_open_texts(self._task, run.config))
        """Whether nobody has said that it never reads what an input names."""
        if self.guarded:
            readable = [uploads, run.stored.assets, *_code_folders(self._dataset, self._task)]
            confine(self._dataset, ("parse_inputs", "in_chunks"), readable)
            confine(self._task, ("encode", "collate", "predict", "without_parts"), readable)
            if self.writer:
                confine(self.writer.generator, ("begin",), readable)
        hooks = ("describe", "remarks", "check_inputs")
        self._heeds_rows = any(getattr(type(self._task), name) is not getattr(Task, name) for name in hooks)
        labels = Labels.find(run.stored.assets)
        self.sample: Answer | None = None
        """The answer to a made-up input, which shows what answers look like."""
        self._about = {
            "name": name,
            "recipe": run.config.name,
            "step": run.stored.step,
            "demo": run.stored.record["demo"],
            "precision": model.precision,
            "input": self.kind,
            "columns": list(self._dataset.input_columns),
            "fields": [_described(field) for field in self._task.input_fields()],
            "labels": labels.values if labels else None,
            "sure": run.sure,
            "generates": self.writer and _token_limits(self.writer.generator),
        }

    @property
    def description(self) -> dict[str, Any]:
        """What `/models` says of it."""
        from zoo_core.inference.explanations import can_explain

        explains = self.sample is not None and can_explain(self._task, self.sample)
        return self._about | {"embeds": bool(self.dimensions), "reranks": self.scores_pairs, "explains": explains}

    @property
    def dimensions(self) -> int:
        """The length of the one vector that it makes of a text, or 0 if it is no such model."""
        vector = self.sample["prediction"] if self.sample and "probabilities" not in self.sample else None
        is_vector = isinstance(vector, list) and all(type(number) is float for number in vector)
        return len(vector or ()) if is_vector and self.kind in ("text", None) else 0

    @property
    def scores_pairs(self) -> bool:
        """Whether it gives a pair of texts one number, or the cosine of their vectors."""
        if self.roles:
            return bool(self.dimensions)
        is_number = self.sample and "probabilities" not in self.sample and isinstance(self.sample["prediction"], float)
        return bool(is_number and self._may_read_pairs)

    def warm_up(self) -> None:
        """Predicts once, so that no client waits for what the first prediction compiles."""
        for guess in (*self._dataset.made_up_inputs(None)[:1], _TWO_TEXTS):
            with suppress(UserError if self.kind else Exception):
                self.sample = self._first_tokens(guess) if self.writer else self.predict([[guess]])[0][0]
                return

    def _first_tokens(self, prompt: Any) -> Answer:
        """A whole answer could take minutes, and would warm up nothing more."""
        with muted():
            return {"prediction": "".join(self._model.stream(prompt, max_tokens=_WARM_UP_TOKENS))}

    @contextmanager
    def resumed(self) -> Iterator[None]:
        """Resumes a prediction that gave way. The kernels' precision is global, and those in between have reset it."""
        with muted(), engine_lock(), self._engine.active():
            yield

    def predict(self, requests: Sequence[Sequence[Any]]) -> list[list[Answer]]:
        """Answers the inputs of several requests together."""
        return [
            answers for answers, _ in self.answers_and_rows(requests, [0] * len(requests), [Wanted()] * len(requests))
        ]

    def answers_and_rows(
        self, requests: Sequence[Sequence[Any]], earlier: Sequence[int], wanted: Sequence[Wanted]
    ) -> list[tuple[list[Answer], list[Columns]]]:
        """Also gives each request's rows, as chunks for `notices`. `earlier` counts the answers that each has had."""
        from zoo_core.inference.model import unchecked_answers

        with muted(), self._as_paths(requests) as given:
            try:
                # A plugin may make several examples of one input, or none.
                counts = [len(inputs) if self.kind else sum(map(len, self._chunks(inputs))) for inputs in given]
                of_each = [wish for wish, times in zip(wanted, counts, strict=True) for _ in range(times)]
                answers, rows = unchecked_answers(self._model, list(chain.from_iterable(given)), of_each)
            finally:
                forget_what_was_said()  # or notices about users' rows would pile up
        if len(answers) != sum(counts):
            raise RuntimeError(f"the model gave {len(answers)} answers for {sum(counts)} inputs")
        found = []
        for (start, stop), before in zip(pairwise([0, *accumulate(counts)]), earlier, strict=True):
            renumbered = [self._renumbered(n + 1, answers[n], before + n - start + 1) for n in range(start, stop)]
            found.append((renumbered, [rows.at(np.arange(start, stop))] if renumbered and self._heeds_rows else []))
        return found

    def notices(self, chunks: Sequence[Columns]) -> list[str]:
        """Checks the rows of a whole request, and returns what `zoo predict` would say of them."""
        if not len(rows := Rows.of(chunks)):
            return []
        with muted():
            self._task.check_inputs(rows, "this request")
            return [*self._task.describe(rows), *count_of_unknown(self._task, rows)]

    def count_tokens(self, inputs: Sequence[Any]) -> int:
        with muted():
            encoded = (self._task.encode(chunk, labels=False) for chunk in self._chunks(inputs))
            return sum(int(sum(columns.get("length", ()))) for columns in encoded)

    def _chunks(self, inputs: Sequence[Any]) -> Iterator[Any]:
        return self._dataset.in_chunks(self._dataset.parse_inputs(inputs))

    def _renumbered(self, in_batch: int, answer: Answer, in_request: int) -> Answer:
        """An answer that names its input must count within its own request."""
        name = answer.get("input")
        if isinstance(name, str) and (name == f"input {in_batch}" or name.startswith(str(self._uploads))):
            return answer | {"input": f"input {in_request}"}
        return answer

    @contextmanager
    def _as_paths(self, requests: Sequence[Sequence[Any]]) -> Iterator[Sequence[Sequence[Any]]]:
        """A plugin that names no kind gets an uploaded file as it does from `zoo predict`: by its path."""
        files: list[Path] = []

        def saved(content: bytes) -> str:
            files.append(self._uploads / f"upload-{next(self._upload_numbers)}{_suffix(content)}")
            files[-1].write_bytes(content)
            return str(files[-1])

        try:
            if self.kind:
                yield requests
            else:
                yield [[saved(given) if isinstance(given, bytes) else given for given in inputs] for inputs in requests]
        finally:
            for file in files:
                file.unlink(missing_ok=True)


def _described(field: InputField) -> dict[str, Any]:
    about: dict[str, Any] = {"name": field.name, "kind": field.kind}
    if field.kind == "category":
        known = {"categories": list(field.categories[:_MOST_CATEGORIES]), "known": len(field.categories)}
        about |= known | {"separator": field.separator}
    return about


def _token_limits(generator: TextGenerator) -> dict[str, Any]:
    return {name: getattr(generator, name) for name in ("max_length", "max_tokens", "has_encoder")}


def _declared_kind(dataset: Dataset) -> str | None:
    """A base class's `input_kind` cannot speak for the `parse_inputs` of a subclass."""
    owner = next(base for base in type(dataset).__mro__ if {"input_kind", "parse_inputs"} & vars(base).keys())
    return dataset.input_kind if "input_kind" in vars(owner) else None


def _may_open_texts(task: Task, config: Config) -> bool:
    """A reader that takes a string for text speaks also for the recipes that are registered with it, and no others."""
    if "input_kind" in vars(type(config.data)) and config.packages["data"] == config.packages["recipe"]:
        return False
    return vars(type(task)).get("may_open_inputs", True)


def _read_as_files(dataset: Dataset, uploads: Path, inputs: Sequence[Any]) -> Iterator[Any]:
    """For a plugin that predicts only from files, each input is the content of one: a line, or several."""
    known = (
        suffix for suffix in _TEXT_SUFFIXES if any(re.fullmatch(pattern, suffix) for pattern in dataset.file_suffixes())
    )
    file = uploads / f"input{next(known, '.txt')}"
    for number, given in enumerate(inputs, 1):
        if not isinstance(given, str) or given.startswith(str(uploads)):
            raise UserError(f"input {number} is not a text. This model takes lines like those of its data files.")
        file.write_text(given.removesuffix("\n") + "\n", "utf-8")
        try:
            yield from dataset.read([file], labels=False)
        except (UserError, ValueError, LookupError) as error:
            raise UserError(f"input {number}: {str(error).replace(str(file), 'the text')}") from error


def _code_folders(*parts: object) -> list[Path]:
    """Libraries and plugins keep dictionaries and the like beside their code."""
    packages = (sys.modules[type(part).__module__.partition(".")[0]] for part in parts)
    folders = [folder for package in packages for folder in getattr(package, "__path__", ())]
    return [*map(Path, folders), *(Path(prefix, "lib") for prefix in {sys.prefix, sys.base_prefix})]


def _suffix(content: bytes) -> str:
    with suppress(Exception), Image.open(io.BytesIO(content)) as image:
        return f".{image.format}".lower()
    return ""
