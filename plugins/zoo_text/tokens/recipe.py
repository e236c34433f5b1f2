"""A recipe that needs only a network on token ids."""

import inspect
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Annotated, Any, ClassVar

import numpy as np
from annotated_types import Ge, Le
from mindspore import nn

from zoo_core import (
    Compiled,
    Dataset,
    Model,
    Phase,
    Recipe,
    Setup,
    Splits,
    UserError,
    Weights,
    evenly_spaced,
    load_weights,
    say,
)
from zoo_datasets import LabelledText
from zoo_models import OneNumber, head_paths, keeps_head, run_labels
from zoo_text.fine_tuning import head_among, prepare_head
from zoo_text.heads.classification import Classification
from zoo_text.heads.head import data_of
from zoo_text.heads.losses import LabelLoss
from zoo_text.lengths import count_tokens, lengthen_for_few_rows
from zoo_text.pretrained import THRESHOLDS
from zoo_text.recipe import follow_data, may_be_run, refuse_unreadable
from zoo_text.samples import SAMPLES
from zoo_text.tokenizer.files import PIPELINE
from zoo_text.tokenizer.tokenizer import Tokenizer
from zoo_text.tokenizer.wordpiece import WordPiece
from zoo_text.tokens.heads import (
    REMEDY_FOR_UNKNOWN,
    OnPaddedRows,
    TokenClassification,
    TokenMultiLabel,
    TokenRegression,
)
from zoo_text.tokens.padding import candidate_lengths, chosen_lengths, lengths_up_to
from zoo_text.tokens.vectors import VectorFile
from zoo_text.tokens.vocabulary import fitting_vectors, learn_words, load_vectors, table_widths

_HEADS = (TokenClassification, TokenRegression, TokenMultiLabel)
_SAMPLED_ROWS, _TRIED_ROWS, _TRIED_OUTPUTS = 8000, 2, 3
_PREFIX = "network."


class TokenRecipe(Recipe):
    """Learns classes, several labels or a number from texts, with a network on token ids. Override `network`.

    In place of `network`, `model.name` may name any model whose `build` takes `vocab_size` and `outputs`.
    """

    data_kind: ClassVar[type[Dataset]] = LabelledText
    loss: ClassVar[str] = "cross-entropy for classes and labels, the squared error for numbers"
    real_data: ClassVar[str] = "YOUR_TEXTS.csv"
    defaults: ClassVar[Mapping[str, Any]] = {
        "model.name": "own",
        "data.name": "labelled-text",
        "optimizer.weight_decay": 0.01,
        "schedule.name": "polynomial",
        "schedule.warmup": 0.05,
        "wrap_cells.clip-global-norm": True,
        "train.epochs": 4,
        "train.lr": 2e-3,
    }
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "demo": {"train.epochs": 4, "train.lr": 5e-3},
        "tiny": {"train.steps": 60, "train.batch_size": 16, "train.lr": 5e-3, "train.eval_every": 0},
        "cpu": {},
    }
    sample: ClassVar[str] = "reviews"
    """The demo's data: English `reviews` or Chinese `headlines`."""

    vocab_size: Annotated[int, Ge(8)] = 20_000
    """The most tokens in a vocabulary that is learned."""
    vocab: str = ""
    """A vocab.txt or tokenizer.json of BERT's kind, in place of a learned vocabulary."""
    lowercase: bool = True
    """Lower-case the text and strip its accents, where the vocabulary is learned."""
    vectors: str = ""
    """A file of GloVe, word2vec or fastText vectors, perhaps compressed, that the embedding table starts from."""
    max_unknown: Annotated[float, Ge(0), Le(1)] = 0.25
    """The largest share of unknown tokens in the training text. More is an error."""
    padded_lengths: tuple[Annotated[int, Ge(2)], ...] = ()
    """A text is padded to the first of these that holds it. Unset, they are chosen for the data and the network."""
    calibrate: bool = False
    """Fit a temperature for the probabilities, on a tenth of the training rows that is held back."""

    def network(self, vocab_size: int, outputs: int) -> nn.Cell:
        """A cell from `ids`, (rows, length), and `lengths`, (rows,), to (rows, outputs): logits, or one number.

        Both inputs are int32. The first `lengths` ids of a row are its text, at least 2, and the rest are 0.
        """
        raise UserError("This recipe builds no network of its own. Name one with --set model.name=NAME.")

    def write_sample(self, folder: Path) -> None:
        SAMPLES[self.sample](folder)

    def settle_data(self, setup: Setup, files: Sequence[Path]) -> None:
        start = setup.start if may_be_run(setup.config.train.init_from) else None
        run = start if start and _is_token_run(start) else None
        follow_data(setup, files, run, partial(super().settle_data, setup, files), same_task=setup.importing)

    def prepare(self, setup: Setup, data: Splits | None) -> None:
        head = head_among(_HEADS, setup)
        if self.calibrate and "calibrate" not in head.takes_options:
            raise UserError(f"recipe.calibrate means nothing for {head.kind}. Leave that option out.")
        if (start := setup.start) is not None:
            self._follow_run(setup, start)
        else:
            assert data is not None
            self._new_tokenizer(setup, data).save(setup.assets)
        if start and setup.importing:
            _import_head(setup, start)
        else:
            assert data is not None
            is_learned = not (start or self.vocab or self.vectors)
            refuse_unreadable(setup, data, REMEDY_FOR_UNKNOWN, is_learned=is_learned)
            prepare_head(head, setup, data, run_labels(start) if start else None)
            lengthen_for_few_rows(setup, data)
        _settle_padding(setup, data)

    def _new_tokenizer(self, setup: Setup, data: Splits) -> Tokenizer:
        vectors = self._vector_file(setup) if self.vectors else None
        if self.vocab:
            return Tokenizer.read(Path(self.vocab).expanduser())
        texts = (text for example in data.train for text in example.texts)
        if vectors:
            return learn_words(texts, vectors, self.vocab_size, lowercase=self.lowercase)
        tokenizer = WordPiece.learn(texts, self.vocab_size, lowercase=self.lowercase)
        say(f"Learned a vocabulary of {tokenizer.size:,} tokens from the training rows.")
        return tokenizer

    def _vector_file(self, setup: Setup) -> VectorFile:
        return fitting_vectors(Path(self.vectors).expanduser(), _table_widths(setup))

    def _follow_run(self, setup: Setup, start: Weights) -> None:
        """The weights belong to that run's vocabulary and sizes."""
        if not _is_token_run(start):
            raise UserError(
                f"{start.name} is not a run of a network on token ids. Give a run of {setup.config.name}, or start "
                "from word vectors with --set recipe.vectors=FILE."
            )
        if unused := [name for name in ("vectors", "vocab", "vocab_size") if setup.given(f"recipe.{name}")]:
            raise UserError(f"{start.name} brings its vocabulary and its vectors. Leave recipe.{unused[0]} out.")
        model, theirs = setup.config.model, start.options or {}
        sizes = [f"model.{name}" for name in vars(model) if name not in model.training_options]
        tokenizer = Tokenizer.load(setup.follow_run([*sizes, "recipe.lowercase"], PIPELINE).parent)
        tokenizer.save(setup.assets)
        ours = {field.name for field in fields(TokenRecipe)}
        followed = [name for name in vars(self) if name not in ours]
        followed += ["padded_lengths", "calibrate"] if setup.importing else []
        stored = {key: theirs[key] for name in followed if (key := f"recipe.{name}") in theirs}
        setup.prefer(stored, f"the run {start.name}")

    def task(self, setup: Setup) -> OnPaddedRows:
        return head_among(_HEADS, setup)(setup, partial(_build, setup))

    def phases(self, setup: Setup, task: OnPaddedRows) -> Sequence[Phase]:
        return [Phase(LabelLoss(task.network, task.criterion()))]

    def start(self, setup: Setup, task: OnPaddedRows) -> None:
        if (start := setup.start) is not None:
            _load_run(setup, task, start)
        elif self.vectors:
            file, weights = self._vector_file(setup), dict(task.network.network.parameters_and_names())
            tables = [weights[path] for path, width in _table_widths(setup).items() if width == file.width]
            load_vectors(file, task.tokenizer, tables)


def _is_token_run(weights: Weights) -> bool:
    return "recipe.padded_lengths" in (weights.options or {})


def _build(setup: Setup, vocab_size: int, outputs: int) -> nn.Cell:
    model, recipe = setup.config.model, setup.config.recipe
    assert isinstance(recipe, TokenRecipe)
    if type(model).build is Model.build:
        return recipe.network(vocab_size, outputs)
    if not {"vocab_size", "outputs"} <= inspect.signature(model.build).parameters.keys():
        raise UserError(
            f"{setup.config.name} cannot use the model '{setup.config.names['model']}': "
            "it needs one whose `build` takes `vocab_size` and `outputs`."
        )
    return model.build(vocab_size=vocab_size, outputs=outputs)


def _table_widths(setup: Setup) -> dict[str, int]:
    return table_widths(lambda vocab_size: _build(setup, vocab_size, _TRIED_OUTPUTS))


def _import_head(setup: Setup, start: Weights) -> None:
    setup.settle({"data.task": (start.options or {})["data.task"]}, start.name)
    if scale := start.file(OneNumber.FILE):
        shutil.copyfile(scale, setup.assets / OneNumber.FILE)
    if labels := run_labels(start):
        labels.save(setup.assets)
        if data_of(setup).known.kind == Classification.kind:
            data_of(setup).settle_positive(setup, labels, start)


def _load_run(setup: Setup, task: OnPaddedRows, start: Weights) -> None:
    if setup.importing:
        load_weights(task.network, start.tensors, start.name)
        return
    network = task.network.network
    tensors = {path.removeprefix(_PREFIX): values for path, values in start.tensors.items() if path.startswith(_PREFIX)}
    head = head_paths(network, task.outputs, partial(_build, setup, task.tokenizer.size))
    same_kind = (THRESHOLDS in start.tensors) == isinstance(task, TokenMultiLabel)
    kept = same_kind and keeps_head(network, head, task.labels, tensors, run_labels(start))
    load_weights(network, tensors, start.name, new=() if kept else head)


def _settle_padding(setup: Setup, data: Splits | None) -> None:
    longest, tokenizer = setup.config.value("data.max_length"), Tokenizer.load(setup.assets)
    network = _build(setup, tokenizer.size, _TRIED_OUTPUTS).set_train(False)
    if given := setup.config.value("recipe.padded_lengths"):
        lengths = lengths_up_to(given, longest)
        if unusable := set(lengths) - set(_usable(network, lengths)):
            raise UserError(f"The network fails on {min(unusable)} tokens. Take that out of recipe.padded_lengths.")
        return
    assert data is not None
    sample = np.minimum(count_tokens(evenly_spaced(data.train, _SAMPLED_ROWS), tokenizer, longest), longest)
    # Batch norm would learn other statistics for each length, and keep only their average.
    has_statistics = any(hasattr(cell, "moving_mean") for _, cell in network.cells_and_names())
    lengths = chosen_lengths(_usable(network, candidate_lengths(longest)), sample, only_one=has_statistics)
    setup.prefer({"recipe.padded_lengths": lengths}, "the lengths of the training texts")


def _usable(network: nn.Cell, lengths: Sequence[int]) -> Sequence[int]:
    """Leave out the lengths that the network cannot take, as when a convolution is wider.

    A network that fails on all of them has a fault of its own, which training goes on to report with its line.
    """
    shapes, run = {}, Compiled(network, as_graph=False)
    for length in lengths:
        with suppress(ValueError, RuntimeError, IndexError, TypeError):
            outputs = run(np.ones((_TRIED_ROWS, length), np.int32), np.full(_TRIED_ROWS, length, np.int32))
            shapes[length] = list(outputs.shape) if isinstance(outputs, np.ndarray) else None
    usable = [length for length, shape in shapes.items() if shape == [_TRIED_ROWS, _TRIED_OUTPUTS]]
    if shapes and not usable:
        found = f"the shape {shape}" if (shape := shapes[max(shapes)]) is not None else "no single tensor"
        raise UserError(
            f"For {_TRIED_ROWS} rows and {_TRIED_OUTPUTS} outputs, the network gives {found}. Make it return "
            "(rows, outputs), by pooling over the tokens and ending with nn.Dense(width, outputs)."
        )
    if usable and usable[-1] < lengths[-1]:
        raise UserError(
            f"The network takes {usable[-1]} tokens, but fails on {lengths[-1]}. "
            f"Add --set data.max_length={usable[-1]}, or put that into the recipe's defaults."
        )
    return usable or lengths
