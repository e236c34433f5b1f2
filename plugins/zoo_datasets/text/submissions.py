"""Predictions in the layouts that the leaderboards of CLUE and GLUE take."""

import json
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import Any

from zoo_core import Labels, UserError
from zoo_datasets.text import tasks

Answers = Iterable[Mapping[str, Any]]
_GLUE_LABELS = ("0", "1", "entailment", "not_entailment", "neutral", "contradiction")
_CLUE_KINDS = (tasks.CLASSIFICATION, tasks.TAGGING, tasks.QUESTIONS, tasks.CHOICES)


def glue(kind: str, answers: Answers) -> Iterator[str]:
    if kind not in (tasks.CLASSIFICATION, tasks.REGRESSION):
        raise UserError(f"GLUE has no task of the kind {kind}. Leave --submission out.")
    yield "index\tprediction"
    for answer in answers:
        if kind == tasks.REGRESSION:
            label = f"{min(max(answer['prediction'], 0), 5):.3f}"  # STS-B's scale
        elif (label := Labels.key(answer["prediction"]).lower()) not in _GLUE_LABELS:
            raise UserError(
                f"GLUE takes the labels {', '.join(_GLUE_LABELS)}, but this model gives '{answer['prediction']}'. "
                "Import it again with its outputs renamed: --set recipe.labels=FIRST,SECOND"
            )
        yield f"{answer['row'] - 1}\t{label}"


def clue(kind: str, answers: Answers) -> Iterator[str]:
    """CMRC2018 and CHID take one object by id, and the others a line for each row."""
    if kind not in _CLUE_KINDS:
        raise UserError(f"CLUE has no task of the kind {kind}. Leave --submission out.")
    answers = iter(answers)
    if (first := next(answers, None)) is None:
        return
    answers = chain([first], answers)
    if kind == tasks.QUESTIONS or str(first.get("id")).startswith("#idiom"):
        if first.get("id") is None:
            raise UserError("CLUE takes these answers by the ids of their questions, and the data has none. Add them.")
        by_id = {answer["id"]: answer["prediction" if kind == tasks.QUESTIONS else "choice"] for answer in answers}
        yield json.dumps(by_id, ensure_ascii=False, indent=1)
        return
    for answer in answers:
        number = answer["row"] - 1 if answer.get("id") is None else answer["id"]
        yield json.dumps({"id": number, "label": _clue_label(kind, answer)}, ensure_ascii=False)


def _clue_label(kind: str, answer: Mapping[str, Any]) -> Any:
    if kind != tasks.TAGGING:
        return answer["choice"] if kind == tasks.CHOICES else Labels.key(answer["prediction"])
    found: dict[str, dict[str, list[list[int]]]] = {}
    for entity in answer["prediction"]:
        places = found.setdefault(entity["label"], {}).setdefault(entity["text"], [])
        places.append([entity["start"], entity["end"] - 1])
    return found
