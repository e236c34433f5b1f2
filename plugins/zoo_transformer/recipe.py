"""`transformer-nmt`, and the Transformer's train-step cell."""

import math
from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Annotated, Any, ClassVar

import numpy as np
from annotated_types import Ge, Le, Lt

from zoo_core import Dataset, Model, Phase, Recipe, Setup, Splits, UserError, Weights, WrapCell, say
from zoo_datasets import ParallelText, Pieces, refuse_unknown, say_what_follows, unknown_share
from zoo_models import Decoding, Transformer
from zoo_transformer import vocabulary
from zoo_transformer.samples import write_captions
from zoo_transformer.task import Translation, TranslationLoss

_WARMUP = 8000
_PAIRS_FOR_PIECES = 1_000_000
_PAIRS_FOR_UNKNOWN = 500
_FOLLOWED = ("data.source", "data.target", "data.max_length")


def _sized(layers: int, hidden: int, heads: int, ffn: int) -> dict[str, Any]:
    """Give the options of a size, with the published peak rate for its width."""
    sizes = {"model.layers": layers, "model.hidden": hidden, "model.heads": heads, "model.ffn": ffn}
    return sizes | {"train.lr": 2 / math.sqrt(hidden * _WARMUP)}


_SHORT = {
    "model.dropout": 0.1,
    "optimizer.beta2": 0.98,
    "schedule.decay_start": 0,
    "train.eval_every": 0,
    "wrap_cells.clip-per-tensor": False,
    "wrap_cells.dynamic-loss-scale": False,
    "wrap_cells.clip-global-norm": True,
}
_SAMPLE = _SHORT | {"model.vocab_size": 200, "schedule.warmup": 0.1, "train.lr": 0.01, "train.batch_size": 32}


class TransformerStep(WrapCell):
    """The Transformer's step: each gradient clipped to a norm of 5, under a dynamic loss scale."""

    includes: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "clip-per-tensor": {"limit": 5.0},
        "dynamic-loss-scale": {"start": 1024.0, "window": 2000},
    }


class TransformerNmt(Recipe, Decoding):
    """Train a Transformer to translate, on line-aligned files or a table of pairs."""

    model_kind: ClassVar[type[Model]] = Transformer
    data_kind: ClassVar[type[Dataset]] = ParallelText
    loss: ClassVar[str] = "cross-entropy of each target token, with label smoothing"
    real_data: ClassVar[str] = "YOUR_FOLDER_WITH_train.en_AND_train.de"
    # These are ModelZoo's.
    defaults: ClassVar[Mapping[str, Any]] = _sized(6, 1024, 16, 4096) | {
        "model.name": "transformer",
        "data.name": "parallel-text",
        "optimizer.name": "adam",
        "schedule.name": "inverse-sqrt",
        "schedule.warmup_steps": _WARMUP,
        "schedule.decay_start": 16_000,
        "wrap_cells.transformer-step": True,
        "train.batch_size": 96,
        "train.eval_batch_size": 128,
        "train.epochs": 52,
        "train.save_every": 2500,
        "train.keep": 5,
    }
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "demo": _sized(2, 64, 2, 128) | _SAMPLE | {"train.steps": 300},
        "tiny": _sized(1, 16, 2, 32) | _SAMPLE | {"train.steps": 40, "recipe.max_tokens": 12},
        "cpu": _sized(3, 256, 4, 1024)
        | _SHORT
        | {
            "model.vocab_size": 8000,
            "schedule.warmup_steps": 200,
            "train.batch_size": 128,
            "train.lr": 2e-3,
            "train.budget": 4_500_000,
            "train.save_every": 100,
        },
        "base": _sized(6, 512, 8, 2048),
        "large": _sized(6, 1024, 16, 4096),
    }

    label_smoothing: Annotated[float, Ge(0), Lt(1)] = 0.1
    """Share of each target that is spread over the other tokens, in training."""
    vocab: str = ""
    """A sentencepiece .model, or ModelZoo's list of subwords. Unset, one is learned from the training pairs."""
    max_unknown: Annotated[float, Ge(0), Le(1)] = 0.25
    """The largest share of unknown tokens in the training text. More is an error."""
    buckets: tuple[Annotated[int, Ge(2)], ...] = ()
    """Widths, such as 16,32,48,64,128: a pair goes into the narrowest rows that hold it. Unset, all have one shape."""

    def write_sample(self, folder: Path) -> None:
        write_captions(folder)

    def settle_data(self, setup: Setup, files: Sequence[Path]) -> None:
        """The direction and the length are those of the run that this one starts from."""
        earlier = setup.start.options if setup.start else None
        if not earlier or not all(key in earlier for key in _FOLLOWED):
            super().settle_data(setup, files)
            return
        followed = {"data.max_length": earlier["data.max_length"]}
        recognised = _in_same_direction(setup, earlier, files)
        setup.prefer(followed | recognised, f"the run {setup.config.train.init_from}")
        if not recognised:
            super().settle_data(setup, files)
        say_what_follows(setup, setup.config.train.init_from, earlier, _FOLLOWED)

    def prepare(self, setup: Setup, data: Splits | None) -> None:
        if setup.start is not None:
            self._follow(setup, setup.start)
        elif self.vocab:
            vocabulary.store(Path(self.vocab).expanduser(), setup.assets)
        else:
            assert data is not None
            self._learn_vocabulary(setup, data)
        pieces = vocabulary.load(setup.assets)
        say(f"The vocabulary has {pieces.size:,} pieces.")
        if data is None or setup.importing:
            return
        pairs = [pair for pair in islice(data.train, _PAIRS_FOR_UNKNOWN) if isinstance(pair.source, str)]
        limit, is_learned = setup.config.value("data.max_length"), not (setup.start or self.vocab)
        for side in ("source", "target"):
            ids = [token for pair in pairs for token in pieces.encode(getattr(pair, side), limit, pair.where)]
            share = unknown_share(np.array(ids), pieces.unknown)
            refuse_unknown(setup, share, "<unk>", vocabulary.REMEDY, is_learned=is_learned)

    def _learn_vocabulary(self, setup: Setup, data: Splits) -> None:
        most, first = setup.config.value("model.vocab_size"), next(iter(data.train), None)
        if first is not None and not isinstance(first.source, str):
            say("These records come with no vocabulary, so tokens are written as numbers. recipe.vocab names one.")
            vocabulary.store_numerals(most, setup.assets)
            return

        def learn(folder: Path) -> None:
            every = max(math.ceil(sum(map(len, data.train.chunks("Counting"))) / _PAIRS_FOR_PIECES), 1)
            pairs = islice(data.train, 0, None, every)
            Pieces.learn((text for pair in pairs for text in (pair.source, pair.target)), most, folder)

        vocabulary.store(setup.cached(data.train, learn, "pieces", most) / vocabulary.PIECES, setup.assets)

    def _follow(self, setup: Setup, start: Weights) -> None:
        sizes = "model.layers", "model.hidden", "model.heads", "model.ffn"
        file = setup.follow_run(sizes, vocabulary.PIECES, vocabulary.WORDS)
        if self.vocab:
            raise UserError(f"{start.name} brings its own vocabulary. Leave recipe.vocab out.")
        vocabulary.store(file, setup.assets)

    def task(self, setup: Setup) -> Translation:
        return Translation(setup, self, self.buckets)

    def phases(self, setup: Setup, task: Translation) -> Sequence[Phase]:
        return [Phase(TranslationLoss(task.network, self.label_smoothing))]


def _in_same_direction(setup: Setup, earlier: Mapping[str, Any], files: Sequence[Path]) -> dict[str, Any]:
    """Give the data options for an earlier run's languages, or none if the user or the data has other ones."""
    direction = {key: earlier[key] for key in ("data.source", "data.target")}
    if any(map(setup.given, direction)):
        return {}
    try:
        recognised = setup.config.changed(direction).data.recognise(files) if files else {}
    except UserError:  # any other fault is raised again when the data is recognised without them
        return {}
    return direction | {f"data.{name}": value for name, value in recognised.items()}
