"""Entities as spans of characters: from the tags of words, and from the offsets that annotation tools write."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import Any

from zoo_core import DataFile, UserError, say
from zoo_datasets.tables.columns import Columns
from zoo_datasets.tables.joined import listed_in
from zoo_datasets.tables.label_lists import listed_labels
from zoo_datasets.tables.rows import as_list
from zoo_datasets.text.examples import Span, TextExample
from zoo_datasets.text.tasks import TAGGING, TASKS, task_named

TAG = re.compile(r"O|[BIMESLU][-_]\S+")
UNTYPED = "ENTITY"
_CJK = re.compile("[\u3000-\u9fff\uf900-\ufaff\uff00-\uffef]")
_SPELLINGS = {
    "prefixed": TAG,
    "lower case": re.compile(r"(?P<place>[bimeslu])-(?P<type>\S+)"),
    "type first": re.compile(r"(?P<type>\S{2,})[-_](?P<place>[BIES])"),
    "bare": re.compile("(?P<place>[BIMES])(?P<type>)"),
}
_LANGUAGE = re.compile(r"[a-z]{2,3}(-[a-z-]+)?:")
_KEYS = (("start", "end"), ("start_offset", "end_offset"), ("start_idx", "end_idx"), ("begin", "end"))
_TYPE_KEYS, _MENTION_KEYS = ("label", "labels", "type", "entity", "entity_group", "tag"), ("text", "word")
_MALFORMED = (AttributeError, KeyError, TypeError, ValueError, StopIteration)
_UNITS, _ASTRAL = ("characters", "utf-16"), re.compile("[\U00010000-\U0010ffff]")
_WHICH_UNITS = (
    "an emoji or a rare character stands before an entity, and the offsets may count it once or twice. Add --set "
    "data.span_units=utf-16 if a tool such as doccano wrote them, or data.span_units=characters if Python did."
)


def may_tag(data: object) -> bool:
    """Whether a data set's task is tagging, or still open."""
    task = getattr(data, "task", "")
    return not task or TASKS[task_named(task)].kind == TAGGING


def is_prefixed(tag: str) -> bool:
    return bool(TAG.fullmatch(tag))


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


class Tags:
    """Respells the tags of one file as B-PER and the like. Its first tags show which scheme it has."""

    def __init__(self, file: DataFile, first: Iterable[Any], names: Sequence[str] = ()) -> None:
        """`names` are those that the file itself gives to numbered tags."""
        seen = set(map(str, first))
        self._names: dict[str, str] = {}
        if file.labels and seen and all(re.fullmatch(r"-?\d+", tag) for tag in seen):
            names = getattr(file.data, "label_names", ()) or names or listed_labels(file.path, file.data.encoding)
            if not names:
                raise UserError(
                    f"{file.path}: the tags are numbers, and nothing names them. Put the names into labels.txt beside "
                    "it, one on each line, or list them from 0 on: --set data.label_names=O,B-PER,I-PER,..."
                )
            self._names = {str(number): name for number, name in enumerate(names)}
            seen = set(names)
        typed = seen - {"O", "o"}
        # Without an O, as with parts of speech, neighbours with one tag are still separate words.
        self._scheme = "words" if typed and typed == seen else "runs"
        for name, pattern in _SPELLINGS.items():
            if sum(bool(pattern.fullmatch(tag)) for tag in typed) > len(typed) / 2:
                self._scheme = name
                break

    def read(self, given: Any, where: str) -> str:
        tag = str(given)
        if self._names and (tag := self._names.get(tag, "")) == "":
            raise UserError(f"{where}: the tag {given} is not among the {len(self._names)} that are named. Mend it.")
        if tag == "O" or (tag == "o" and self._scheme not in ("prefixed", "words")):
            return "O"
        if tag and self._scheme == "words":
            return f"S-{tag}"
        if TAG.fullmatch(tag):
            return tag
        if tag and self._scheme == "runs":
            if tag in ("0", "_", "-"):
                raise UserError(f"{where}: the tag '{tag}' may mean O, or no tag. Mend that line.")
            return f"I-{tag}"
        if tag and (found := _SPELLINGS[self._scheme].fullmatch(tag)):
            return f"{found['place'].upper()}-{found['type'] or UNTYPED}"
        raise UserError(f"{where}: expected a word and a tag such as O, B-PER or I-PER, not '{tag}'. Mend that line.")


def shared_prefix(words: Sequence[str], path: Path) -> str:
    """The language that WikiANN writes before every word, as in `en:Paris`."""
    found = _LANGUAGE.match(words[0]) if len(words) > 2 else None
    if not (found and all(word.startswith(found[0]) for word in words)):
        return ""
    say(f"{path.name}: every word begins with '{found[0]}', which is left out.", once=True)
    return found[0]


def sentence_of(where: str, words: Sequence[str], tags: Sequence[str] | None) -> TextExample:
    """The words are joined by spaces, unless they are the characters of a script that has none."""
    by_character = all(len(word) == 1 for word in words) and any(map(_CJK.match, words))
    gap, offsets, start = "" if by_character else " ", [], 0
    for word in words:
        offsets.append((start, start + len(word)))
        start += len(word) + len(gap)
    label = None if tags is None else tuple(spans_of_tags(tags, offsets))
    return TextExample(where, gap.join(words), label=label, words=tuple(offsets))


def holds_spans(value: Any) -> bool:
    listed = listed_in(value)
    return isinstance(value, dict) if listed is None else any(isinstance(item, dict | list | tuple) for item in listed)


def spans_of_json(value: Any, text: str, where: str, ends: str, units: str) -> tuple[Span, ...]:
    """Reads CLUENER's `{type: {mention: [[first, last]]}}`, or a list of `[start, end, type]` or of such objects.

    White space at either end of an entity is left out, since no word begins or ends there.
    """
    spans = set()
    try:
        if (found := units or _units_of([(value, text)], ends)) is None:
            raise UserError(f"{where}: {_WHICH_UNITS}")
        for (start, end, label), mention in _placed(value, text, ends, found):
            if not _fits(text, start, end, mention):
                raise UserError(
                    f"{where}: the entity {mention or label!r} is not at its offsets. Mend that row. If all offsets "
                    f"count otherwise than {found or 'characters'} with {ends or 'exclusive'} ends, set "
                    "data.span_units or data.span_ends."
                )
            words = text[start:end]
            spans.add(Span(end - len(words.lstrip()), start + len(words.rstrip()), label))
    except _MALFORMED as error:
        raise UserError(
            f'{where}: entities must look like [{{"start": 0, "end": 3, "label": "PER"}}]. Mend that row.'
        ) from error
    return tuple(sorted(spans))


def way_of_offsets(columns: Columns, text: str, label: str, ends: str, units: str) -> dict[str, str]:
    """The options that say how offsets count, where they are open: the way in which entities are whole words."""
    rows = []
    for value, words in zip(columns[label].cells, columns[text].cells, strict=True):
        with suppress(*_MALFORMED):  # reading the row reports it
            _faults([(value, words)], "", "")
            rows.append((value, str(words)))
    if not ends:
        faults = {
            way: min((_faults(rows, way, each) for each in ([units] if units else _UNITS)), key=len)
            for way in ("exclusive", "inclusive")
        }
        count = sum(len(_listed_spans(value, False)) for value, _ in rows)
        is_short = len(faults["exclusive"]) > max(count / 2, 4 * len(faults["inclusive"]))
        ends = "inclusive" if is_short else "exclusive"
        if len(cut := list(filter(None, faults[ends]))) > count / 10:
            columns.doubt(
                f"{len(cut):,} of {count:,} entities begin or end inside a word, such as '{cut[0]}', and a model tags "
                f"whole words. Mend the offsets, or add --set data.span_ends=exclusive if they are right, or "
                "data.span_ends=inclusive if an end is the last character's own place."
            )
        elif cut := _shifted_by_line_ends(rows, ends):
            columns.doubt(
                f"after a Windows line end, entities begin or end inside a word, such as '{cut[0]}'. If the offsets "
                "count such a line end once, replace each \\r\\n in the texts with \\n. If they are right, add "
                f"--set data.span_ends={ends}."
            )
        elif ends == "inclusive":
            say("An entity's end is read as the place of its last character (data.span_ends).")
    if (found := units or _units_of(rows, ends)) is None:
        columns.doubt(_WHICH_UNITS)
    elif found == "utf-16" and not units:
        say("Offsets are read as UTF-16 units, in which an emoji counts twice (data.span_units).")
    return {"span_ends": ends, "span_units": found or ""}


def _shifted_by_line_ends(rows: Sequence[tuple[Any, str]], ends: str) -> list[str]:
    """The entities that cut a word, if fewer do once a line ends in one character, as it does in a browser."""
    spelled = [(value, text) for value, text in rows if "\r\n" in text]
    cut = list(filter(None, _faults(spelled, ends, "")))
    shown = [(value, text.replace("\r\n", "\n")) for value, text in spelled]
    return cut if len(cut) > 4 * len(_faults(shown, ends, "")) else []


def _units_of(rows: Sequence[tuple[Any, str]], ends: str) -> str | None:
    """The units in which clearly fewer entities are faulty. Empty if they make no difference, and None if in doubt."""
    differing = [
        row for row in rows if _ASTRAL.search(row[1]) and _placed(*row, ends, "utf-16") != _placed(*row, ends, "")
    ]
    counts = {units: len(_faults(differing, ends, units)) for units in _UNITS}
    best = min(counts, key=counts.__getitem__)
    return best if 4 * counts[best] < max(counts.values()) else None if differing else ""


def _faults(rows: Sequence[tuple[Any, str]], ends: str, units: str) -> list[str]:
    """The entities that cut a word, and an empty text for each that is not at its offsets."""
    found = []
    for value, text in rows:
        for (start, end, _), mention in _placed(value, text, ends, units):
            if not _fits(text, start, end, mention):
                found.append("")
            elif cuts_word(text, start) or cuts_word(text, end):
                found.append(text[start:end])
    return found


def _fits(text: str, start: int, end: int, mention: str | None) -> bool:
    """Label Studio spells a line break in a mention as a backslash and an n."""
    words = text[start:end].replace("\\n", " ").split() if 0 <= start < end <= len(text) else []
    return bool(words) and (mention is None or mention.replace("\\n", " ").split() == words)


def _placed(value: Any, text: str, ends: str, units: str) -> list[tuple[Span, str | None]]:
    """The entities with their mentions, by the places of characters. The middle of a character is no place."""
    found = _listed_spans(value, ends == "inclusive")
    if units != "utf-16" or not _ASTRAL.search(text):
        return found
    places = {unit: n for n, unit in enumerate(accumulate((1 + (char > "\uffff") for char in text), initial=0))}
    return [(Span(places.get(start, -1), places.get(end, -1), label), said) for (start, end, label), said in found]


def _listed_spans(value: Any, inclusive: bool) -> list[tuple[Span, str | None]]:
    if isinstance(value, dict) and not isinstance(value.get("entities"), list):
        return [
            (Span(first, last + 1, label), mention)
            for label, mentions in value.items()
            for mention, places in mentions.items()
            for first, last in places
        ]
    found: list[tuple[Span, str | None]] = []
    items: Any = value["entities"] if isinstance(value, dict) else as_list(value)  # the first is spaCy's
    for item in items:
        if isinstance(item, dict):
            start, end = next((item[one], item[other]) for one, other in _KEYS if one in item)
            types = next(item[key] for key in _TYPE_KEYS if key in item)
            mention = next((item[key] for key in _MENTION_KEYS if key in item), None)
        else:
            (start, end, types), mention = item, None
        found += [
            (Span(start, end + inclusive, str(name).strip()), mention)
            for name in (types if isinstance(types, list) else [types])
        ]
    return found


def cuts_word(text: str, place: int) -> bool:
    """Whether a place lies between two letters of a script that puts spaces between its words."""
    pair = text[max(place - 1, 0) : place + 1]
    return len(pair) == 2 and place > 0 and pair.isalnum() and max(pair) < "\u0e00"
