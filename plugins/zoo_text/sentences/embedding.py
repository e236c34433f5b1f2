"""`sentence-embedding`, and the pooling that it shares with `few-shot`."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal

from annotated_types import Gt

from zoo_core import Dataset, Phase, Setup, Splits, UserError, WeightFormat, say
from zoo_datasets import SentencePairs
from zoo_text.exporting import SentenceTransformersFolder
from zoo_text.heads.embedding import TextVectors
from zoo_text.heads.losses import LabelLoss
from zoo_text.lengths import lengthen_for_long_texts
from zoo_text.pretrained import Pretrained
from zoo_text.recipe import TextRecipe

_MINILM = "sentence-transformers/all-MiniLM-L6-v2"


class SentenceRecipe(TextRecipe):
    defaults: ClassVar[Mapping[str, Any]] = {**TextRecipe.defaults, "train.init_from": _MINILM}
    known_weights: ClassVar = {_MINILM: {"model.layers": 6, "model.hidden": 384, "model.heads": 12, "model.ffn": 1536}}

    pooling: Literal["", "cls", "mean"] = ""
    """A text's vector is the last layer at [CLS], or its mean. Unset, it follows the weights, or else is the mean."""
    normalize: bool = False
    """Scale each vector to length 1. Unset, it follows the weights."""

    def follow_pooling(self, setup: Setup, start: Pretrained | None) -> None:
        setup.prefer({"recipe.pooling": "mean"}, f"the recipe {setup.config.name}")
        if start is None:
            return
        start.sentence_model.check_whole()
        try:
            stated = start.pooling()
        except UserError:
            if self.pooling:
                return
            raise
        if stated:
            length = {} if start.is_run or setup.config.preset else {"data.max_length": start.max_length(512)}
            setup.prefer(stated | length, start.source)
        elif not self.pooling:
            say(f"{start.name} does not say how a text becomes a vector, so the mean of its last layer is taken.")


class SentenceEmbedding(SentenceRecipe):
    """Learn a vector for each text from pairs, triplets or scored pairs, or import a sentence-transformers model."""

    data_kind: ClassVar[type[Dataset]] = SentencePairs
    loss: ClassVar[str] = "cross-entropy against in-batch negatives; for scored pairs, the squared error of the cosine"
    real_data: ClassVar[str] = "YOUR_PAIRS.csv"
    sample: ClassVar[str] = "pairs"
    defaults: ClassVar[Mapping[str, Any]] = {
        **SentenceRecipe.defaults,
        "data.name": "sentence-pairs",
        "train.batch_size": 32,
        "train.epochs": 1,
        "train.lr": 2e-5,
    }
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        **SentenceRecipe.presets,
        "cpu": {"train.budget": 2_000_000, "train.eval_every": 0},
    }
    weight_formats: ClassVar[Mapping[str, WeightFormat]] = {
        **SentenceRecipe.weight_formats,
        "huggingface": SentenceTransformersFolder(),
    }

    scale: Annotated[float, Gt(0)] = 20.0
    """With in-batch negatives, the loss multiplies cosines by this."""

    def prepare(self, setup: Setup, data: Splits | None) -> None:
        start = self.start_weights(setup)
        self.follow_pooling(setup, start)
        if start:
            start.sentence_model.keep_usage(setup.assets)
        self.prepare_encoder(setup, start, data)
        if data and not setup.importing:
            self.lengthen_for_few_rows(setup, data, updates=100)
            lengthen_for_long_texts(setup, data, joined=False)
            if setup.config.train.batch_size < 2 and not setup.config.value("data.label"):
                raise UserError("This loss compares the rows of a micro-batch. Give a --batch-size of at least 2.")

    def task(self, setup: Setup) -> TextVectors:
        return TextVectors(setup)

    def phases(self, setup: Setup, task: TextVectors) -> Sequence[Phase]:
        return [Phase(LabelLoss(task.network, task.criterion()))]
