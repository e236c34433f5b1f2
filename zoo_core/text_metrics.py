"""Metrics of generated texts against one or several references.

Each is a function of sums over the rows, so a row's part is worked out once, however often the rows are resampled.
"""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, ClassVar

import numpy as np

from zoo_core.api.outcomes import Outcomes, record, references_in
from zoo_core.api.parts import Metric

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_LARGEST_EXPONENT = 700


def text_scores(
    predictions: Sequence[str],
    references: Sequence[str | Sequence[str]],
    language: str = "",
    *,
    losses: np.ndarray | None = None,
    tokens: np.ndarray | None = None,
) -> tuple[Callable[[np.ndarray], dict[str, float]], dict[str, str]]:
    """Returns what a task's `score_any` returns, for exact_match, rouge_l and bleu, and the task's `signatures`.

    Each row has one reference or several. With each row's summed loss and the number of `tokens` in that sum, the
    scores begin with loss and perplexity. A row with no reference, such as plain text, counts only in those two.
    `language` is that of the references, if it is known.
    """
    truth = [each if isinstance(each, str) else tuple(each) for each in references]
    outcomes = replace(Outcomes.of_objects("texts", predictions, truth), losses=losses, loss_counts=tokens)
    is_answered = np.array([each != () for each in truth], bool)
    answered, places = outcomes.taken(np.flatnonzero(is_answered)), np.cumsum(is_answered) - 1
    bleu = Bleu(language=language)
    metrics = {"exact_match": ExactMatch(), "rouge_l": RougeL(), "bleu": bleu} if is_answered.any() else {}
    counts = {name: metric.counts(answered) for name, metric in metrics.items()}

    def score(chosen: np.ndarray) -> dict[str, float]:
        drawn, rows = outcomes.taken(chosen), places[chosen[is_answered[chosen]]]
        found = {} if losses is None else {"loss": drawn.mean_loss, "perplexity": Perplexity().compute(drawn)}
        if len(rows):
            record(answered.taken(rows))
            found |= {name: metric.of_counts(counts[name][rows]) for name, metric in metrics.items()}
        return found

    return score, {"bleu": bleu.signature(answered)} if metrics else {}


class Perplexity(Metric):
    """e to the power of the mean loss of a token."""

    greater_is_better: ClassVar[bool] = False
    takes: ClassVar[tuple[str, ...]] = ("texts", "classes")

    def compute(self, outcomes: Outcomes) -> float:
        return float(np.exp(np.minimum(outcomes.mean_loss, _LARGEST_EXPONENT)))


class _OfTexts(Metric):
    greater_is_better: ClassVar[bool] = True
    takes: ClassVar[tuple[str, ...]] = ("texts",)

    def compute(self, outcomes: Outcomes) -> float:
        return self.of_counts(self.counts(outcomes))

    def counts(self, outcomes: Outcomes) -> np.ndarray:
        """Each row's part of the score."""
        if self not in outcomes.memo:
            outcomes.memo[self] = cache(self.counter(outcomes))
        count = outcomes.memo[self]
        return np.array(list(map(count, outcomes.predicted, map(references_in, outcomes.truth))))

    def counter(self, outcomes: Outcomes) -> Callable[[str, Sequence[str]], Any]:
        """The function from a prediction and its references to that row's part."""
        raise NotImplementedError

    def of_counts(self, counts: np.ndarray) -> float:
        return float(counts.mean())


class ExactMatch(_OfTexts):
    """The share of texts that equal one of their references, apart from white space at either end."""

    def counter(self, outcomes: Outcomes) -> Callable[[str, Sequence[str]], bool]:
        return exact_match


class RougeL(_OfTexts):
    """The mean F1 of the longest sequence of words that a text shares with its nearest reference, from 0 to 1."""

    def counter(self, outcomes: Outcomes) -> Callable[[str, Sequence[str]], float]:
        return rouge_l


class Bleu(_OfTexts):
    """sacreBLEU's corpus BLEU, from 0 to 100."""

    language: str = ""
    """The language of the references, such as zh. Unset, their script decides how they are split into words."""

    def counter(self, outcomes: Outcomes) -> Callable[[str, Sequence[str]], list[int]]:
        return partial(_ngram_counts, self._sacrebleu(outcomes))

    def of_counts(self, counts: np.ndarray) -> float:
        from sacrebleu.metrics.bleu import BLEU

        *ngrams, length, reference_length = counts.sum(axis=0).tolist()
        orders = len(ngrams) // 2
        return BLEU.compute_bleu(ngrams[:orders], ngrams[orders:], length, reference_length, "exp").score

    def signature(self, outcomes: Outcomes) -> str:
        sacrebleu, sizes = self._sacrebleu(outcomes), {len(references_in(truth)) for truth in outcomes.truth}
        sacrebleu.num_refs = sizes.pop() if len(sizes) == 1 else -1
        return str(sacrebleu.get_signature())

    def _sacrebleu(self, outcomes: Outcomes) -> Any:
        from sacrebleu.metrics.bleu import BLEU

        references = [references_in(truth)[0] for truth in outcomes.truth]
        return BLEU(tokenize=_tokenisation(references, self.language), force=True)


def exact_match(prediction: str, references: Sequence[str]) -> bool:
    composed = partial(unicodedata.normalize, "NFC")
    return composed(prediction).strip() in (composed(reference).strip() for reference in references)


def rouge_l(prediction: str, references: Sequence[str]) -> float:
    """On ASCII text it is rouge-score's `rougeL` without stemming. That library drops all other letters."""
    predicted = _words(prediction)
    lengths = ((_longest_common(predicted, words), len(words)) for words in map(_words, references))
    return max(2 * common / max(len(predicted) + length, 1) for common, length in lengths)


def _words(text: str) -> list[str]:
    """Runs of letters and digits, in lower case. In a script without spaces, each character is a word."""
    import regex

    word = rf"(?V1)[{_UNSPACED}]\p{{M}}*|[[\p{{L}}\p{{N}}]--[{_UNSPACED}]][[\p{{L}}\p{{N}}\p{{M}}]--[{_UNSPACED}]]*"
    return regex.findall(word, unicodedata.normalize("NFC", text).lower())


def _longest_common(one: Sequence[str], other: Sequence[str]) -> int:
    """The length of the longest common subsequence, with a row of its table in the bits of one integer (Hyyrö)."""
    places: dict[str, int] = {}
    for place, word in enumerate(one):
        places[word] = places.get(word, 0) | 1 << place
    row = every = (1 << len(one)) - 1
    for word in other:
        matched = row & places.get(word, 0)
        row = ((row + matched) | (row - matched)) & every
    return len(one) - row.bit_count()


def _ngram_counts(sacrebleu: Any, prediction: str, references: Sequence[str]) -> list[int]:
    found = sacrebleu.corpus_score([prediction], [[reference] for reference in references])
    return [*found.counts, *found.totals, found.sys_len, found.ref_len]


def _tokenisation(references: Sequence[str], language: str) -> str:
    """Columns may have any name, so the text itself is looked at too. Japanese and Thai are scored by character."""
    letters = "".join(re.findall(r"[^\W\d]", "".join(references)))
    han, unspaced = (len(re.findall(script, letters)) for script in ("[\u4e00-\u9fff]", "[\u3040-\u30ff\u0e00-\u0e7f]"))
    if unspaced > 0.2 * len(letters):
        return "char"
    is_named_chinese = re.match(r"(zh|zho|cmn|chinese)\b", language.replace("_", "-"))
    return "zh" if is_named_chinese or han > 0.3 * len(letters) else "13a"
