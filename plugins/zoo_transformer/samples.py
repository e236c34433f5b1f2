"""The data of the demo: English and German sentences put together from a few model-written phrases."""

from itertools import product
from pathlib import Path

from zoo_core import generator

_WHO = {
    "A dog": "Ein Hund",
    "A cat": "Eine Katze",
    "A child": "Ein Kind",
    "A woman": "Eine Frau",
    "A man": "Ein Mann",
    "The horse": "Das Pferd",
    "The teacher": "Die Lehrerin",
    "My brother": "Mein Bruder",
}
_DOES = {"runs": "rennt", "sleeps": "schläft", "waits": "wartet", "plays": "spielt", "sits": "sitzt", "eats": "isst"}
_WHERE = {
    "": "",
    "in the park": "im Park",
    "on the beach": "am Strand",
    "behind the house": "hinter dem Haus",
    "under a tree": "unter einem Baum",
    "in the snow": "im Schnee",
}
_WHEN = {"": "", "today": "heute", "every morning": "jeden Morgen", "at night": "nachts"}
_DEV_ROWS = 40


def write_captions(folder: Path) -> None:
    pairs = [
        ((who, does, where, when), (_WHO[who], _DOES[does], _WHEN[when], _WHERE[where]))
        for who, does, where, when in product(_WHO, _DOES, _WHERE, _WHEN)
    ]
    order = generator("captions").permutation(len(pairs))
    for split, chosen in (("val", order[:_DEV_ROWS]), ("train", order[_DEV_ROWS:])):
        for side, language in enumerate(("en", "de")):
            lines = (" ".join(filter(None, pairs[number][side])) + ".\n" for number in chosen)
            (folder / f"{split}.{language}").write_text("".join(lines), encoding="utf-8")
