"""The Open Inference Protocol over HTTP, which KServe and Triton speak, with Triton's binary tensors."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from fastapi import Depends, FastAPI, Request, Response
from pydantic import BaseModel, ConfigDict, Field

from zoo_core.data.dataset import Dataset
from zoo_core.serving import tensors
from zoo_core.serving.limits import Limits, Refusal
from zoo_core.serving.messages import (
    body_of,
    documented,
    json_response,
    offloaded,
    response_size,
    to_json,
    with_notices,
)
from zoo_core.serving.models import Answer, ServedModel
from zoo_core.serving.parsing import count_values, from_json, parsed
from zoo_core.serving.service import Service

_HEAD_LENGTH = "Inference-Header-Content-Length"
_VERSION = "1"
_EXAMPLE = {"inputs": [{"name": "text", "shape": [1], "datatype": "BYTES", "data": ["A fine film."]}]}
_TAGS: Any = ["Open Inference Protocol"]
_MOST_TENSORS = 4096
_OUTPUT_PARAMETERS = {"binary_data", "content_type"}  # the second tells MLServer's clients how to decode, and no more


class RequestedOutput(BaseModel):
    name: str
    parameters: dict[str, Any] | None = None


class InferenceRequest(BaseModel):
    model_config = ConfigDict(json_schema_extra={"examples": [_EXAMPLE]})  # type: ignore[list-item]

    id: str | None = None
    parameters: dict[str, Any] | None = None
    inputs: list[tensors.Tensor] = Field(min_length=1, max_length=_MOST_TENSORS)
    outputs: list[RequestedOutput] | None = Field(None, max_length=_MOST_TENSORS)


def add_routes(app: FastAPI, service: Service) -> None:
    async def infer(request: Request, name: str) -> Response:
        """The first axis of each input counts the rows."""
        model, content = service.model(name), body_of(request)
        length = request.headers.get(_HEAD_LENGTH, str(len(content)))
        if not (length.isdecimal() and len(length) < 20 and int(length) <= len(content)):
            raise Refusal(400, f"{_HEAD_LENGTH} must be the number of bytes of JSON at the start of the body.")
        body, inputs = await offloaded(len(content), _request, content, int(length), model, service.limits)
        answered = await service.answer(request, model, inputs)
        response = await offloaded(response_size(len(answered.answers)), _response, body, model, answered.answers)
        return with_notices(response, answered.notices)

    async def model_metadata(name: str) -> Response:
        """Returns the model's inputs and outputs."""
        return json_response(_metadata(service.model(name)))

    async def model_ready(name: str) -> Response:
        return json_response({"name": service.model(name).name, "ready": True})

    async def model_config(name: str) -> Response:
        """Returns the metadata in the form that Triton's clients ask for."""
        found = _metadata(service.model(name))
        inputs, outputs = (list(map(_as_triton_config, found[side])) for side in ("inputs", "outputs"))
        config = {"name": name, "platform": "zoo", "max_batch_size": 0, "input": inputs, "output": outputs}
        return json_response(config)

    async def known_version(version: str) -> None:
        if version != _VERSION:
            raise Refusal(404, f"There is no version {version}. Every model has only the version {_VERSION}.")

    body = documented(InferenceRequest, "application/octet-stream")
    unversioned, versioned = "/v2/models/{name}", "/v2/models/{name}/versions/{version}"
    for path, checks in ((unversioned, []), (versioned, [Depends(known_version)])):
        app.post(f"{path}/infer", tags=_TAGS, dependencies=checks, **body)(infer)
        app.get(path, tags=_TAGS, dependencies=checks)(model_metadata)
        app.get(f"{path}/ready", tags=_TAGS, dependencies=checks)(model_ready)
        app.get(f"{path}/config", tags=_TAGS, dependencies=checks)(model_config)

    @app.get("/v2", tags=_TAGS)
    async def server_metadata() -> Response:
        return json_response({"name": "zoo", "version": app.version, "extensions": ["binary_tensor_data"]})

    @app.get("/v2/health/live", tags=_TAGS)
    async def live() -> Response:
        return json_response({"live": True})

    @app.get("/v2/health/ready", tags=_TAGS)
    async def ready() -> Response:
        return json_response({"ready": True})

    @app.get("/v2/models", tags=_TAGS)
    async def model_names() -> Response:
        return json_response({"models": list(service.models)})

    @app.post("/v2/repository/index", tags=_TAGS)
    async def model_index() -> Response:
        return json_response([{"name": name, "version": _VERSION, "state": "READY"} for name in service.models])


def _metadata(model: ServedModel) -> dict[str, Any]:
    if model.kind == "numbers":
        datatype, shape = "FP32", [-1, len(model.description["columns"]) or -1]
    else:
        datatype, shape = "BYTES", [-1, 2] if model.kind == "pair" else [-1]
    inputs = [{"name": model.kind or "input", "datatype": datatype, "shape": shape}]
    outputs = [
        {"name": name, "datatype": tensors.datatype_of(array), "shape": [-1, *array.shape[1:]]}
        for name, array in _outputs([model.sample] if model.sample else []).items()
    ]
    return {"name": model.name, "versions": [_VERSION], "platform": "zoo", "inputs": inputs, "outputs": outputs}


def _as_triton_config(tensor: Mapping[str, Any]) -> dict[str, Any]:
    data_type = f"TYPE_{tensor['datatype'].replace('BYTES', 'STRING')}"
    return {"name": tensor["name"], "data_type": data_type, "dims": tensor["shape"]}


def _request(content: bytes, length: int, model: ServedModel, limits: Limits) -> tuple[InferenceRequest, list[Any]]:
    """Parses a request and its rows. `length` is that of the JSON, which binary tensors may follow."""
    body = parsed(content[:length], InferenceRequest, limits)
    tensors.check_sizes(body.inputs, limits)
    return body, _rows(tensors.decode(body.inputs, memoryview(content)[length:]), model, limits)


def _rows(arrays: Mapping[str, np.ndarray], model: ServedModel, limits: Limits) -> list[Any]:
    """One tensor holds whole inputs. Several are the columns of a table, or the two texts of a pair."""
    if len(arrays) == 1:
        ((name, array),) = arrays.items()
        values = _values(array, model.kind)
        values = _objects_if_json(values, limits) if model.kind in ("row", "choices") else values
        is_column = model.kind in ("row", "numbers") and Dataset.column_called(name, model.description["columns"])
        if not is_column or array.shape[1:] not in ((), (1,)) or any(isinstance(value, dict) for value in values):
            return values
    columns = {name: _values(array, "row" if model.kind == "numbers" else model.kind) for name, array in arrays.items()}
    if model.kind in ("text", "pair") and columns.keys() == {"text", "text_pair"}:
        return list(map(list, zip(columns["text"], columns["text_pair"], strict=True)))
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _values(array: np.ndarray, kind: str | None) -> list[Any]:
    if array.shape[1:] == (1,) and kind != "numbers":  # clients of Triton's batching models send [N, 1]
        array = array[:, 0]
    values = [value for piece in tensors.pieces(array) for value in _plain(piece, kind)]
    for length in reversed(array.shape[1:] if values else ()):
        values = [values[start : start + length] for start in range(0, len(values), length)]
    return values


def _plain(values: np.ndarray, kind: str | None) -> list[Any]:
    if values.dtype in (np.float16, np.float32) and kind == "row":
        return [float(str(number)) for number in values]  # 0.1 stays 0.1, or it could fall across a bucket's edge
    if values.dtype == object and kind != "image":
        return list(map(_text_if_possible, values))
    return values.tolist()


def _text_if_possible(value: Any) -> Any:
    with suppress(UnicodeDecodeError):
        return value.decode() if isinstance(value, bytes) else value
    return value


def _objects_if_json(rows: list[Any], limits: Limits) -> list[Any]:
    encoded = {n: row.encode() for n, row in enumerate(rows) if isinstance(row, str) and row.lstrip().startswith("{")}
    counts = {n: count_values(content) for n, content in encoded.items()}
    limits.check_values(sum(counts.values()))
    try:
        return [from_json(encoded[n], counts[n]) if n in encoded else row for n, row in enumerate(rows)]
    except ValueError as error:
        raise Refusal(422, f"A row is not valid JSON: {error}.") from None


def _outputs(answers: Sequence[Answer]) -> dict[str, np.ndarray]:
    """`answer` is the whole of each answer as JSON. The others repeat what fits in a tensor."""
    outputs = {"prediction": _prediction(answers)} if answers else {}
    if answers and all(isinstance(answer.get("probabilities"), dict) for answer in answers):
        names = answers[0]["probabilities"].keys()
        if all(answer["probabilities"].keys() == names for answer in answers):
            outputs["probabilities"] = _matrix([answer["probabilities"][name] for name in names] for answer in answers)
    if answers and all(isinstance(answer.get("sure"), bool) for answer in answers):
        outputs["sure"] = np.array([answer["sure"] for answer in answers])
    return outputs | {"answer": _as_json(answers)}


def _prediction(answers: Sequence[Answer]) -> np.ndarray:
    values = [answer["prediction"] for answer in answers]
    kinds = set(map(type, values))
    if kinds == {str}:
        return np.array(values, object)
    if len(kinds) == 1 and (dtype := {bool: np.bool_, int: np.int64, float: np.float32}.get(type(values[0]))):
        return np.array(values, dtype)
    # A list of labels may be numbers too, but it is no vector.
    are_alike = kinds == {list} and "probabilities" not in answers[0] and len(set(map(len, values))) == 1
    if are_alike and values[0] and all(type(number) is float for vector in values for number in vector):
        return _matrix(values)
    return _as_json(values)


def _matrix(rows: Iterable[Sequence[float]]) -> np.ndarray:
    return np.stack([np.array(row, np.float32) for row in rows])


def _as_json(values: Sequence[Any]) -> np.ndarray:
    return np.array([to_json(value).decode() for value in values], object)


def _response(body: InferenceRequest, model: ServedModel, answers: Sequence[Answer]) -> Response:
    # A request of no rows gets the same outputs as any other, with no rows in them.
    shown = answers or [model.sample or {"prediction": None}]
    outputs = {name: array[: len(answers)] for name, array in _outputs(shown).items()}
    heads: list[dict[str, Any]] = []
    binary: list[bytes] = []
    all_binary = (body.parameters or {}).get("binary_data_output", False)
    for wanted in body.outputs or [RequestedOutput(name=name) for name in outputs]:
        parameters = wanted.parameters or {}
        if wanted.name not in outputs:
            raise Refusal(422, f"There is no output '{wanted.name}'. This model gives: {', '.join(outputs)}.")
        if unknown := parameters.keys() - _OUTPUT_PARAMETERS:
            raise Refusal(422, f"An output's parameter '{min(unknown)}' is not supported. Leave it out.")
        if any(head["name"] == wanted.name for head in heads):
            raise Refusal(422, f"The output '{wanted.name}' is asked for twice.")
        is_binary = parameters.get("binary_data", all_binary)
        head, content = tensors.encode(wanted.name, outputs[wanted.name], binary=is_binary)
        heads.append(head)
        if is_binary:
            binary.append(content)
    whole = {"model_name": model.name, "model_version": _VERSION, "outputs": heads}
    if body.id is not None:
        whole["id"] = body.id
    if not binary:
        return json_response(whole)
    start = to_json(whole)
    return Response(
        b"".join([start, *binary]), headers={_HEAD_LENGTH: str(len(start))}, media_type="application/octet-stream"
    )
