"""JSON in and out, as all three protocols use it."""

from typing import Any, TypeVar

import orjson
from fastapi import Response
from pydantic import BaseModel, ValidationError

from zoo_core.serving.limits import Refusal

Body = TypeVar("Body", bound=BaseModel)

_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}
_ERRORS = {
    401: "The API key is missing or wrong.",
    404: "No model has that name.",
    413: "The request is over a limit.",
    422: "The model cannot take an input.",
    429: "The queue is full.",
}


def to_json(value: Any) -> bytes:
    return orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS)


def json_response(value: Any, status: int = 200) -> Response:
    return Response(to_json(value), status, _HEADERS.get(status), "application/json")


def error_response(path: str, status: int, message: str) -> Response:
    message = message[:2000].encode(errors="replace").decode()  # it may quote a client's input
    if not path.startswith("/v1/"):
        return json_response({"error": message}, status)
    kind = "invalid_request_error" if status < 500 else "server_error"
    return json_response({"error": {"message": message, "type": kind, "param": None, "code": None}}, status)


def parsed(content: bytes, schema: type[Body]) -> Body:
    try:
        return schema.model_validate(orjson.loads(content))
    except orjson.JSONDecodeError as error:
        raise Refusal(400, f"The body is not JSON: {error}.") from None
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        problem = f"{'.'.join(map(str, first['loc']))}: {first['msg']}." if first["loc"] else "It is not an object."
        example = to_json(schema.model_json_schema()["examples"][0]).decode()
        raise Refusal(422, f"The body is not as expected. {problem} Send, for example: {example}") from None


def documented(schema: type[BaseModel], *other_types: str) -> dict[str, Any]:
    """What OpenAPI says of a route that reads its own body."""
    whole = schema.model_json_schema()
    definitions = whole.pop("$defs", {})

    def inlined(part: Any) -> Any:
        if isinstance(part, dict) and "$ref" in part:
            return inlined(definitions[part["$ref"].rpartition("/")[2]])
        if isinstance(part, dict):
            return {key: inlined(value) for key, value in part.items()}
        return list(map(inlined, part)) if isinstance(part, list) else part

    content: dict[str, Any] = {"application/json": {"schema": inlined(whole)}} | {name: {} for name in other_types}
    return {
        "openapi_extra": {"requestBody": {"required": True, "content": content}},
        "responses": {status: {"description": text} for status, text in _ERRORS.items()},
    }
