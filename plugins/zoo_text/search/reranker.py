"""`reranker`: a cross-encoder that orders the documents that a retriever has found."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar

from annotated_types import Ge

from zoo_core import Dataset, Phase, Setup, Splits, UserError
from zoo_datasets import QueryDocuments
from zoo_models import OneNumber
from zoo_text.heads.losses import LabelLoss
from zoo_text.heads.reranking import Reranking
from zoo_text.lengths import lengthen_for_long_texts
from zoo_text.pretrained import Pretrained, load_encoder_and_heads
from zoo_text.recipe import TextRecipe
from zoo_text.search.retrieval import WORDS, mine_negatives
from zoo_text.sentences.embedding import MINILM, MINILM_SIZES

_MS_MARCO = "cross-encoder/ms-marco-MiniLM-L6-v2"
_SMALL = {"recipe.retriever": WORDS, "recipe.hard_negatives": 2, "recipe.candidates": 3}


class Reranker(TextRecipe):
    """Learn to score how well a document answers a query, from the pairs that `sentence-embedding` takes."""

    data_kind: ClassVar[type[Dataset]] = QueryDocuments
    loss: ClassVar[str] = "cross-entropy of the match against hard negatives; for scored pairs, binary cross-entropy"
    real_data: ClassVar[str] = "YOUR_PAIRS.csv"
    sample: ClassVar[str] = "facts"
    defaults: ClassVar[Mapping[str, Any]] = {
        **TextRecipe.defaults,
        "data.name": "query-documents",
        "train.init_from": _MS_MARCO,
        "train.batch_size": 4,
        "train.eval_batch_size": 4,
        "train.epochs": 1,
        "train.lr": 1e-5,
    }
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "tiny": {**TextRecipe.presets["tiny"], **_SMALL, "train.steps": 150},
        "demo": {**TextRecipe.presets["demo"], **_SMALL, "train.epochs": 12, "train.batch_size": 16},
        "cpu": {"train.budget": 500_000, "train.eval_every": 0},
    }
    known_weights: ClassVar = {_MS_MARCO: MINILM_SIZES}

    retriever: str = MINILM
    """What finds the hard negatives and the candidates: an embedding model, a run of one, or `tf-idf`."""
    hard_negatives: Annotated[int, Ge(0)] = 4
    """How many of the nearest training documents that do not match a query are added to its row."""
    candidates: Annotated[int, Ge(1)] = 10
    """How many of the retriever's best documents for each query are reordered when the run is scored."""
    sigmoid: bool = False
    """Put the score through a sigmoid. Unset, it follows the weights."""

    def prepare(self, setup: Setup, data: Splits | None) -> None:
        start = self.start_weights(setup)
        if start and setup.importing:
            start.check_head()
        self.prepare_encoder(setup, start, data)
        if start and _gives_a_score(start):
            setup.prefer({"recipe.sigmoid": start.has_sigmoid}, start.source)
        elif start and setup.importing:
            raise UserError(
                f"{start.name} has no head that gives one score. Train one: zoo train reranker --init-from."
            )
        if self.retriever != WORDS and (run := Path(self.retriever).expanduser()).exists():
            setup.refine({"recipe.retriever": str(run.absolute())}, "the retriever's place")
        if data is None or setup.importing:
            return
        self.lengthen_for_few_rows(setup, data, updates=100)
        lengthen_for_long_texts(setup, data)
        if setup.config.value("data.label"):
            return
        if self.hard_negatives:
            mine_negatives(
                setup, data, self.retriever, self.hard_negatives, {"train.device": setup.config.train.device}
            )
        elif not setup.config.value("data.negatives"):
            raise UserError("A reranker needs texts that do not match. Raise recipe.hard_negatives above 0.")

    def task(self, setup: Setup) -> Reranking:
        return Reranking(setup)

    def phases(self, setup: Setup, task: Reranking) -> Sequence[Phase]:
        return [Phase(LabelLoss(task.network, task.criterion()))]

    def start(self, setup: Setup, task: Reranking) -> None:
        if start := self.start_weights(setup):
            new = None if _gives_a_score(start) else ["classifier."]
            load_encoder_and_heads(task.network, start.tensors, start.name, new=new)


def _gives_a_score(weights: Pretrained) -> bool:
    return weights.head is not None and weights.head.kind == OneNumber.kind
