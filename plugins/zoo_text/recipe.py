"""What every recipe on a text encoder shares: settling the model, its sizes and the tokenizer."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Annotated, Any, ClassVar

import numpy as np
from annotated_types import Ge, Le

from zoo_core import Model, Recipe, Setup, Splits, UserError, WeightFormat, Weights, say
from zoo_datasets import LabelledText, refuse_unknown, say_what_follows, unknown_share
from zoo_models import TextEncoder
from zoo_text.encoders.adapter import adapter_for
from zoo_text.exporting import HuggingFaceFolder, ModelZooCheckpoint
from zoo_text.lengths import FEWEST_UPDATES, lengthen_for_few_rows
from zoo_text.pretrained import Pretrained, load_encoder_and_heads
from zoo_text.samples import SAMPLES
from zoo_text.task import model_of, remedy_for_unknown
from zoo_text.tokenizer.files import VOCAB
from zoo_text.tokenizer.tokenizer import Tokenizer
from zoo_text.tokenizer.wordpiece import WordPiece

_MOST_TOKENS = 1_000_000
_ROWS_FOR_UNKNOWN, _TOKENS_FOR_UNKNOWN = 500, 128
_FOLLOWED = ("data.text", "data.second", "data.label", "data.max_length")
_SMALL = {"train.init_from": "scratch", "model.vocab_size": 8000, "model.max_positions": 128}
_TINY = _SMALL | {
    "model.layers": 1,
    "model.hidden": 32,
    "model.heads": 2,
    "model.ffn": 64,
    "train.steps": 40,
    "train.batch_size": 16,
    "train.lr": 5e-3,
    "train.eval_every": 0,
}
_DEMO = _SMALL | {
    "model.layers": 2,
    "model.hidden": 64,
    "model.heads": 2,
    "model.ffn": 256,
    "train.epochs": 4,
    "train.batch_size": 32,
    "train.lr": 2e-3,
}


def may_be_run(source: str) -> bool:
    """A name on the hub is never a run, and the hub need not be asked before the data has been checked."""
    return bool(source) and source != "scratch" and ("://" in source or Path(source).exists())


def _is_text_run(weights: Weights | None) -> bool:
    return weights is not None and "model.max_positions" in (weights.options or {})


def follow_data(
    setup: Setup, files: Sequence[Path], run: Weights | None, recognise: Callable[[], None], *, same_task: bool
) -> None:
    """Propose the columns and the length of an earlier run, and then let `recognise` settle what they leave open."""
    if run is None or run.options is None:
        recognise()
        return
    followed, preset = {}, setup.config.recipe.presets.get(setup.config.preset, {})
    if "data.max_length" in run.options and "data.max_length" not in preset:
        followed["data.max_length"] = run.options["data.max_length"]
    if isinstance(data := setup.config.data, LabelledText):
        followed |= data.fitting(run.options, files, same_task=same_task)
    setup.prefer(followed, f"the run {run.name}")
    recognise()
    say_what_follows(setup, run.name, run.options, _FOLLOWED)


def refuse_unreadable(setup: Setup, data: Splits, remedy: str, *, is_learned: bool) -> None:
    """Refuse training text that the stored tokenizer largely cannot read."""
    tokenizer, first = Tokenizer.load(setup.assets), list(islice(data.train, _ROWS_FOR_UNKNOWN))
    texts = [(text, example.where) for example in first for text in getattr(example, "texts", ()) if text]
    split = tokenizer.split([text for text, _ in texts], _TOKENS_FOR_UNKNOWN, [where for _, where in texts])
    share = unknown_share(np.array([token for found in split for token in found.ids]), tokenizer.unknown)
    refuse_unknown(setup, share, "[UNK]", remedy, is_learned=is_learned)


class TextRecipe(Recipe):
    """The base of a recipe on any text encoder. It settles the model, its sizes and the tokenizer.

    A subclass's `prepare` calls `prepare_encoder`.
    """

    model_kind: ClassVar[type[Model]] = TextEncoder
    defaults: ClassVar[Mapping[str, Any]] = {
        "model.name": "bert",
        "optimizer.name": "adamw",
        "optimizer.weight_decay": 0.01,
        "schedule.name": "polynomial",
        "schedule.warmup": 0.1,
        "wrap_cells.clip-global-norm": True,
    }
    """BERT's optimizer, schedule and clipping, for a subclass to add to."""
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {"demo": _DEMO, "tiny": _TINY}
    """Small models from scratch."""
    weight_formats: ClassVar[Mapping[str, WeightFormat]] = {
        "ckpt": ModelZooCheckpoint(),
        "huggingface": HuggingFaceFolder(),
    }
    sample: ClassVar[str] = "reviews"
    """The demo's data: labelled `reviews` or Chinese `headlines`, unlabelled `documents`, `pairs` or `facts`."""

    vocab: str = ""
    """A vocab.txt or tokenizer.json, where the weights bring none. From scratch and without one, one is learned."""
    lowercase: bool | None = None
    """Lower-case the text and strip its accents. Unset, it follows the weights or the vocabulary."""
    max_unknown: Annotated[float, Ge(0), Le(1)] = 0.25
    """The largest share of unknown tokens in the training text. More is an error."""

    def write_sample(self, folder: Path) -> None:
        SAMPLES[self.sample](folder)

    def settle_data(self, setup: Setup, files: Sequence[Path]) -> None:
        """The columns and the length are those of the teacher's run, or else of the run that this one starts from."""
        teacher = setup.teacher if may_be_run(setup.config.train.teacher) and not setup.importing else None
        start = setup.start if may_be_run(setup.config.train.init_from) else None
        run = next(filter(_is_text_run, (teacher, start)), None)
        recognise = partial(super().settle_data, setup, files)
        follow_data(setup, files, run, recognise, same_task=run is teacher or setup.importing)

    def start_weights(self, setup: Setup) -> Pretrained | None:
        """The weights that `--init-from` names, or None for a run from scratch."""
        return Pretrained(setup, setup.start) if setup.start else None

    def start(self, setup: Setup, task: Any) -> None:
        """Load the start weights. A head that they lack stays random, unless they are being imported."""
        if start := self.start_weights(setup):
            load_encoder_and_heads(task.network, start.tensors, start.name, new=None if setup.importing else ())

    def lengthen_for_few_rows(self, setup: Setup, data: Splits, updates: int = FEWEST_UPDATES) -> None:
        """A small data set gets smaller batches and more epochs, unless the user or the preset has chosen a length."""
        lengthen_for_few_rows(setup, data, updates)

    def prepare_encoder(self, setup: Setup, start: Pretrained | None, data: Splits | None) -> None:
        """Settle the model and its sizes, and store the tokenizer. From scratch, `data` gives the vocabulary."""
        if start is not None:
            self.check_tokenizers(start)
            self.follow_sizes(setup, start)
            tokenizer = self.tokenizer_of(setup, start)
            if setup.importing and not start.is_run:
                setup.prefer({"data.max_length": start.max_length(model_of(setup).max_positions)}, start.source)
        else:
            assert data is not None
            setup.prefer_recipe_sizes()
            tokenizer = self._given_tokenizer() if self.vocab else self._new_tokenizer(setup, data)
            setup.prefer({"model.vocab_size": max(tokenizer.size, 8)}, "the vocabulary")
        self.store_tokenizer(setup, tokenizer)
        self.check_unknown(setup, data, is_learned=start is None and not self.vocab)

    def check_unknown(self, setup: Setup, data: Splits | None, *, is_learned: bool = False) -> None:
        """Refuse training text that the stored tokenizer largely cannot read."""
        if data is not None and not setup.importing:
            refuse_unreadable(setup, data, remedy_for_unknown(Tokenizer.load(setup.assets)), is_learned=is_learned)

    def use_model(self, setup: Setup, name: str, source: str) -> None:
        """Switch to the model that `source` needs, unless the run's derives from it. The recipe's defaults hold."""
        current, wanted = type(setup.config.model), Model.named(name)
        if current is wanted or (issubclass(current, wanted) and adapter_for(current) == adapter_for(wanted)):
            return
        setup.settle({"model.name": name}, source)
        setup.prefer_recipe_sizes()

    def follow_sizes(self, setup: Setup, start: Pretrained) -> None:
        """Settle the model and its sizes to those of the start weights."""
        heads = setup.config.value("model.heads") if setup.given("model.heads") else None
        sizes, source = start.sizes(heads, "model.heads"), start.name
        self.use_model(setup, sizes.pop("model.name"), source)
        setup.settle(sizes, source)
        setup.prefer(start.defaults(), start.source)

    def tokenizer_of(self, setup: Setup, weights: Pretrained) -> Tokenizer:
        """The tokenizer of some weights, with `recipe.vocab` and `recipe.lowercase` applied."""
        tokenizer = weights.tokenizer
        if self.vocab:
            given = self._given_tokenizer()
            if tokenizer is None or not tokenizer.has_words:
                tokenizer = given
            elif tokenizer.tokens != given.tokens:
                raise UserError(f"{self.vocab} is not the vocabulary of {weights.name}. Leave recipe.vocab out.")
        if tokenizer is None:
            raise UserError(
                f"{weights.name} comes with no vocabulary. Put its vocab.txt beside it, or add --set recipe.vocab=FILE."
            )
        if self.lowercase is not None:
            return tokenizer.with_case(lowercase=self.lowercase)
        # bert-base-chinese is published as cased, yet has no capitals, so that each would be an unknown word.
        if setup.importing or weights.is_run or tokenizer.lowercase or tokenizer.has_capitals or weights.head:
            return tokenizer
        say(f"{weights.name} has no capitals, so the text is lower-cased. --set recipe.lowercase=false keeps them.")
        return tokenizer.with_case(lowercase=True)

    def check_tokenizers(self, *models: Pretrained | None) -> None:
        """Call `check_tokenizer` for each model. Do this before its weights are needed and downloaded."""
        for model in models:
            if model and model.tokenizer:
                self.check_tokenizer(model.tokenizer, model.name)

    def check_tokenizer(self, tokenizer: Tokenizer, source: str) -> None:
        """Override this to refuse a tokenizer that the recipe cannot use."""

    def store_tokenizer(self, setup: Setup, tokenizer: Tokenizer) -> None:
        """Write a tokenizer into the run's assets, and cut `data.max_length` to what the model can read."""
        sizes = model_of(setup)
        if tokenizer.size > sizes.vocab_size:
            raise UserError(
                f"The vocabulary has {tokenizer.size:,} tokens, but the word table has {sizes.vocab_size:,} rows. "
                "Name the one that belongs to these weights with --set recipe.vocab=FILE."
            )
        if sizes.longest and setup.config.value("data.max_length") > sizes.longest:
            setup.settle({"data.max_length": sizes.max_positions}, f"a model of {sizes.max_positions} positions")
        tokenizer.save(setup.assets)

    def _new_tokenizer(self, setup: Setup, data: Splits) -> Tokenizer:
        size = model_of(setup).vocab_size
        if any(example.tokens for example in islice(data.train, 1)):
            if (beside := data.train.files[0].with_name(VOCAB)).is_file():
                say(f"Starting from scratch, with the vocabulary {beside}.")
                return Tokenizer.read(beside)
            say(
                "Starting from scratch with no vocabulary, so the model cannot read text. "
                "--set recipe.vocab=FILE names one."
            )
            ids = (int(example.largest_id) for split in (data.train, *data.scored) for example in split)
            return WordPiece.nameless(max(size, min(max(ids) + 1, _MOST_TOKENS)))
        texts = (text for example in data.train for text in (*example.texts, *getattr(example, "choices", ())))
        tokenizer = WordPiece.learn(texts, size, lowercase=self.lowercase is not False)
        say(f"Starting from scratch, with a vocabulary of {tokenizer.size:,} tokens learned from the data.")
        return tokenizer

    def _given_tokenizer(self) -> Tokenizer:
        tokenizer = Tokenizer.read(Path(self.vocab).expanduser())
        self.check_tokenizer(tokenizer, self.vocab)
        return tokenizer if self.lowercase is None else tokenizer.with_case(lowercase=self.lowercase)
