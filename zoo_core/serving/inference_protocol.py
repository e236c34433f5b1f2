"""The Open Inference Protocol over HTTP, which KServe and Triton speak, with Triton's binary tensors."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import orjson
from fastapi import Depends, FastAPI, Request, Response
from pydantic import BaseModel, ConfigDict, Field

from zoo_core.serving import tensors
from zoo_core.serving.limits import Refusal
from zoo_core.serving.messages import documented, json_response, parsed, to_json
from zoo_core.serving.models import Answer, ServedModel
from zoo_core.serving.service import Service

_HEAD_LENGTH = "Inference-Header-Content-Length"
_VERSION = "1"
_EXAMPLE = {"inputs": [{"name": "text", "shape": [1], "datatype": "BYTES", "data": ["A fine film."]}]}
_TAGS: Any = ["Open Inference Protocol"]


class Output(BaseModel):
    name: str
    parameters: dict[str, Any] | None = None


class Inference(BaseModel):
    model_config = ConfigDict(json_schema_extra={"examples": [_EXAMPLE]})  # type: ignore[list-item]

    id: str | None = None
    parameters: dict[str, Any] | None = None
    inputs: list[tensors.Tensor] = Field(min_length=1)
    outputs: list[Output] | None = None


def add_routes(app: FastAPI, service: Service) -> None:
    async def infer(request: Request, name: str) -> Response:
        """The first axis of each input counts the rows."""
        model, content = service.model(name), await request.body()
        length = request.headers.get(_HEAD_LENGTH, str(len(content)))
        if not (length.isdecimal() and len(length) < 20 and int(length) <= len(content)):
            raise Refusal(400, f"{_HEAD_LENGTH} must be the number of bytes of JSON at the start of the body.")
        body = parsed(content[: int(length)], Inference)
        inputs = _rows(tensors.decode(body.inputs, content[int(length) :]), model, service.limits.rows)
        return _response(body, model, _outputs((await service.answer(request, model, inputs)).answers))

    async def model_metadata(name: str) -> Response:
        """The model's inputs and outputs."""
        return json_response(_metadata(service.model(name)))

    async def model_ready(name: str) -> Response:
        return json_response({"name": service.model(name).name, "ready": True})

    async def model_config(name: str) -> Response:
        """The metadata again, as Triton's clients ask for it."""
        found = _metadata(service.model(name))
        ends = {
            side: [
                {
                    "name": end["name"],
                    "data_type": f"TYPE_{end['datatype'].replace('BYTES', 'STRING')}",
                    "dims": end["shape"],
                }
                for end in found[f"{side}s"]
            ]
            for side in ("input", "output")
        }
        return json_response({"name": name, "platform": "zoo", "max_batch_size": 0, **ends})

    async def known_version(version: str) -> None:
        if version != _VERSION:
            raise Refusal(404, f"There is no version {version}. Every model has only the version {_VERSION}.")

    for model, checks in (
        ("/v2/models/{name}", []),
        ("/v2/models/{name}/versions/{version}", [Depends(known_version)]),
    ):
        app.post(
            f"{model}/infer", tags=_TAGS, dependencies=checks, **documented(Inference, "application/octet-stream")
        )(infer)
        for path, route in (
            (model, model_metadata),
            (f"{model}/ready", model_ready),
            (f"{model}/config", model_config),
        ):
            app.get(path, tags=_TAGS, dependencies=checks)(route)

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
    about = model.description
    if model.kind == "numbers":
        inputs = [("numbers", "FP32", [-1, len(about["columns"]) or -1])]
    else:
        inputs = [(model.kind or "input", "BYTES", [-1, 2] if model.kind == "pair" else [-1])]
    outputs = [
        (name, tensors.datatype_of(array), [-1, *array.shape[1:]])
        for name, array in _outputs([model.sample] if model.sample else []).items()
    ]
    ends = {
        side: [dict(zip(("name", "datatype", "shape"), end, strict=True)) for end in own]
        for side, own in (("inputs", inputs), ("outputs", outputs))
    }
    return {"name": model.name, "versions": [_VERSION], "platform": "zoo", **ends}


def _rows(arrays: Mapping[str, np.ndarray], model: ServedModel, most: int) -> list[Any]:
    """One tensor holds whole inputs. Several are the columns of a table, or the two texts of a pair."""
    if len(counts := {array.shape[:1] for array in arrays.values()}) > 1 or counts == {()}:
        raise Refusal(422, "The first axis of each input counts the rows, so it must be the same in all of them.")
    if (count := counts.pop()[0]) > most:
        raise Refusal(413, f"The request has {count:,} rows, and the limit is {most:,}. Split it.")
    columns = {name: _values(array, model.kind) for name, array in arrays.items()}
    is_one_column = model.kind == "row" and list(arrays) == model.description["columns"]
    if len(columns) == 1 and not is_one_column:
        (values,) = columns.values()
        return list(map(_object_if_json, values)) if model.kind in ("row", "choices") else values
    if model.kind in ("text", "pair") and columns.keys() == {"text", "text_pair"}:
        return list(map(list, zip(columns["text"], columns["text_pair"], strict=True)))
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _values(array: np.ndarray, kind: str | None) -> list[Any]:
    if array.shape[1:] == (1,) and kind != "numbers":  # clients of Triton's batching models send [N, 1]
        array = array[:, 0]
    if array.dtype in (np.float16, np.float32) and kind == "row":
        array = array.astype(str).astype(float)  # 0.1 as it was written, or it could fall across a bucket's edge
    if array.dtype == object and kind != "image":
        array = np.frompyfunc(_text_if_possible, 1, 1)(array)
    return array.tolist()


def _text_if_possible(value: Any) -> Any:
    with suppress(UnicodeDecodeError):
        return value.decode() if isinstance(value, bytes) else value
    return value


def _object_if_json(value: Any) -> Any:
    if not (isinstance(value, str) and value.lstrip().startswith("{")):
        return value
    try:
        return orjson.loads(value)
    except orjson.JSONDecodeError as error:
        raise Refusal(422, f"A row is not valid JSON: {error}.") from None


def _outputs(answers: Sequence[Answer]) -> dict[str, np.ndarray]:
    """`answer` is the whole of each answer as JSON. The others repeat what fits in a tensor."""
    outputs = {"prediction": _prediction(answers)} if answers else {}
    if answers and all(isinstance(answer.get("probabilities"), dict) for answer in answers):
        names = answers[0]["probabilities"].keys()
        if all(answer["probabilities"].keys() == names for answer in answers):
            table = [[answer["probabilities"][name] for name in names] for answer in answers]
            outputs["probabilities"] = np.array(table, np.float32)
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
        return np.array(values, np.float32)
    return _as_json(values)


def _as_json(values: Sequence[Any]) -> np.ndarray:
    return np.array([to_json(value).decode() for value in values], object)


def _response(body: Inference, model: ServedModel, outputs: Mapping[str, np.ndarray]) -> Response:
    heads: list[dict[str, Any]] = []
    binary: list[bytes] = []
    all_binary = (body.parameters or {}).get("binary_data_output", False)
    for wanted in body.outputs or [Output(name=name) for name in outputs]:
        parameters = wanted.parameters or {}
        if wanted.name not in outputs:
            raise Refusal(422, f"There is no output '{wanted.name}'. This model gives: {', '.join(outputs)}.")
        if unknown := parameters.keys() - {"binary_data"}:
            raise Refusal(422, f"An output's parameter '{min(unknown)}' is not supported. Leave it out.")
        if any(head["name"] == wanted.name for head in heads):
            raise Refusal(422, f"The output '{wanted.name}' is asked for twice.")
        head, content = tensors.encode(
            wanted.name, outputs[wanted.name], binary=parameters.get("binary_data", all_binary)
        )
        heads.append(head)
        binary += [content] if "parameters" in head else []
    whole = {"model_name": model.name, "model_version": _VERSION, "outputs": heads}
    whole |= {} if body.id is None else {"id": body.id}
    if not binary:
        return json_response(whole)
    start = to_json(whole)
    return Response(
        b"".join([start, *binary]), headers={_HEAD_LENGTH: str(len(start))}, media_type="application/octet-stream"
    )
