"""The data of the demos: sentences put together from the phrases in samples.toml, which are model-written."""

import json
import random
import tomllib
from collections.abc import Mapping, Sequence
from importlib.resources import files
from itertools import product
from pathlib import Path
from typing import Any

_DEV_ROWS, _TRAIN_ROWS = 100, 1200


def _phrases(name: str) -> Any:
    return tomllib.loads(files("zoo_text").joinpath("samples.toml").read_text(encoding="utf-8"))[name]


def _write_labelled(folder: Path, parts_by_label: Mapping[str, Sequence[Sequence[str]]], gap: str) -> None:
    rows = [
        {"sentence": gap.join(filter(None, parts)), "label": label}
        for label, choices in parts_by_label.items()
        for parts in product(*choices)
    ]
    _write_splits(folder, rows)


def _write_splits(folder: Path, rows: Sequence[Mapping[str, str]]) -> None:
    rng = random.Random(0)
    rows = sorted(rows, key=lambda _: rng.random())  # `random` is the same in every Python; `shuffle` may not be
    for name, chosen in (("dev", rows[:_DEV_ROWS]), ("train", rows[_DEV_ROWS:][:_TRAIN_ROWS])):
        lines = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in chosen)
        (folder / f"{name}.json").write_text(lines, encoding="utf-8")


def write_headlines(folder: Path) -> None:
    """Chinese headlines on five topics."""
    phrases = _phrases("headlines")
    topics = {name: [phrases["openings"], *topic, phrases["endings"]] for name, topic in phrases["topics"].items()}
    _write_labelled(folder, topics, gap="")


def write_reviews(folder: Path) -> None:
    """Positive and negative reviews."""
    phrases = _phrases("reviews")
    opinions = {
        name: [phrases["openings"], phrases["subjects"], *opinion] for name, opinion in phrases["opinions"].items()
    }
    _write_labelled(folder, opinions, gap=" ")


def write_documents(folder: Path) -> None:
    """Each document keeps to one opinion of one subject, so that both pretraining tasks have something to learn."""
    phrases, rng = _phrases("reviews"), random.Random(0)

    def pick(choices: Sequence[Any]) -> Any:
        return choices[int(rng.random() * len(choices))]

    for name, count in (("dev", 40), ("train", 600)):
        documents = []
        for _ in range(count):
            subject, opinion = pick(phrases["subjects"]), pick(list(phrases["opinions"].values()))
            sentences = ([pick(phrases["openings"]), subject, *map(pick, opinion)] for _ in range(pick([2, 3, 4])))
            documents.append("".join(" ".join(filter(None, parts)) + " .\n" for parts in sentences))
        (folder / f"{name}.txt").write_text("\n".join(documents), encoding="utf-8")


def write_pairs(folder: Path) -> None:
    """Each review is paired with another of the same opinion of the same subject."""
    phrases = _phrases("reviews")
    rows = [
        {"anchor": f"{opening} {subject} {verdict}".strip(), "positive": f"{subject} {verdict} {ending}".strip()}
        for verdicts, endings in phrases["opinions"].values()
        for opening, subject, verdict, ending in product(phrases["openings"], phrases["subjects"], verdicts, endings)
    ]
    _write_splits(folder, rows)


def write_facts(folder: Path) -> None:
    """Each thing has a fact of each kind, so its words find three, and only the kind of question tells which."""
    phrases, rng = _phrases("facts"), random.Random(0)
    things = [f"the {colour} {thing}" for colour, thing in product(phrases["colours"], phrases["things"])]
    things.sort(key=lambda _: rng.random())
    for name, chosen in (("dev", things[:30]), ("train", things[30:])):
        rows = [
            {"question": f"{question} {thing} ?", "passage": f"{thing} {facts[int(rng.random() * len(facts))]} ."}
            for thing in chosen
            for question, facts in phrases["questions"].items()
        ]
        (folder / f"{name}.json").write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")


SAMPLES = {
    "reviews": write_reviews,
    "headlines": write_headlines,
    "documents": write_documents,
    "pairs": write_pairs,
    "facts": write_facts,
}
