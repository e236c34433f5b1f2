"""`sentence-embedding`, and the pooling that it shares with `few-shot`."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal

from annotated_types import Ge, Gt

from zoo_core import Dataset, Phase, Setup, Splits, UserError, WeightFormat, say, warn
from zoo_datasets import SentencePairs
from zoo_text.exporting import SentenceTransformersFolder
from zoo_text.heads.embedding import TextVectors
from zoo_text.heads.losses import LabelLoss
from zoo_text.lengths import lengthen_for_long_texts
from zoo_text.pretrained import Pretrained
from zoo_text.recipe import TextRecipe
from zoo_text.search.retrieval import mine_negatives

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MINILM_SIZES = {"model.layers": 6, "model.hidden": 384, "model.heads": 12, "model.ffn": 1536}
_PROMPTS = ("recipe.query_prompt", "recipe.document_prompt")
_OF_VECTORS = ("recipe.pooling", *_PROMPTS, "data.max_length", "train.device")


class SentenceRecipe(TextRecipe):
    defaults: ClassVar[Mapping[str, Any]] = {**TextRecipe.defaults, "train.init_from": MINILM}
    known_weights: ClassVar = {MINILM: MINILM_SIZES}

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
    query_prompt: str = ""
    """What goes before each query, and before both texts of a scored pair. Unset, it follows the weights."""
    document_prompt: str = ""
    """What goes before each document. Unset, it follows the weights."""
    hard_negatives: Annotated[int, Ge(0)] = 0
    """How many training documents that the start model finds for a query, and that do not match it, join its row."""

    def prepare(self, setup: Setup, data: Splits | None) -> None:
        start = self.start_weights(setup)
        self.follow_pooling(setup, start)
        if start:
            start.sentence_model.keep_usage(setup.assets)
            _follow_prompts(setup, start)
        self.prepare_encoder(setup, start, data)
        if data and not setup.importing:
            self.lengthen_for_few_rows(setup, data, updates=100)
            lengthen_for_long_texts(setup, data, joined=False)
            if setup.config.train.batch_size < 2 and not setup.config.value("data.label"):
                raise UserError("This loss compares the rows of a micro-batch. Give a --batch-size of at least 2.")
            if self.hard_negatives:
                self._mine(setup, start, data)

    def _mine(self, setup: Setup, start: Pretrained | None, data: Splits) -> None:
        if start is None or setup.config.value("data.label"):
            raise UserError("recipe.hard_negatives needs start weights, and pairs without scores. Leave it out.")
        keys = [*_OF_VECTORS, *(key for key in setup.config.given if key.startswith(("model.", "recipe.vocab")))]
        mine_negatives(setup, data, start.name, self.hard_negatives, {key: setup.config.value(key) for key in keys})

    def task(self, setup: Setup) -> TextVectors:
        return TextVectors(setup)

    def phases(self, setup: Setup, task: TextVectors) -> Sequence[Phase]:
        return [Phase(LabelLoss(task.network, task.criterion()))]


def _follow_prompts(setup: Setup, start: Pretrained) -> None:
    model = start.sentence_model
    stated = [start.options.get(key, "") for key in _PROMPTS] if start.is_run else model.prompts()
    is_left_out = not model.pools_prompt() and setup.config.value("recipe.pooling") == "mean"
    if not is_left_out or model.default_prompt:
        setup.prefer(dict(zip(_PROMPTS, stated, strict=True)), start.source)
    query, document = map(setup.config.value, _PROMPTS)
    cause = f"{start.name} leaves a prompt's tokens out of its mean (include_prompt), which zoo does not"
    if is_left_out and (query or document):
        raise UserError(f"{cause}. To do without prompts, add --set recipe.query_prompt= --set recipe.document_prompt=")
    if query or document:
        say(f"Each query gets the prompt {query!r}, and each document {document!r}.")
    elif is_left_out and any(stated):
        warn(f"{cause}, so this run has no prompts.")
