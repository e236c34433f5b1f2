"""sacreBLEU, with the tokenisation that the target language needs."""

import re
from collections.abc import Sequence

from sacrebleu.metrics.bleu import BLEU


def corpus_bleu(translations: Sequence[str], references: Sequence[str], language: str) -> tuple[float, str]:
    """The score on detokenised text, and sacreBLEU's signature."""
    metric = BLEU(tokenize=_tokenisation(references, language), force=True)
    return metric.corpus_score(translations, [references]).score, str(metric.get_signature())


def _tokenisation(references: Sequence[str], language: str) -> str:
    """Columns may have any name, so the text itself is looked at too. Japanese and Thai are scored by character."""
    letters = "".join(re.findall(r"[^\W\d]", "".join(references)))
    han, unspaced = (len(re.findall(script, letters)) for script in ("[\u4e00-\u9fff]", "[\u3040-\u30ff\u0e00-\u0e7f]"))
    if unspaced > 0.2 * len(letters):
        return "char"
    return (
        "zh" if re.match(r"(zh|zho|cmn|chinese)\b", language.replace("_", "-")) or han > 0.3 * len(letters) else "13a"
    )
