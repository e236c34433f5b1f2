"""Small generated data for each text task, and a recipe on each, so that `zoo check` can try every head."""

import json
import random
from pathlib import Path

from zoo_bert.recipes import BertGlue

NAMES, PLACES = ["ada", "bob", "eve", "max", "zoe"], ["oslo", "lima", "perth", "rome", "cairo"]
FILLER = "and then the day went on as before . "


def _facts(count):
    rng = random.Random(0)
    return [(rng.choice(NAMES), rng.choice(PLACES), rng.randrange(4), rng.random()) for _ in range(count)]


def questions(count=200, unanswerable=0.0):
    return [
        {
            "id": f"q{number}",
            "question": f"where is {name} ?",
            "context": f"{FILLER * before}{name} is {'away' if luck < unanswerable else f'in {place}'} . {FILLER}",
            "answer": "" if luck < unanswerable else place,
        }
        for number, (name, place, before, luck) in enumerate(_facts(count))
    ]


def choices(count=200):
    """The right choice is the only place among them."""
    rows = []
    for name, place, at, luck in _facts(count):
        listed = NAMES[: 2 + (luck < 0.5)]
        listed.insert(at % (len(listed) + 1), place)
        rows.append({"question": f"where is {name} ?", "choices": listed, "label": listed.index(place)})
    return rows


def labels(count=200):
    return [
        {"text": f"{name} is in {place} {'today ' * at}", "labels": [name] * (name < "f") + [place] * (place < "p")}
        for name, place, at, _ in _facts(count)
    ]


def entities(count=200):
    """They stand at any position, so that a model cannot learn that in place of the words."""
    rows = []
    for _, place, _, luck in _facts(count):
        before = " ".join([*(FILLER * 4).split()[int(luck * 36) :], "we met in "])
        span = {"start": len(before), "end": len(before + place), "label": "LOC"}
        rows.append({"text": f"{before}{place} . {FILLER}", "label": [span]})
    return rows


def documents(count=200):
    """What tells the class stands at the end."""
    return [{"text": FILLER * (2 + at) + f"{place} " * 8, "label": place < "p"} for _, place, at, _ in _facts(count)]


def write(name, rows):
    Path(name).write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows), encoding="utf-8")
    return str(name)


class _OnSample(BertGlue):
    def write_sample(self, folder):
        write(folder / "train.jsonl", type(self).rows(240)[40:])
        write(folder / "dev.jsonl", type(self).rows(40))


def _presets(options):
    return {**BertGlue.presets, "tiny": {**BertGlue.presets["tiny"], "train.steps": 60, **options}}


class Questions(_OnSample):
    """Extractive questions."""

    rows, presets = questions, _presets({"recipe.calibrate": True, "model.max_positions": 32})


class Choices(_OnSample):
    """Multiple choice."""

    rows, presets = choices, _presets({"recipe.calibrate": True})


class MultiLabel(_OnSample):
    """Several labels."""

    rows, presets = labels, _presets({})


class LongTagging(_OnSample):
    """Tagging in windows."""

    rows, presets = entities, _presets({"data.max_length": 24})


class Pooled(_OnSample):
    """Classes from several windows."""

    rows, presets = documents, _presets({"data.max_length": 24, "recipe.windows": 0})


class Modern(_OnSample):
    """Several labels, on an outside encoder."""

    rows, presets = labels, _presets({"model.name": "modernbert", "model.layers": 2, "model.window": 4})


TASKS = ["Questions", "Choices", "MultiLabel", "LongTagging", "Pooled", "Modern"]
