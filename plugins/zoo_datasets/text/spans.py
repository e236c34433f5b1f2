"""Entities as spans of characters: from CLUENER's JSON, from lists of spans, and from CoNLL's columns of tags."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

from zoo_core import UserError, text_files
from zoo_datasets.text.examples import Span, TextExample

TAG = re.compile(r"O|[BIMESLU][-_]\S+")
_CJK = re.compile("[\u3000-\u9fff\uf900-\ufaff\uff00-\uffef]")


def spans_of_tags(tags: Sequence[str], offsets: Sequence[Sequence[int]]) -> list[Span]:
    """Reads BIO, IOB1, BIOES, BMES and BILOU alike: a tag that cannot continue an entity begins one."""
    spans: list[Span] = []
    open_label = None
    for tag, (start, end) in zip(tags, offsets, strict=True):
        place, label = (tag[0], tag[2:]) if TAG.fullmatch(tag) else ("I", tag)
        if place in "IMEL" and label == open_label:
            spans[-1] = spans[-1]._replace(end=int(end))
        elif place != "O":
            spans.append(Span(int(start), int(end), label))
        open_label = label if place in "BIM" else None
    return spans


def spans_of_json(value: Any, text: str, where: str) -> tuple[Span, ...]:
    """CLUENER's `{type: {mention: [[first, last]]}}`, or a list of `{"start", "end", "label"}` with exclusive ends."""
    try:
        if isinstance(value, dict):
            found = [
                (Span(first, last + 1, label), mention)
                for label, mentions in value.items()
                for mention, places in mentions.items()
                for first, last in places
            ]
        else:
            found = [(Span(item["start"], item["end"], str(item["label"])), item.get("text")) for item in value]
        for span, mention in found:
            if not 0 <= span.start < span.end <= len(text) or mention not in (None, text[span.start : span.end]):
                raise UserError(f"{where}: the entity {mention or span.label!r} is not at its offsets. Mend that row.")
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise UserError(
            f'{where}: entities must look like [{{"start": 0, "end": 3, "label": "PER"}}]. Mend that row.'
        ) from error
    return tuple(sorted({span for span, _ in found}))


def is_conll(path: Path) -> bool:
    """A word on each line and a tag at its end, as most of the first lines have it."""
    lines = [line.split() for line in text_files.first_lines(path, 200)]
    tagged = [fields for fields in lines if 1 < len(fields) <= 6 and TAG.fullmatch(fields[-1])]
    return len(tagged) > 0.8 * len(lines) and any(fields[-1] == "O" or fields[-1][0] == "B" for fields in tagged)


def read_conll(path: Path, *, labels: bool) -> Iterator[TextExample]:
    lines = enumerate(text_files.read_lines(path), 1)
    for is_sentence, group in groupby(lines, key=lambda item: bool(item[1].strip()) and "-DOCSTART-" not in item[1]):
        if is_sentence:
            sentence = list(group)
            words, tags = zip(
                *(_word_and_tag(line, f"{path}, line {number}") for number, line in sentence), strict=True
            )
            by_character = all(len(word) == 1 for word in words) and any(map(_CJK.match, words))
            gap = "" if by_character else " "
            offsets, start = [], 0
            for word in words:
                offsets.append((start, start + len(word)))
                start += len(word) + len(gap)
            label = tuple(spans_of_tags(tags, offsets)) if labels else None
            yield TextExample(f"{path}, line {sentence[0][0]}", gap.join(words), label=label)


def _word_and_tag(line: str, where: str) -> tuple[str, str]:
    fields = re.split(r"[ \t]+", line.rstrip(" \t"))
    fields = fields[1:] if len(fields) > 2 and not fields[0] else fields
    if len(fields) < 2 or not TAG.fullmatch(fields[-1]):
        raise UserError(f"{where}: expected a word and, last, a tag such as O, B-PER or I-PER. Mend that line.")
    return fields[0] or " ", fields[-1]
