"""Answers for a person at a terminal."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TextIO

from zoo_core.api.generation import GenerationSettings
from zoo_core.base.console import plain, say
from zoo_core.base.wrapping import shortened
from zoo_core.cli.output import print_json, print_lines, print_table
from zoo_core.data.dataset import column_name
from zoo_core.data.labels import name_of
from zoo_core.inference.writing import TextStream, Writer

Answer = Mapping[str, Any]
_LABELS, _PARTS, _DOUBTS, _BAR, _CELLS = 5, 8, 20, 20, 100
_KNOWN = {"prediction", "probabilities", "explanation", "sure", "input", "truncated", "unknown"}
_OF_AN_AUDIT = ("row", "label", "prediction", "doubt", "where")


def print_as_written(writer: Writer, prompts: Sequence[str], terminal: TextIO) -> None:
    """Prints each answer as it comes, with an empty line between two. Notices wait until its last line has ended."""
    for number, prompt in enumerate(prompts):
        if number:
            print(file=terminal)
        notices: list[str] = []
        with TextStream(writer, prompt, GenerationSettings(), notices.append) as pieces:
            try:
                for piece in pieces:
                    print(plain(piece).plain, end="", file=terminal, flush=True)
            finally:
                print(file=terminal, flush=True)
        for notice in notices:
            say(notice, style="yellow")


def print_readably(answers: Iterable[Answer], terminal: TextIO, top_k: int | None) -> None:
    """An answer with no short form, such as a vector, stays JSON."""
    for answer in answers:
        if (headline := _headline(answer)) is None:
            print_json(answer, terminal)
            continue
        notes = ["sure" if answer["sure"] else "not sure"] if "sure" in answer else []
        notes += ["the input was cut"] if answer.get("truncated") else []
        notes += [f"never seen this {', '.join(answer['unknown'])}"] if answer.get("unknown") else []
        title = f"{answer['input']}: {headline}" if "input" in answer else headline
        print_table(title + (f" ({'; '.join(notes)})" if notes else ""), (), _details(answer, top_k), terminal)
        if parts := answer.get("explanation"):
            most = abs(parts[0]["weight"]) or 1
            rows = [
                (each["part"], f"{each['weight']:+,.2f}", _bar(abs(each["weight"]) / most)) for each in parts[:_PARTS]
            ]
            about = "in its own units" if "probabilities" not in answer else "in the log-odds of the likeliest label"
            print_table(f"What speaks for it (+) and against it (-), {about}", (), rows, terminal)


def _headline(answer: Answer) -> str | None:
    prediction = answer["prediction"]
    if isinstance(prediction, float):
        return f"{prediction:,.0f}" if abs(prediction) >= 1e5 else f"{prediction:,.5g}"
    if not isinstance(prediction, list | dict):
        return name_of(prediction) or "(an empty answer)"
    if isinstance(answer.get("probabilities"), Mapping):
        return ", ".join(map(name_of, prediction)) or "(no label)"
    if isinstance(prediction, list) and all(map(_is_entity, prediction)) and answer.keys() <= _KNOWN:
        return ", ".join(entity["text"] for entity in prediction) or "(nothing was found)"
    return None


def _details(answer: Answer, top_k: int | None) -> list[tuple[str, str, str]]:
    chances, prediction = answer.get("probabilities"), answer["prediction"]
    if isinstance(chances, Mapping):
        likeliest = sorted(chances.items(), key=lambda item: -item[1])[: top_k or _LABELS]
        rows = [(name, f"{chance:.1%}", _bar(chance)) for name, chance in likeliest]
    else:
        entities = prediction if isinstance(prediction, list) else ()
        rows = [(entity["text"], f"{entity['score']:.1%}", entity["label"]) for entity in entities]
    return rows + [(key, _shown(value), "") for key, value in answer.items() if key not in _KNOWN]


def _is_entity(value: Any) -> bool:
    return isinstance(value, Mapping) and value.keys() >= {"text", "label", "score"}


def _bar(share: float) -> str:
    return "█" * round(share * _BAR)


def _shown(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.5g}"
    return shortened(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str), _CELLS)


def print_doubts(doubts: Sequence[Answer], label_column: str, terminal: TextIO) -> None:
    rows, hidden = [], {*_OF_AN_AUDIT, column_name(label_column), "data_label"}
    for each in doubts[:_DOUBTS]:
        label = _shown(each["label"])
        cells = [_shown(cell) for key, cell in each.items() if column_name(key) not in hidden]
        content = shortened(", ".join(cells) or each["where"], _CELLS)
        rows.append((each["row"], f"{each['doubt']:.3f}", f"{label} -> {_shown(each['prediction'])}", content))
    print_table("The most doubtful labels", ("row", "doubt", "label -> prediction", ""), rows, terminal)
    if len(doubts) > _DOUBTS:
        print_lines([f"--out FILE.xlsx lists all {len(doubts):,} rows, with their columns."], terminal)
