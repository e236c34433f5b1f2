"""What the heads on queries and documents share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from zoo_core import Rows, Setup, UserError, metrics
from zoo_datasets import SentencePairs, TextExample
from zoo_models import TextEncoder
from zoo_text.heads.head import Head
from zoo_text.search.retrieval import NEGATIVES

SEARCH_METRICS = ("mrr", "accuracy", "recall_at_1", "recall_at_10", "ndcg_at_10")


class SearchHead(Head):
    """A row has a query, a text that matches it, and perhaps others; or two texts, and their score in `target`."""

    several = True

    def __init__(self, setup: Setup, model: TextEncoder | None = None) -> None:
        assert isinstance(setup.config.data, SentencePairs)
        self.data, self.is_scored = setup.config.data, bool(setup.config.data.label)
        self.metric_names = ("spearman", "pearson") if self.is_scored else SEARCH_METRICS
        self.mined = np.load(setup.assets / NEGATIVES) if (setup.assets / NEGATIVES).is_file() else None
        super().__init__(setup, model)

    def apart(self, examples: Sequence[TextExample], texts: Sequence[Sequence[str]]) -> dict[str, Any]:
        """Makes the columns of rows in which each text is a sequence of its own."""
        ids = list(self.token_ids(examples, texts, self.max_length))
        sequences = [[self.tokenizer.join(text, None, self.max_length) for text in group] for group in ids]
        return self.columns(examples, sequences, [max(map(len, group)) > self.max_length - 2 for group in ids])

    def encode_documents(self, examples: Sequence[TextExample]) -> dict[str, Any]:
        """Makes the columns of rows of one document each."""
        return dict(self.encode([replace(example, is_document=True) for example in examples], labels=False))

    @cached_property
    def corpus(self) -> Rows | None:
        """The documents of `data.corpus`."""
        if not self.data.corpus:
            return None
        examples = self.data.documents_in(Path(self.data.corpus).expanduser())
        return Rows.of(list(map(self.encode_documents, self.data.in_chunks(examples))))

    def scores_as_shares(self, rows: Rows) -> np.ndarray:
        """The lowest score of the training rows stands for 0, and the highest for 1."""
        low, high = float(rows["target"].min()), float(rows["target"].max())
        if low == high:
            raise UserError(f"Every pair has the score {low:g}. If they all match, remove the column of scores.")
        return (rows["target"] - low) / (high - low)

    def correlations(self, predicted: np.ndarray, rows: Rows) -> Callable[[np.ndarray], Mapping[str, float]]:
        """What `score_any` gives for scored rows."""

        def score(chosen: np.ndarray) -> dict[str, float]:
            found = metrics.regression(predicted[chosen], rows["target"][chosen])
            return {name: found[name] for name in ("spearman", "pearson")}

        return score
