"""Makes a conversation of each row of a table."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Literal

from zoo_core import MissingLabels, UserError, say
from zoo_datasets.tables.columns import Columns
from zoo_datasets.tables.dataset import shortened
from zoo_datasets.tables.rows import Row, as_list, is_blank
from zoo_datasets.text.conversation_columns import Layout, holds_messages, system_column
from zoo_datasets.text.messages import Message, history_of, listed_messages, messages_of, no_tools, spelled
from zoo_datasets.text.references import LIST_NAMES, listed_answers
from zoo_datasets.text.turns import Conversation, Turn

Incomplete = Literal["refuse", "skip", "keep"]
_MEDIA = ("image", "images", "audio", "audios", "video", "videos")
_ROWS_TO_TELL = 200
_SKIP = "--set data.incomplete=skip"
_LISTED = (
    "the lists in {} are read as several right answers, of which the first is learned and all count in a score. "
    "If a whole list is the answer, write it as a text"
)


class RowReader:
    def __init__(self, columns: Columns, layout: Layout, incomplete: Incomplete = "refuse") -> None:
        """`columns` are those of the table's first rows."""
        self._layout, self._incomplete, self._system = layout, incomplete, system_column(columns, layout)
        self._is_chat = holds_messages(columns[layout.sources[0]])
        self._notes = Counter[str]()

    def to_answer(self, row: Row) -> Conversation:
        """What a row asks. If its messages end with their answer, that is what the model is to write."""
        messages = self._before(row)
        if messages[1:] and messages[-1].role == "assistant":
            messages.pop()
        return Conversation(row.where, _turns(messages), row=row)

    def answered(self, rows: Iterable[Row], path: Path) -> Iterator[Conversation]:
        """The rows with their answers. It counts those that it leaves out or shortens, and says so at the end."""
        read = ((row, *self._whole(row)) for row in rows)
        top = list(islice(read, _ROWS_TO_TELL))
        has_answers = any(each.role == "assistant" and each.content.strip() for _, found, _ in top for each in found)
        if top and not has_answers and self._incomplete == "refuse":
            raise self._unanswered(top[0][0])
        for row, messages, references in chain(top, read):
            if kept := self._complete(messages, row):
                has_answers = True
                *before, answer = kept
                unlearned = (n for n, each in enumerate(before) if each.role == "assistant" and not each.is_learned)
                yield Conversation(row.where, _turns(before), answer.content, references, row, frozenset(unlearned))
        if top and not has_answers:
            raise self._unanswered(top[0][0])
        for note, count in self._notes.items():
            say(f"{path.name}: {note.format(f'{count:,} row' + ('' if count == 1 else 's'))}.", once=True)

    def _unanswered(self, first: Row) -> MissingLabels:
        lack = f"'{self._layout.target}' is empty" if self._layout.target else "no message is the assistant's"
        return MissingLabels(f"{first.where} and on ({lack})")

    def _before(self, row: Row) -> list[Message]:
        """The system prompt, the history, and the row's input or its messages."""
        first, *others = self._layout.sources
        if first not in row.cells:
            raise UserError(f"{row.where} has no '{first}', only {', '.join(row.cells)}. Mend or remove that row.")
        if items := listed_messages(row.cells[first]):
            self._refuse_extras(row)
            messages = messages_of(items, row.where)
        elif self._is_chat and not is_blank(row.cells[first]):
            raise UserError(
                f"{row.where}: '{first}' is {shortened(repr(row.cells[first]), 60)}. "
                'Give a list of messages, such as [{"role": "user", "content": "..."}].'
            )
        else:
            texts = [spelled(row.cells.get(name), row.where) for name in (first, *others)]
            messages = [Message("user", "\n\n".join(filter(str.strip, texts)))]
        if "history" in row.cells and "history" not in (*self._layout.sources, self._layout.target):
            messages = history_of(row.cells["history"], row.where) + messages
        if messages[0].role != "system":
            messages.insert(0, Message("system", spelled(row.cells.get(self._system), row.where)))
        return [each for each in messages if each.role != "system" or each.content.strip()] or [Message("user", "")]

    def _refuse_extras(self, row: Row) -> None:
        def has(name: str) -> bool:
            return not is_blank(cell := row.cells.get(name)) and as_list(cell) != []

        if has("tools") or has("functions"):
            raise no_tools(row.where)
        if media := next(filter(has, _MEDIA), None):
            raise UserError(f"{row.where} has '{media}', and zoo's models read only text. Remove such rows.")

    def _whole(self, row: Row) -> tuple[list[Message], tuple[str, ...]]:
        """All of a row's messages, and its references if it has several."""
        before, target = self._before(row), self._layout.target
        if not target:
            return before, ()
        if self._is_chat:  # of a prompt and its completion, only the completion is learned
            before = [each._replace(is_learned=False) for each in before]
        if items := listed_messages(row.cells.get(target)):
            after = messages_of(items, row.where)
            repeats_prompt = any(each[:2] == before[-1][:2] for each in after)
            system = [each for each in before[:1] if each.role == "system" != after[0].role]
            return (system if repeats_prompt else before) + after, ()
        # Beside a list of words, another list is their tags or their translation.
        is_parallel = not self._is_chat and isinstance(row.cells[self._layout.sources[0]], list)
        listed = None if is_parallel and target not in LIST_NAMES else listed_answers(row, target)
        texts = [spelled(each, row.where) for each in ([row.cells.get(target)] if listed is None else listed)]
        answer = next(filter(str.strip, texts), "")
        if answer in (further := listed_answers(row, "references") or ()):  # otherwise they may be citations
            texts += [spelled(each, row.where) for each in further]
        references = tuple(dict.fromkeys(filter(str.strip, texts)))
        if listed and references[1:]:
            self._notes[_LISTED] += 1
        return [*before, Message("assistant", answer)], references if references[1:] else ()

    def _complete(self, messages: list[Message], row: Row) -> list[Message]:
        """The messages up to the last answer that is learned, or none if the row is left out."""
        if messages[-1].role != "assistant" and self._incomplete == "refuse":
            raise UserError(
                f"{row.where}: the conversation ends with the {messages[-1].role}'s turn, which has no answer. "
                f"Add one, or add {_SKIP} to leave such turns out."
            )
        last = max((n for n, each in enumerate(messages) if each.role == "assistant" and each.is_learned), default=0)
        kept = messages[: last + 1]
        if not last:
            fault = "no answer to learn follows an input"
        elif self._incomplete != "keep" and (empty := [each for each in kept if not each.content.strip()]):
            fault = f"{self._name_of(empty[-1], kept)} is empty"
        else:
            if messages[-1].role != "assistant":
                self._notes["left out the last turn of {}, which has no answer"] += 1
            return kept
        if self._incomplete == "refuse":
            keep = " If it is meant to be empty, add --set data.incomplete=keep." if last else ""
            raise UserError(f"{row.where}: {fault}. Mend the row, or add {_SKIP} to leave such rows out.{keep}")
        self._notes["left out {} with no input or no answer"] += 1
        return []

    def _name_of(self, message: Message, among: Sequence[Message]) -> str:
        if self._layout.target and message is among[-1]:
            return f"the answer, '{self._layout.target}',"
        if self._is_chat or message is not among[-2]:
            return f"a message of the {message.role}"
        return f"the input, '{self._layout.sources[0]}',"


def _turns(messages: Iterable[Message]) -> tuple[Turn, ...]:
    return tuple(Turn(each.role, each.content) for each in messages)
