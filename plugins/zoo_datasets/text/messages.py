"""Reads the messages that a cell holds, in the layouts of OpenAI, ShareGPT and Alpaca."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from zoo_core import UserError
from zoo_datasets.tables.dataset import shortened
from zoo_datasets.tables.rows import as_json, as_list
from zoo_datasets.text.examples import checked_text

Role = Literal["system", "user", "assistant"]
_ROLES: Mapping[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "human": "user",
    "assistant": "assistant",
    "gpt": "assistant",
    "chatgpt": "assistant",
    "bard": "assistant",
    "bing": "assistant",
    "bot": "assistant",
    "model": "assistant",
}
_TOOL_ROLES = ("tool", "function", "function_call", "function_response", "observation", "ipython")
_TEXT_PARTS = ("text", "input_text", "output_text")
_SPELLED_LIST = re.compile(r"\s*\[\s*\{")
_EXAMPLE = '{"role": "user", "content": "..."}'


class Message(NamedTuple):
    role: Role
    content: str
    is_learned: bool = True
    """Whether training learns it, if it is the assistant's."""


def listed_messages(cell: Any) -> list[Any] | None:
    """The items of a cell that holds messages, also where a CSV file spells them. Otherwise None."""
    if isinstance(cell, Mapping):
        cell = cell.get("messages")
    if isinstance(cell, str) and not _SPELLED_LIST.match(cell):
        return None
    items = as_list(cell.tolist() if isinstance(cell, np.ndarray) else cell)
    return items if items and any(map(_is_message, items)) else None


def _is_message(item: Any) -> bool:
    return isinstance(item, Mapping) and (item.keys() >= {"role", "content"} or item.keys() >= {"from", "value"})


def has_answer(items: Sequence[Any]) -> bool:
    """Whether a list of messages ends with the assistant's."""
    return isinstance(items[-1], Mapping) and _ROLES.get(_speaker(items[-1])) == "assistant"


def messages_of(items: Sequence[Any], where: str) -> list[Message]:
    return [_message(item, f"{where}, message {number}") for number, item in enumerate(items, 1)]


def history_of(cell: Any, where: str) -> list[Message]:
    """Alpaca's earlier exchanges, as pairs or as messages. A cell that holds no list is no such history."""
    if items := listed_messages(cell):
        return messages_of(items, where)
    found = []
    for pair in as_list(cell.tolist() if isinstance(cell, np.ndarray) else cell) or ():
        if not isinstance(pair, list | tuple | np.ndarray) or len(pair) != 2:
            raise UserError(f'{where}: the history has {shortened(repr(pair), 40)}. Give pairs: ["input", "answer"].')
        found += [Message("user", spelled(pair[0], where)), Message("assistant", spelled(pair[1], where))]
    return found


def spelled(cell: Any, where: str) -> str:
    """A cell as the text that a model reads or writes. A null is empty, and a structure is JSON."""
    value = cell if isinstance(cell, str) else as_json(cell)
    if isinstance(value, bool | list | tuple | dict):
        value = json.dumps(value, ensure_ascii=False, default=str)
    return "" if cell is None else checked_text(cell if value is None else value, where)


def no_tools(where: str) -> UserError:
    return UserError(
        f"{where} uses tools, and zoo's models read and write only text. Remove such rows, or write each call and its "
        "result as the content of an assistant's and a user's message."
    )


def _speaker(item: Mapping[str, Any]) -> str:
    return str(item.get("role") or item.get("from") or "").strip().lower()


def _message(item: Any, where: str) -> Message:
    if not isinstance(item, Mapping) or not (speaker := _speaker(item)):
        raise UserError(f"{where} has no role: it is {shortened(repr(item), 60)}. Write it as {_EXAMPLE}.")
    if speaker in _TOOL_ROLES or item.get("tool_calls") or item.get("function_call"):
        raise no_tools(where)
    if speaker not in _ROLES:
        raise UserError(f"{where} has the role '{shortened(speaker, 40)}'. Change it to system, user or assistant.")
    if "content" not in item and "value" not in item:
        raise UserError(f"{where} has no content. Write it as {_EXAMPLE}.")
    if (weight := item.get("weight")) not in (None, 0, 1):
        raise UserError(f"{where} has the weight {weight!r}. Give 1 to learn the message, or 0 not to.")
    content = item.get("value") if item.get("content") is None else item["content"]
    if isinstance(content, list | tuple | np.ndarray):
        content = "\n".join(_text_of_part(part, where) for part in content)
    return Message(_ROLES[speaker], spelled(content, where), weight != 0)


def _text_of_part(part: Any, where: str) -> str:
    if isinstance(part, str):
        return part
    kind = part.get("type") if isinstance(part, Mapping) else None
    if kind in ("tool_use", "tool_result"):
        raise no_tools(where)
    if kind not in _TEXT_PARTS or not isinstance(part.get("text"), str):
        found = f"a part of the type '{kind}'" if kind and kind not in _TEXT_PARTS else "a part with no text"
        raise UserError(f"{where} has {found}, and zoo's models read only text. Remove that part, or the row.")
    return part["text"]
