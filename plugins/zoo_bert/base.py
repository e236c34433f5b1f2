"""What every recipe of the BERT families shares: settling the encoder's sizes and the vocabulary."""

from collections.abc import Mapping
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar

from zoo_bert.exporting import HuggingFaceFolder, ModelZooCheckpoint
from zoo_bert.pretrained import Pretrained
from zoo_bert.wordpiece import VOCAB, WordPiece, has_capitals
from zoo_core import Model, Recipe, Setup, Splits, UserError, WeightFormat, say
from zoo_models.bert import Bert

DEFAULTS = {
    "model.name": "bert",
    "optimizer.name": "adamw",
    "optimizer.weight_decay": 0.01,
    "schedule.name": "polynomial",
    "schedule.warmup": 0.1,
    "wrap_cells.bert-step": True,
}
_MOST_TOKENS = 1_000_000
_SMALL = {"train.init_from": "scratch", "model.vocab_size": 8000, "model.max_positions": 128}
TINY = _SMALL | {
    "model.layers": 1, "model.hidden": 32, "model.heads": 2, "model.ffn": 64,
    "train.steps": 40, "train.batch_size": 16, "train.lr": 5e-3, "train.eval_every": 0,
}  # fmt: skip
DEMO = _SMALL | {
    "model.layers": 2, "model.hidden": 64, "model.heads": 2, "model.ffn": 256,
    "train.epochs": 4, "train.batch_size": 32, "train.lr": 2e-3,
}  # fmt: skip


def sizes_of(setup: Setup) -> Bert:
    assert isinstance(setup.config.model, Bert)
    return setup.config.model


def max_length_of(setup: Setup) -> int:
    return setup.config.value("data.max_length")


def model_options(values: Mapping[str, Any]) -> dict[str, Any]:
    return {f"model.{name}": value for name, value in values.items()}


class BertRecipe(Recipe):
    model_kind: ClassVar[type[Model]] = Bert
    weight_formats: ClassVar[Mapping[str, WeightFormat]] = {
        "ckpt": ModelZooCheckpoint(),
        "huggingface": HuggingFaceFolder(),
    }

    vocab: str = ""
    """A vocab.txt, where the weights bring none. From scratch and without one, a vocabulary is learned."""
    lowercase: bool | None = None
    """Lower-case the text and strip its accents. Unset, it follows the weights or the vocabulary."""

    def prepare_encoder(self, setup: Setup, start: Pretrained | None, data: Splits | None) -> None:
        """Settle the sizes, and store the tokenizer."""
        if start is not None:
            self.follow_sizes(setup, start)
            tokenizer = self.tokenizer_of(start)
        else:
            assert data is not None
            tokenizer = self._given_tokenizer() if self.vocab else self._new_tokenizer(setup, data)
            setup.prefer({"model.vocab_size": max(len(tokenizer.tokens), 8)})
        self.store_tokenizer(setup, tokenizer)

    def follow_sizes(self, setup: Setup, start: Pretrained) -> None:
        heads = setup.config.value("model.heads") if setup.given("model.heads") else None
        sizes = start.sizes(heads, "model.heads")
        setup.settle(model_options(sizes), f"{start.name} (--init-from scratch allows any size)")
        setup.prefer(model_options(start.habits()))

    def tokenizer_of(self, weights: Pretrained) -> WordPiece:
        tokenizer = self._given_tokenizer() if self.vocab else weights.tokenizer
        if tokenizer is None:
            raise UserError(
                f"{weights.name} comes with no vocabulary. Put its vocab.txt beside it, or add --set recipe.vocab=FILE."
            )
        if weights.tokenizer and weights.tokenizer.has_words and weights.tokenizer.tokens != tokenizer.tokens:
            raise UserError(f"{self.vocab} is not the vocabulary of {weights.name}. Leave recipe.vocab out.")
        # bert-base-chinese is published as cased, yet has no capitals, so that each would be an unknown word.
        untrained = not weights.is_run and weights.head is None
        lowercase = tokenizer.lowercase or (untrained and not has_capitals(tokenizer.tokens))
        return tokenizer.with_case(lowercase=lowercase if self.lowercase is None else self.lowercase)

    def store_tokenizer(self, setup: Setup, tokenizer: WordPiece) -> None:
        sizes = sizes_of(setup)
        if len(tokenizer.tokens) > sizes.vocab_size:
            raise UserError(
                f"The vocabulary has {len(tokenizer.tokens):,} tokens, but the word table has "
                f"{sizes.vocab_size:,} rows. "
                "Name the one that belongs to these weights with --set recipe.vocab=FILE."
            )
        if max_length_of(setup) > sizes.max_positions and not sizes.relative_reach:
            setup.settle({"data.max_length": sizes.max_positions}, f"a model of {sizes.max_positions} positions")
        tokenizer.save(setup.assets)

    def _new_tokenizer(self, setup: Setup, data: Splits) -> WordPiece:
        size = sizes_of(setup).vocab_size
        if any(example.tokens for example in islice(data.train, 1)):
            if (beside := data.train.files[0].with_name(VOCAB)).is_file():
                say(f"Starting from scratch, with the vocabulary {beside}.")
                return WordPiece.read(beside)
            say(
                "Starting from scratch with no vocabulary, so the model cannot read text. "
                "--set recipe.vocab=FILE names one."
            )
            ids = (int(example.largest_id) for split in (data.train, *data.scored) for example in split)
            return WordPiece.nameless(max(size, min(max(ids) + 1, _MOST_TOKENS)))
        texts = (text for example in data.train for text in example.texts)
        tokenizer = WordPiece.learn(texts, size, lowercase=self.lowercase is not False)
        say(f"Starting from scratch, with a vocabulary of {len(tokenizer.tokens):,} tokens learned from the data.")
        return tokenizer

    def _given_tokenizer(self) -> WordPiece:
        tokenizer = WordPiece.read(Path(self.vocab).expanduser())
        return tokenizer if self.lowercase is None else tokenizer.with_case(lowercase=self.lowercase)
