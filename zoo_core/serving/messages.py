"""Bodies, responses and errors, as all three protocols use them."""

import asyncio
import json
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import orjson
from fastapi import Request, Response
from pydantic import BaseModel

from zoo_core.serving.limits import MEGABYTE, SMALL_BODY, Refusal

_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}, 503: {"Retry-After": "1"}}
_ERRORS = {
    401: "The API key is missing or wrong.",
    403: "The server has no key, and the request has a foreign Host or Origin.",
    404: "No model has that name.",
    413: "The request is over a limit.",
    429: "The queue is full.",
    503: "The models are still loading.",
}
T = TypeVar("T")

# One thread each, since more would only compete for the GIL. A photo does not queue behind bodies of many megabytes.
_MEDIUM, _LARGE = ThreadPoolExecutor(1, "zoo-medium"), ThreadPoolExecutor(1, "zoo-large")
_LONGEST_NOTICES = 2000
_ANSWER_BYTES = 1000  # a guess, between a label and a vector


def body_of(request: Request) -> bytes:
    """Returns the body, which the gate has read."""
    return request.scope["body"]


def to_json(value: Any) -> bytes:
    return orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS)


def json_list(items: Iterable[Any]) -> list[orjson.Fragment]:
    """Encoded one by one, since a single call for a long list would hold the GIL throughout."""
    return [orjson.Fragment(to_json(item)) for item in items]


def json_response(value: Any, status: int = 200) -> Response:
    return Response(to_json(value), status, _HEADERS.get(status), "application/json")


def with_notices(response: Response, notices: Sequence[str]) -> Response:
    """They go into a header, since the body of each route has a fixed form. Proxies refuse long headers."""
    while len(header := json.dumps(notices)) > _LONGEST_NOTICES:
        notices = [f"{notice[: len(notice) // 2]}..." for notice in notices[:8]]
    if notices:
        response.headers["Zoo-Notices"] = header
    return response


def error_response(path: str, refusal: Refusal) -> Response:
    if not path.startswith("/v1/"):
        return json_response({"error": _message_of(refusal)}, refusal.status)
    status, body = openai_error(refusal)
    return json_response(body, status)


def openai_error(refusal: Refusal) -> tuple[int, dict[str, Any]]:
    """Returns the status and the body that OpenAI would answer with."""
    status = 400 if refusal.status == 422 else refusal.status
    kind = "invalid_request_error" if status < 500 else "server_error"
    error = {"message": _message_of(refusal), "type": kind, "param": refusal.param, "code": refusal.code}
    return status, {"error": error}


def _message_of(refusal: Refusal) -> str:
    return str(refusal)[:2000].encode(errors="replace").decode()  # it may quote a client's input


def documented(schema: type[BaseModel], *other_types: str, bad_input: int = 422) -> dict[str, Any]:
    """Returns what OpenAPI says of a route that reads its own body."""
    whole = schema.model_json_schema()
    definitions = whole.pop("$defs", {})

    def inlined(part: Any) -> Any:
        if isinstance(part, dict) and "$ref" in part:
            return inlined(definitions[part["$ref"].rpartition("/")[2]])
        if isinstance(part, dict):
            return {key: inlined(value) for key, value in part.items()}
        return list(map(inlined, part)) if isinstance(part, list) else part

    content: dict[str, Any] = {"application/json": {"schema": inlined(whole)}} | {name: {} for name in other_types}
    errors = _ERRORS | {bad_input: "The model cannot take an input."}
    return {
        "openapi_extra": {"requestBody": {"required": True, "content": content}},
        "responses": {status: {"description": text} for status, text in sorted(errors.items())},
    }


async def offloaded(size: int, work: Callable[..., T], *arguments: Any) -> T:
    """Keeps work on `size` bytes off the event loop. Small work is done at once, which beats waking a thread.

    A thread helps only if it lets go of the GIL, so such work is written as many short calls, never as one long one.
    """
    if size <= SMALL_BODY:
        return work(*arguments)
    return await asyncio.get_running_loop().run_in_executor(_MEDIUM if size <= MEGABYTE else _LARGE, work, *arguments)


def response_size(rows: int) -> int:
    return rows * _ANSWER_BYTES
