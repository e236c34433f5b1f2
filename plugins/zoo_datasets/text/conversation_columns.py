"""Which columns of a table hold a generative model's input, and which its answer."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from zoo_core import MissingLabels, UserError, column_name, say, shell_option
from zoo_datasets.tables.columns import Column, Columns, refuse_overlap
from zoo_datasets.text.messages import has_answer, listed_messages
from zoo_datasets.text.pair_tables import sentence_columns

_CHATS = ("messages", "conversations", "conversation")
_REQUESTS = ("prompt", "instruction", "question", "query", "problem")
_MATERIAL = ("input", "inputs", "context", "passage", "article", "document", "dialogue", "choices", "options")
"""What a request is about. It is read after the request."""
_INPUTS = ("input", "inputs", "input_text", "source", "source_text", "src", "article", "document", "dialogue", "user")
_TEXTS = ("text", "content", "sentence", "context")
"""These may as well be answers, so they are inputs only beside an answer's usual name."""
_ANSWERS = (
    *("completion", "response", "answer", "output", "output_text", "target", "target_text", "tgt", "trg"),
    *("summary", "highlights", "abstract", "solution", "reply", "assistant", "translation"),
)
_OTHER_ANSWERS = ("answers", "outputs", "targets", "responses", "summaries", "reference", "references", "label")
_OF_A_ROW = ("source", "user")
"""With few values, these say where a row is from."""
_SYSTEM = ("system_prompt", "system")
_ABOUT_A_TEXT = ("url", "meta", "metadata", "timestamp", "language", "lang", "author", "license", "source", "file")
_PREFERENCES = (("chosen", "rejected"), ("preferred_output", "non_preferred_output"))
_OPTIONAL = "input"  # Alpaca's rows may leave it out
KNOWN_NAMES = (*_CHATS, *_REQUESTS, *_INPUTS, *_TEXTS, *_ANSWERS, *_OTHER_ANSWERS, *_PREFERENCES[0])


class Layout(NamedTuple):
    """The columns that a table is read by."""

    sources: tuple[str, ...] = ()
    """One column of messages, or those whose texts make the user's turn."""
    target: str = ""
    """It is empty if the messages hold their answers."""
    text: str = ""
    """The column of plain text, in place of the others."""

    def options(self) -> dict[str, str]:
        return {"source": ",".join(self.sources), "target": self.target, "text": self.text}

    def __str__(self) -> str:
        if self.text:
            return f"'{self.text}' as plain text, all of which is learned and scored"
        sources = " and ".join(map(repr, self.sources))
        return f"{sources} as the input and '{self.target}' as the answer" if self.target else sources


def training_layout(columns: Columns, source: str, target: str, text: str) -> Layout:
    """Completes what the options name, and tells the user how the table is read."""
    names = _names_in(source, columns)
    sources = [name if name == _OPTIONAL and n else columns.named("source", name) for n, name in enumerate(names)]
    given = Layout(tuple(sources), columns.named("target", target), columns.named("text", text))
    found, is_guess = _completed(columns, given, labels=True)
    say(f"Reading {_described(columns, found)}.{_reversal(found) if is_guess else ''}")
    read = (*found.sources, found.target, found.text, system_column(columns, found), "references")
    if found.target and (unread := [column.name for column in columns.content(read) if column.kind == "prose"]):
        more = shell_option("data.source", ",".join([*found.sources, unread[0]]))
        say(f"The model is not shown {', '.join(map(repr, unread))}. {more} adds a column to its input.")
    return found


def layout_of(columns: Columns, source: str, target: str, text: str, *, labels: bool) -> Layout:
    """The run's columns if this table has them, and otherwise those that evidently stand for them."""
    stored = Layout(_names_in(source, columns), column_name(target), column_name(text))
    if stored.sources:
        stored = stored._replace(text="")
    elif stored.text and not labels:
        stored = Layout((stored.text,))
    if len(columns.names) == 2 and {*stored.sources, stored.target} == {"1", "2"}:
        stored = Layout((columns.named("source", source),), columns.named("target", target))
    has_sources = bool(stored.sources) and stored.sources[0] in columns
    if has_sources and (absent := [name for name in stored.sources if name not in columns and name != _OPTIONAL]):
        raise columns.ask("source", f"this model reads {' and '.join(stored.sources)}, and '{absent[0]}' is absent")
    has_target = stored.target in columns and columns.names != ["1"]
    text = stored.text if stored.text in columns else ""
    given = Layout(stored.sources if has_sources else (), stored.target if has_target else "", text)
    found, is_guess = _completed(columns, given, labels=labels)
    if is_guess and stored.target:
        raise columns.ask("source", f"this model reads {stored}, and no name here tells which is which")
    is_as_named = (
        found.sources == stored.sources and found.text == stored.text and (found.target == stored.target or not labels)
    )
    if not is_as_named and isinstance(columns.file, Path):
        note = _reversal(found) if is_guess else ""
        say(f"{columns.file.name}: reading {_described(columns, found)}.{note}", once=True)
    return found


def system_column(columns: Columns, layout: Layout) -> str:
    """The column of the system prompts. Beside a plain pair, one of single words names some other kind of system."""
    name = next((name for name in _SYSTEM if name in columns), _SYSTEM[-1])
    column = columns[name]
    is_other = column.kind in ("word", "number") and all(text.isascii() and " " not in text for text in column.texts)
    is_chat = bool({*layout.sources} & {*_CHATS, "instruction"}) or name != "system"
    return "" if layout.text or name in (*layout.sources, layout.target) or (is_other and not is_chat) else name


def holds_messages(column: Column) -> bool:
    """Whether a column is meant to hold messages. Those that are malformed are refused as their rows are read."""
    return any(map(listed_messages, column.values[:20])) or (column.name in _CHATS and column.kind == "nested")


def _names_in(source: str, columns: Columns) -> tuple[str, ...]:
    """Commas join several columns, unless they are part of one's name."""
    names = [source] if column_name(source) in columns else source.split(",")
    return tuple(filter(None, map(column_name, names)))


def _described(columns: Columns, layout: Layout) -> str:
    system = system_column(columns, layout)
    shown = layout._replace(sources=tuple(name for name in layout.sources if name in columns))
    text = str(shown)
    if not (shown.target or shown.text):
        text += " as conversations" if holds_messages(columns[shown.sources[0]]) else " as the input"
    return f"{text}, with '{system}' as the system prompt" if columns[system].values else text


def _reversal(layout: Layout) -> str:
    options = shell_option("data.source", layout.target), shell_option("data.target", layout.sources[0])
    has_text = "text" in (*layout.sources, layout.target)
    plain = " --set data.text=text reads that column as plain text." if has_text else ""
    return f" That is the file's order, and {' '.join(options)} reverses it.{plain}"


def _completed(columns: Columns, given: Layout, *, labels: bool) -> tuple[Layout, bool]:
    """Returns the whole layout, and whether only the order of the columns speaks for its direction."""
    refuse_overlap({"source": given.sources, "target": [given.target]})
    if given.text:
        return Layout(text=given.text), False
    if labels and not (given.target or given.sources):
        _refuse_preferences(columns)
        if text := _plain_text(columns):
            return Layout(text=text), False
    sources = given.sources or _usual_sources(columns, given.target, labels=labels)
    if not labels:
        return Layout(sources or _only_input(columns, given.target)), False
    if not sources and holds_messages(columns[given.target]):
        return Layout((given.target,)), False
    if given.target:
        return Layout(sources or (_other_side(columns, [given.target], "source"),), given.target), False
    if sources and _holds_answers(columns[sources[0]]):
        return Layout(sources), False
    target = _usual_target(columns, sources)
    if sources and not target and holds_messages(columns[sources[0]]):
        return Layout(sources), False  # each row is then refused, with its line
    if sources or target:
        sources = sources or (_other_side(columns, [target], "source"),)
        return Layout(sources, target or _other_side(columns, sources, "target")), False
    if len(pair := _candidates(columns, (), 2)) > 2:
        raise _ask_for_both(columns, pair)
    if len(pair) < 2:
        raise _no_answers(columns)
    return Layout((pair[0],), pair[1]), True


def _holds_answers(column: Column) -> bool:
    return any(has_answer(items) for items in map(listed_messages, column.values) if items)


def _refuse_preferences(columns: Columns) -> None:
    for good, bad in _PREFERENCES:
        if good in columns and bad in columns:
            has_input = holds_messages(columns[good]) or bool(columns.content([good, bad]))
            raise UserError(
                f"{columns.file} holds preferences, in '{good}' and '{bad}', and zoo learns from good answers alone. "
                f"To use only those in '{good}', add {shell_option('data.target' if has_input else 'data.text', good)}."
            )
    if "completion" in columns and "label" in columns and columns["label"].is_flag:
        raise UserError(
            f"{columns.file} marks each completion as good or bad in 'label', and zoo learns from good answers alone. "
            "Remove the bad ones. If all are to be learned, add --set data.target=completion."
        )


def _plain_text(columns: Columns) -> str:
    """The column of documents, if nothing but facts about them stands beside it."""
    others = [c for c in columns.content() if c.name not in _ABOUT_A_TEXT or (c.name == "source" and c.kind == "prose")]
    return others[0].name if len(others) == 1 and others[0].name in ("text", "content") else ""


def _usual_sources(columns: Columns, target: str, *, labels: bool) -> tuple[str, ...]:
    def filled(names: Sequence[str]) -> list[str]:
        return [name for name in names if name in columns and name != target and columns[name].values]

    chats = [name for name in filled(columns.names) if holds_messages(columns[name])]
    chats = [name for name in chats if name not in ("history", *_ANSWERS, *(n for pair in _PREFERENCES for n in pair))]
    if chats and not (target and filled(_REQUESTS)):
        return (_one_of(columns, [name for name in chats if name in _CHATS] or chats, "source"),)
    if requests := filled(_REQUESTS):
        request = _one_of(columns, requests, "source")
        material = filled(_MATERIAL)
        may_have_input = request == "instruction" and _OPTIONAL not in (*material, target)
        return (request, _OPTIONAL, *material) if may_have_input else (request, *material)
    has_answers = not labels or target or filled((*_ANSWERS, *_OTHER_ANSWERS))
    found = filled((*_INPUTS, *_TEXTS) if has_answers else _INPUTS)
    prose = [name for name in found if columns[name].kind == "prose"]
    found = prose or [name for name in found if not (name in _OF_A_ROW and columns[name].has_few_values(20))]
    return (_one_of(columns, found, "source"),) if found else ()


def _usual_target(columns: Columns, sources: Collection[str]) -> str:
    for names in (_ANSWERS, _OTHER_ANSWERS):
        if found := [name for name in names if name in columns and name not in sources]:
            return _one_of(columns, [name for name in found if columns[name].values] or found[:1], "target")
    return ""


def _candidates(columns: Columns, taken: Collection[str], count: int) -> list[str]:
    """The columns that could be an input or an answer. Numbers and dates can, if too few hold words."""
    taken = [*taken, *_SYSTEM, "history"]
    words = [name for name in sentence_columns(columns, taken, count) if not columns[name].is_constant]
    free = [columns[name] for name in columns.names if name not in (*taken, *columns.aside)]
    others = [column.name for column in free if column.values and not (column.is_id or column.kind == "row number")]
    return words if len(words) >= count else others


def _other_side(columns: Columns, taken: Sequence[str], option: str) -> str:
    if found := _candidates(columns, taken, 1):
        return _one_of(columns, found, option)
    if option == "target":
        raise _no_answers(columns)
    raise columns.ask("source", f"no column holds the input that '{taken[0]}' answers")


def _only_input(columns: Columns, target: str) -> tuple[str, ...]:
    """A file's only column of text is its input. A request's keys must say what they are."""
    found = _candidates(columns, [target, *_ANSWERS], 1) or [name for name in columns.names if name == "1"]
    if len(found) == 1 and isinstance(columns.file, Path):
        return (found[0],)
    raise columns.ask("source", f"the input could be {' or '.join(found)}" if found[1:] else "no name tells the input")


def _one_of(columns: Columns, found: Sequence[str], option: str) -> str:
    if len(found) > 1:
        raise columns.ask(option, f"the {'input' if option == 'source' else 'answer'} could be {' or '.join(found)}")
    return found[0]


def _ask_for_both(columns: Columns, found: Sequence[str]) -> UserError:
    return UserError(
        f"{columns.file} has texts in {', '.join(found)}. Say which is the input and which the answer with "
        "--set data.source=NAME --set data.target=NAME. Commas join several columns into one input."
    )


def _no_answers(columns: Columns) -> UserError:
    return MissingLabels(
        f"{columns.file} (it has {', '.join(columns.names)}, and no column of answers; data.source and data.target "
        "name the two sides, and data.text a column of plain text)"
    )
