"""`bert-pretrain`."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar

from annotated_types import Ge, Gt, Le

from zoo_bert.pretraining.task import Pretraining, PretrainingLoss
from zoo_bert.recipes import modelzoo_step, with_bert_step
from zoo_core import Dataset, Phase, Setup, Splits, UserError
from zoo_datasets import PlainText
from zoo_text import TextRecipe, Tokenizer

_DEFAULTS = with_bert_step(TextRecipe.defaults)
_DEMO, _TINY = {**TextRecipe.presets["demo"]}, {**TextRecipe.presets["tiny"]}
_LAMB = modelzoo_step(2.0**16) | {
    "optimizer.name": "lamb",
    "optimizer.weight_decay": 0.01,
    "optimizer.eps": 1e-8,
    "schedule.power": 2.0,
    "schedule.warmup_steps": 10_000,
}
# A short run needs the plain step of fine-tuning, not ten thousand updates of warm-up.
_SHORT = _DEFAULTS | {
    "schedule.power": 1.0,
    "schedule.decay_from_zero": False,
    "wrap_cells.clip-global-norm": True,
    "wrap_cells.clip-per-tensor": False,
    "wrap_cells.dynamic-loss-scale": False,
}
_LARGE = {"model.layers": 24, "model.hidden": 1024, "model.heads": 16, "model.ffn": 4096}
_CPU = {
    "model.layers": 4,
    "model.hidden": 256,
    "model.heads": 4,
    "model.ffn": 1024,
    "model.vocab_size": 8000,
    "train.batch_size": 32,
    "train.lr": 7e-4,
    "train.epochs": 40,
    "train.budget": 8_000_000,
    "train.eval_every": 500,
}


class BertPretrain(TextRecipe):
    """Pretrain BERT, or any other encoder, on plain text or on Google's records, from scratch or from other weights."""

    data_kind: ClassVar[type[Dataset]] = PlainText
    loss: ClassVar[str] = "cross-entropy of the masked words, plus for BERT that of the next sentence"
    real_data: ClassVar[str] = "YOUR_TEXT.txt"
    sample: ClassVar[str] = "documents"
    defaults: ClassVar[Mapping[str, Any]] = (
        {key: value for key, value in _DEFAULTS.items() if key != "schedule.warmup"}
        | _LAMB
        | {"data.name": "plain-text", "train.batch_size": 128, "train.epochs": 1, "train.lr": 3e-4}
    )
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "demo": _SHORT | _DEMO | {"train.epochs": 20, "train.lr": 4e-3, "train.eval_every": 100},
        "tiny": _SHORT | _TINY,
        "cpu": _SHORT | _CPU,
        "base-chinese": {"model.vocab_size": 21128},
        "base-english": {"model.vocab_size": 30522},
        "large": _LARGE | {"model.vocab_size": 30522, "data.max_length": 512, "train.batch_size": 24},
        "nezha": _LARGE | {"model.vocab_size": 21128, "model.relative_reach": 16, "train.batch_size": 96},
    }

    mask_share: Annotated[float, Gt(0), Le(1)] = 0.15
    """Share of the tokens of plain text that are predicted."""
    max_masks: Annotated[int, Ge(1)] = 20
    """The most tokens that are predicted in one example."""
    whole_words: bool = False
    """Mask all the pieces of a word together."""

    def prepare(self, setup: Setup, data: Splits | None) -> None:
        start = self.start_weights(setup)
        if start and setup.importing and start.config.get("tie_word_embeddings") is False:
            raise UserError(
                f"{start.name} predicts words with a matrix of its own (tie_word_embeddings is false), and zoo uses "
                "the word table. Give a model that ties them."
            )
        self.prepare_encoder(setup, start, data)

    def check_tokenizer(self, tokenizer: Tokenizer, source: str) -> None:
        if tokenizer.mask is None:
            raise UserError(
                f"Pretraining needs a mask token, and the tokenizer of {source} has none. Give another model."
            )

    def task(self, setup: Setup) -> Pretraining:
        return Pretraining(setup, share=self.mask_share, most=self.max_masks, whole_words=self.whole_words)

    def phases(self, setup: Setup, task: Pretraining) -> Sequence[Phase]:
        return [Phase(PretrainingLoss(task.network))]
