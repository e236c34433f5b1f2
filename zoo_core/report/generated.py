"""Generated texts beside their references."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

from zoo_core.api.outcomes import references_in
from zoo_core.base.errors import counted
from zoo_core.report.listing import MOST_LISTED, SHOWN, Case, Listing, Lookup, folded
from zoo_core.report.markup import Html, joined, table, tag
from zoo_core.text_metrics import exact_match, rouge_l

_MOST_CHARACTERS, _MOST_REFERENCES, _MOST_COMPARED = 6000, 5, 1500
_ALIKE = 0.5  # of texts that share less, nearly every word would be marked
_PIECE = re.compile(r"[^\W\u0e00-\u9fff]+|\s+|.", re.DOTALL)
_HEADER = ("where", "ROUGE-L", "input", "answer", "references")


class Graded(NamedTuple):
    case: Case
    references: Sequence[str]
    """The nearest comes first."""
    is_exact: bool
    overlap: float


def are_generated(cases: Sequence[Case]) -> bool:
    """Whether the answers are free texts, with no probabilities or grade of their own."""
    first = cases[0]
    if first.keys() & {"probabilities", "right", "vectors"}:
        return False
    return all(isinstance(text, str) for text in (first.get("prediction"), *references_in(first.get("truth"))))


def generated_texts(cases: Sequence[Case], lookup: Lookup | None) -> Html:
    """Rows that share their input and their references are listed once."""
    graded: dict[object, Graded] = {}
    rows = []
    for case in cases:
        key = str(case.get("input")), case["prediction"], frozenset(references_in(case["truth"]))
        rows.append(graded.get(key) or graded.setdefault(key, _graded(case)))
    ranked = sorted(graded.values(), key=lambda each: (each.is_exact, each.overlap, each.case.get("position", 0)))
    inexact = [each for each in ranked if not each.is_exact]
    best_count = min(SHOWN, max(len(ranked) - len(inexact), len(ranked) // 2))
    cut = len(ranked) - best_count
    worst, best = ranked[: min(cut, len(inexact), MOST_LISTED)], ranked[cut:][::-1]
    listing = Listing([each.case for each in (*worst, *best)], lookup)
    blocks = [tag("h3", "The answers"), _tally(rows)]
    for title, chosen in (("The worst answers", worst), ("The best answers", best)):
        if chosen:
            note = f"{len(chosen):,} of {counted(len(ranked), 'different input')}, by ROUGE-L."
            if any(not each.is_exact and each.overlap >= _ALIKE for each in chosen):
                note += " Where an answer is near a reference, what differs is marked."
            listed = folded(_HEADER, [_cells(each, listing) for each in chosen], "texts")
            blocks += [tag("h3", title), tag("p", note), listed]
    return joined(blocks)


def _graded(case: Case) -> Graded:
    answer = case["prediction"]
    grades = {text: (exact_match(answer, [text]), rouge_l(answer, [text])) for text in references_in(case["truth"])}
    references = sorted(grades, key=grades.__getitem__, reverse=True)
    return Graded(case, references, *grades[references[0]])


def _tally(rows: Sequence[Graded]) -> Html:
    counts = {
        "equal to a reference": sum(each.is_exact for each in rows),
        f"near one, with a ROUGE-L from {_ALIKE}": sum(not each.is_exact and each.overlap >= _ALIKE for each in rows),
        "further off": sum(not each.is_exact and each.overlap < _ALIKE for each in rows),
    }
    flaws = {
        "of all these, empty": sum(not each.case["prediction"].strip() for each in rows),
        "of all these, stopped by the limit on tokens": sum(bool(each.case.get("unfinished")) for each in rows),
    }
    counts |= {name: count for name, count in flaws.items() if count}
    return table(("answer", "rows", "share"), [(name, count, count / len(rows)) for name, count in counts.items()])


def _cells(graded: Graded, listing: Listing) -> tuple[object, ...]:
    case = graded.case
    answer, *references = map(_bounded, (case["prediction"], *graded.references[:_MOST_REFERENCES]))
    if not graded.is_exact and graded.overlap >= _ALIKE:
        answer, references[0] = _with_differences(answer, references[0])
    remark = "(unfinished) " if case.get("unfinished") else ""
    if not case["prediction"].strip():
        remark += "(empty)"
    more = len(graded.references) - len(references)
    shown = [tag("div", text, class_="reference", dir="auto") for text in references]
    return (
        listing.place(case),
        graded.overlap,
        tag("div", _bounded(str(case.get("input", ""))), class_="content", dir="auto"),
        tag("div", _aside(remark), answer, class_="content", dir="auto"),
        tag("div", *shown, _aside(f"and {more} more" if more else ""), class_="content"),
    )


def _aside(text: str) -> Html:
    return tag("span", text, class_="aside") if text else Html()


def _bounded(text: str) -> str:
    """A text's start and its end, which is where a conversation has its question."""
    if (left_out := len(text) - _MOST_CHARACTERS) <= 0:
        return text
    half = _MOST_CHARACTERS // 2
    return f"{text[:half]}\n[{counted(left_out, 'character')} left out]\n{text[-half:]}"


def _with_differences(answer: str, reference: str) -> tuple[str, str]:
    """Both texts, with a mark around each run of words and signs that the other lacks."""
    ours, theirs = _PIECE.findall(answer), _PIECE.findall(reference)
    if max(len(ours), len(theirs)) > _MOST_COMPARED:
        return answer, reference
    sides: tuple[list[str], list[str]] = [], []
    for kind, start, end, other_start, other_end in SequenceMatcher(str.isspace, ours, theirs, False).get_opcodes():
        for side, pieces in zip(sides, (ours[start:end], theirs[other_start:other_end]), strict=True):
            side.append("".join(pieces) if kind == "equal" or not pieces else tag("mark", *pieces))
    return joined(sides[0]), joined(sides[1])
