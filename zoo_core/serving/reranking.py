"""Cohere's API for reranking."""

import uuid
from typing import Any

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

_EXAMPLE: Any = {
    "model": "NAME",
    "query": "Where is the mill?",
    "documents": ["By the river.", "It rains."],
    "top_n": 1,
}


class RerankRequest(BaseModel):
    """Other fields are ignored, since clients send those of many providers."""

    model_config = ConfigDict(json_schema_extra={"examples": [_EXAMPLE]})

    query: str
    documents: list[Any] = Field(description="Texts, or objects with a `text`.")
    model: str | None = None
    top_n: int | None = Field(None, ge=1, description="How many results to return. Unset, all.")
    return_documents: bool | None = None
    rank_fields: list[str] | None = Field(None, description="The fields of an object to read, in place of `text`.")


def add_routes(app: FastAPI, service: Service) -> None:
    @app.post("/v2/rerank", tags=["Cohere"], **documented(RerankRequest, bad_input=400))
    @app.post("/v1/rerank", tags=["Cohere"], **documented(RerankRequest, bad_input=400))
    async def rerank(request: Request) -> Response:
        """Returns the documents' places with their scores for the query, the highest first."""
        content = body_of(request)
        body = await offloaded(len(content), parsed, content, RerankRequest, service.limits)
        model = service.model(body.model)
        if not model.scores_pairs:
            raise Refusal(400, f"{model.name} does not give a query and a document one score. Use POST /predict.")
        service.limits.check_rows(len(body.documents))
        texts = [_text_of(document, body.rank_fields or ["text"], at) for at, document in enumerate(body.documents)]
        answered = await service.answer(request, model, [[body.query, text] for text in texts])
        return with_notices(await offloaded(response_size(len(texts)), _response, answered, body), answered.notices)


def _text_of(document: Any, fields: list[str], index: int) -> str:
    if isinstance(document, str):
        return document
    if isinstance(document, dict) and all(isinstance(document.get(name), str) for name in fields):
        return "\n".join(document[name] for name in fields)
    wanted = " and ".join(f"`{name[:40]}`" for name in fields[:5])
    raise Refusal(
        400, f"documents[{index}] is neither a text nor an object with a text in {wanted}.", param="documents"
    )


def _response(answered: Answered, body: RerankRequest) -> Response:
    answers = answered.answers
    scores: list[Any] = [answer.get("cosine", answer["prediction"]) for answer in answers]

    def result(index: int) -> dict[str, Any]:
        document = body.documents[index]
        found = {"index": index, "relevance_score": scores[index]}
        found |= {mark: answers[index][mark] for mark in MARKS if answers[index].get(mark)}
        if body.return_documents:
            found["document"] = {"text": document} if isinstance(document, str) else document
        return found

    best = sorted(range(len(scores)), key=lambda index: -scores[index])[: body.top_n]
    return json_response({"id": str(uuid.uuid4()), "results": json_list(map(result, best))})
