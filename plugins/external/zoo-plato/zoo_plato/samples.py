"""The data of the demos: exchanges put together from a few model-written phrases."""

from pathlib import Path

from zoo_core import generator

_THINGS = ("tea", "coffee", "rain", "jazz", "chess", "soup", "snow", "football")
_OPENINGS = ("", "hello [SEP] hi there [SEP] ", "good morning [SEP] how are you ? [SEP] ")
_QUESTIONS = ("do you like {} ?", "what about {} ?", "how do you feel about {} ?")
_ANSWERS = ("yes , i love {} .", "no , {} is not for me .", "{} is fine now and then .")


def write_dialogues(folder: Path) -> None:
    for split, count in (("train", 1500), ("valid", 40)):
        rng, lines = generator("dialogues", split), ["src\ttgt"]
        for thing in rng.choice(_THINGS, count):
            question, answer = (rng.choice(forms).format(thing) for forms in (_QUESTIONS, _ANSWERS))
            lines.append(f"{rng.choice(_OPENINGS)}{question}\t{answer}")
        (folder / f"{split}.tsv").write_text("\n".join(lines) + "\n", encoding="utf-8")
