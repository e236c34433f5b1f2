"""OpenAI's API for embeddings."""

import base64
from typing import Any, Literal

import numpy as np
from fastapi import FastAPI, Request, Response
from pydantic import BaseModel, ConfigDict, Field

from zoo_core.inference.remarks import MARKS
from zoo_core.serving.limits import Refusal
from zoo_core.serving.messages import (
    body_of,
    documented,
    json_list,
    json_response,
    offloaded,
    response_size,
    with_notices,
)
from zoo_core.serving.parsing import parsed
from zoo_core.serving.service import Service
from zoo_core.serving.slices import Answered


class EmbeddingRequest(BaseModel):
    """Other fields are ignored, since clients send those of many providers."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"model": "NAME", "input": ["A text."]}]})

    input: str | list[Any] = Field(description="A text, or a list of texts.")
    model: str | None = None
    encoding_format: Literal["float", "base64"] | None = None
    dimensions: int | None = Field(None, description="If it is given, it must be the model's own.")
    input_type: Literal["query", "search_query", "document", "search_document", "passage"] | None = Field(
        None, description="For a model with prompts, whether the texts are queries or documents."
    )


def add_routes(app: FastAPI, service: Service) -> None:
    @app.post("/v1/embeddings", tags=["OpenAI"], **documented(EmbeddingRequest, bad_input=400))
    async def embeddings(request: Request) -> Response:
        """Returns one vector for each text."""
        content = body_of(request)
        body = await offloaded(len(content), parsed, content, EmbeddingRequest, service.limits)
        model, texts = service.model(body.model), [body.input] if isinstance(body.input, str) else body.input
        if not model.dimensions:
            raise Refusal(400, f"{model.name} does not turn a text into one vector. Use POST /predict.")
        if not all(isinstance(text, str) for text in texts[: service.limits.rows]):  # more are refused anyway
            raise Refusal(
                400,
                "Send texts. Token ids from another tokenizer would mean other words to this model. In LangChain, "
                "give OpenAIEmbeddings check_embedding_ctx_length=False.",
            )
        if body.dimensions not in (None, model.dimensions):
            raise Refusal(400, f"{model.name}'s vectors have {model.dimensions} dimensions. Leave out `dimensions`.")
        role = "query" if "query" in (body.input_type or "") else "document"
        if body.input_type and role in model.roles:
            service.limits.check_rows(len(texts))
            texts = [{role: text} for text in texts]
        answered = await service.answer(request, model, texts, tokens=True)
        response = await offloaded(response_size(len(texts)), _response, answered, model.name, body.encoding_format)
        return with_notices(response, answered.notices)


def _response(answered: Answered, model: str, format: str | None) -> Response:
    data = json_list(
        {"object": "embedding", "index": index, "embedding": _encoded(answer["prediction"], format)}
        | {mark: answer[mark] for mark in MARKS if answer.get(mark)}
        for index, answer in enumerate(answered.answers)
    )
    usage = {"prompt_tokens": answered.tokens, "total_tokens": answered.tokens}
    return json_response({"object": "list", "data": data, "model": model, "usage": usage})


def _encoded(vector: list[float], format: str | None) -> Any:
    return base64.b64encode(np.array(vector, "<f4").tobytes()).decode() if format == "base64" else vector
