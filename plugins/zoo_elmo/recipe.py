"""`elmo-lm`, and ELMo's train-step cell."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any, ClassVar

from annotated_types import Ge, Gt, Le
from mindspore import Parameter, Tensor

from zoo_core import (
    Dataset,
    Model,
    Phase,
    Recipe,
    Setup,
    Splits,
    StepHooks,
    WrapCell,
    load_weights,
    say,
)
from zoo_datasets import Sentences, refuse_unknown, unknown_share
from zoo_elmo import adapter, vocabulary
from zoo_elmo.loss import LanguageModelLoss
from zoo_elmo.samples import write_sentences
from zoo_elmo.task import LanguageModel
from zoo_models import Elmo

_SHORT = {
    "model.highways": 1,
    "optimizer.name": "adamw",
    "schedule.name": "polynomial",
    "schedule.warmup": 0.05,
    "wrap_cells.dynamic-loss-scale": False,
    "train.eval_every": 0,
}
_SAMPLE = _SHORT | {"model.embedding": 8, "train.batch_size": 16, "train.lr": 0.02}


class ElmoStep(WrapCell):
    """ELMo's step: the gradient of 20 times the loss, clipped to a global norm of 10, under a dynamic loss scale."""

    includes: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "clip-global-norm": {"limit": 10.0},
        "dynamic-loss-scale": {"start": 2.0**12},
    }

    factor: Annotated[float, Gt(0)] = 20.0
    """Multiplies the gradients before they are clipped. bilm-tf uses the number of unrolled steps."""

    def build(self, weights: Mapping[str, Parameter]) -> StepHooks:
        return _Times(self.factor)


class _Times(StepHooks):
    def __init__(self, factor: float) -> None:
        super().__init__()
        self.factor = factor

    def scale_loss(self, loss: Tensor) -> Tensor:
        return loss * self.factor


class ElmoLm(Recipe):
    """Train ELMo as a language model on tokenised text, and use its layers as word vectors."""

    model_kind: ClassVar[type[Model]] = Elmo
    data_kind: ClassVar[type[Dataset]] = Sentences
    loss: ClassVar[str] = "cross-entropy of the next and of the previous word, by sampled softmax"
    real_data: ClassVar[str] = "YOUR_TEXT.txt"
    # These are bilm-tf's.
    defaults: ClassVar[Mapping[str, Any]] = {
        "model.name": "elmo",
        "data.name": "sentences",
        "optimizer.name": "adagrad",
        "optimizer.accumulator": 1.0,
        "wrap_cells.elmo-step": True,
        "train.batch_size": 128,
        "train.eval_batch_size": 512,
        "train.epochs": 10,
        "train.lr": 0.2,
    }
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "demo": _SAMPLE
        | {
            "model.filters": ((2, 16), (3, 32)),
            "model.cell": 64,
            "model.projection": 32,
            "recipe.unroll": 10,
            "train.steps": 200,
        },
        "tiny": _SAMPLE
        | {
            "model.filters": ((2, 8), (3, 16)),
            "model.cell": 16,
            "model.projection": 8,
            "recipe.unroll": 3,
            "recipe.negatives": 24,
            "train.steps": 60,
        },
        "cpu": _SHORT
        | {
            "model.filters": ((1, 16), (2, 32), (3, 48), (4, 64), (5, 96)),
            "model.cell": 256,
            "model.projection": 128,
            "model.vocab_size": 50_000,
            "model.dropout": 0.35,
            "optimizer.weight_decay": 0.2,
            "recipe.negatives": 1024,
            "train.batch_size": 32,
            "train.lr": 6e-3,
            "train.epochs": 15,
            "train.budget": 8_000_000,
        },
    }

    unroll: Annotated[int, Ge(1)] = 20
    """Words that each lane reads in one update. An example is one such segment."""
    negatives: Annotated[int, Ge(0)] = 8192
    """Words that the sampled softmax draws for each update. At 0, or with no more words than that, it takes all."""
    vocab: str = ""
    """A file with a word on each line, the most frequent first, after <S>, </S> and <UNK>. Unset, one is learned."""
    min_count: Annotated[int, Ge(1)] = 2
    """A learned vocabulary holds the words that the training text has this often."""
    max_unknown: Annotated[float, Ge(0), Le(1)] = 0.5
    """The largest share of unknown tokens in the training text. More is an error."""
    sizes: str = ""
    """bilm-tf's options.json, to take the sizes and the batch from. Weights in hdf5 bring their own."""

    def write_sample(self, folder: Path) -> None:
        write_sentences(folder)

    def prepare(self, setup: Setup, data: Splits | None) -> None:
        start = setup.start
        if start is not None and start.options:
            setup.follow_run(
                f"model.{field.name}"
                for field in fields(Elmo)
                if field.name not in (*Elmo.training_options, "vocab_size")
            )
        elif self.sizes:
            sizes = Path(self.sizes).expanduser()
            setup.settle(adapter.sizes_in(sizes), str(sizes))
            setup.prefer(adapter.training_in(sizes), str(sizes))
        elif start is not None:
            setup.follow_foreign(start)
        if start is not None and "softmax.bias" in start.tensors and not self.vocab:
            setup.settle({"model.vocab_size": len(start.tensors["softmax.bias"])}, start.name)
            if file := start.file(vocabulary.FILE):
                shutil.copyfile(file, setup.assets / vocabulary.FILE)
        elif setup.importing:
            setup.settle({"model.vocab_size": 0}, "a model with no softmax")
        else:
            assert data is not None
            self._find_words(setup, data)
        if data and not setup.importing and (stored := setup.assets / vocabulary.FILE).is_file():
            known = vocabulary.Vocabulary(stored)
            # A corpus that marks its own rare words means them to be unknown.
            words = [word for each in next(data.train.chunks(), []) for word in each.words if word.upper() != "<UNK>"]
            share = unknown_share(known.targets(words)[0, :-1], known.unknown)
            refuse_unknown(setup, share, vocabulary.UNKNOWN, vocabulary.REMEDY, is_learned=not (start or self.vocab))

    def _find_words(self, setup: Setup, data: Splits) -> None:
        most, first = setup.config.value("model.vocab_size"), next(iter(data.train), None)
        if self.vocab:
            words = vocabulary.Vocabulary(Path(self.vocab).expanduser()).words
        elif first is not None and first.targets is not None:
            say(f"These records come with no vocabulary, so the softmax has model.vocab_size words, {most:,}.")
            return
        else:

            def learn(folder: Path) -> None:
                sentences = (each.words for chunk in data.train.chunks("Counting") for each in chunk)
                vocabulary.store(vocabulary.learn(sentences, self.min_count, most), folder)

            words = vocabulary.Vocabulary(setup.cached(data.train, learn, "words", most) / vocabulary.FILE).words
        vocabulary.store(words, setup.assets)
        say(f"The vocabulary has {len(words):,} words.")

    def task(self, setup: Setup) -> LanguageModel:
        return LanguageModel(setup, self.unroll, self.negatives)

    def phases(self, setup: Setup, task: LanguageModel) -> Sequence[Phase]:
        return [Phase(LanguageModelLoss(task.network, setup.config.train.global_batch, sampled=bool(task.negatives)))]

    def start(self, setup: Setup, task: LanguageModel) -> None:
        if setup.start is not None:
            start = setup.start
            tensors = start.tensors if start.options else setup.adapter(start).to_ours(start, setup.config.model)
            keeps_softmax = "softmax.bias" in tensors and not self.vocab
            load_weights(task.network, tensors, setup.start.name, new=() if keeps_softmax else ("softmax.",))
