"""The data of the demo: sentences put together from a few model-written phrases."""

from pathlib import Path

from zoo_core import generator

_WHO = ("the baker", "a sailor", "my neighbour", "the old teacher", "a young doctor", "our cat")
_DOES = {
    "reads": ("a long letter", "the morning paper", "an old map"),
    "eats": ("warm bread", "a green apple", "some fish"),
    "paints": ("the garden fence", "a small boat", "the kitchen wall"),
    "watches": ("the grey sea", "a passing train", "the birds"),
}
_WHEN = ("", "every day", "before dawn", "on sundays", "after the rain")


def write_sentences(folder: Path) -> None:
    for split, count in (("train", 1200), ("dev", 40)):
        rng, lines = generator("sentences", split), []
        for _ in range(count):
            verb = rng.choice(list(_DOES))
            lines.append(f"{rng.choice(_WHO)} {verb} {rng.choice(_DOES[verb])} {rng.choice(_WHEN)}".strip() + " .\n")
        (folder / f"{split}.txt").write_text("".join(lines), encoding="utf-8")
