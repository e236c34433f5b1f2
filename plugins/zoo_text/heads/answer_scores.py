"""How SQuAD and CMRC2018 compare an answer with the true ones. Each gives the exact match and the F1."""

import re
import string
from collections import Counter
from collections.abc import Sequence
from difflib import SequenceMatcher

_WITHOUT_PUNCTUATION = str.maketrans("", "", string.punctuation)
_WITHOUT_CMRC_MARKS = str.maketrans("", "", "-:_*^/\\~`+=，。：？！“”；’《》·、「」（）－～『』")
_CHINESE = re.compile("([\u4e00-\u9fa5])")


def is_chinese(text: str) -> bool:
    return 4 * len(_CHINESE.findall(text[:400])) > len(text[:400])


def squad(predicted: str, answers: Sequence[str]) -> tuple[float, float]:
    """Score by shared words, less case, punctuation and articles. No answers means that the right one is empty."""

    def words(text: str) -> list[str]:
        return re.sub(r"\b(a|an|the)\b", " ", text.lower().translate(_WITHOUT_PUNCTUATION)).split()

    given, truths = words(predicted), [tokens for tokens in map(words, answers) if tokens] or [[]]
    f1 = max(_f1((Counter(given) & Counter(true)).total(), given, true) if given or true else 1.0 for true in truths)
    return float(given in truths), f1


def cmrc(predicted: str, answers: Sequence[str]) -> tuple[float, float]:
    """Score by the longest shared run of Chinese characters and other words, less case and some punctuation."""
    from nltk.tokenize import NLTKWordTokenizer

    def plain(text: str) -> str:
        return text.lower().strip().translate(_WITHOUT_CMRC_MARKS)

    def units(text: str) -> list[str]:
        found: list[str] = []
        for part in filter(None, _CHINESE.split(plain(text))):
            found += [part] if _CHINESE.fullmatch(part) else NLTKWordTokenizer().tokenize(part)
        return found

    if not answers:
        return squad(predicted, answers)
    given = units(predicted)
    f1 = max(
        _f1(SequenceMatcher(None, given, true, autojunk=False).find_longest_match().size, given, true)
        for true in map(units, answers)
    )
    return float(plain(predicted) in map(plain, answers)), f1


def _f1(shared: int, given: Sequence[str], true: Sequence[str]) -> float:
    return 2 * shared / (len(given) + len(true)) if shared else 0.0
