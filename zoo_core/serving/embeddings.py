"""OpenAI's API for embeddings."""

import base64
import time
from typing import Any, Literal

import numpy as np
from fastapi import FastAPI, Request, Response
from pydantic import BaseModel, ConfigDict, Field

from zoo_core.serving.limits import Refusal
from zoo_core.serving.messages import documented, json_response, parsed
from zoo_core.serving.service import Service


class Embedding(BaseModel):
    model_config = ConfigDict(extra="forbid", json_schema_extra={"examples": [{"model": "NAME", "input": ["A text."]}]})

    input: str | list[Any] = Field(description="A text, or a list of texts.")
    model: str | None = None
    encoding_format: Literal["float", "base64"] | None = None
    dimensions: int | None = Field(None, description="If it is given, it must be the model's own.")
    user: str | None = Field(None, description="It has no effect on the answer.")


def add_routes(app: FastAPI, service: Service) -> None:
    started = int(time.time())

    @app.post("/v1/embeddings", tags=["OpenAI"], **documented(Embedding))
    async def embeddings(request: Request) -> Response:
        """One vector for each text."""
        body = parsed(await request.body(), Embedding)
        model, texts = service.model(body.model), [body.input] if isinstance(body.input, str) else body.input
        if not model.dimensions:
            raise Refusal(422, f"{model.name} does not turn a text into one vector. Use POST /predict.")
        if not all(isinstance(text, str) for text in texts):
            raise Refusal(422, "Send texts. Token ids from another tokenizer would mean other words to this model.")
        if body.dimensions not in (None, model.dimensions):
            raise Refusal(422, f"{model.name}'s vectors have {model.dimensions} dimensions. Leave out `dimensions`.")
        answers, tokens = await service.answer(request, model, texts, tokens=True)
        data = [
            {"object": "embedding", "index": index, "embedding": _encoded(answer["prediction"], body.encoding_format)}
            | ({"truncated": True} if answer.get("truncated") else {})
            for index, answer in enumerate(answers)
        ]
        usage = {"prompt_tokens": tokens, "total_tokens": tokens}
        return json_response({"object": "list", "data": data, "model": model.name, "usage": usage})

    @app.get("/v1/models", tags=["OpenAI"])
    async def model_list() -> Response:
        """The names that `model` may have."""
        data = [{"id": name, "object": "model", "created": started, "owned_by": "zoo"} for name in service.models]
        return json_response({"object": "list", "data": data})


def _encoded(vector: list[float], format: str | None) -> Any:
    return base64.b64encode(np.array(vector, "<f4").tobytes()).decode() if format == "base64" else vector
