"""The application: zoo's own routes, joined with those of the other protocols."""

import asyncio
import base64
import hashlib
import re
import time
from dataclasses import asdict
from importlib.metadata import version
from importlib.resources import files
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel, ConfigDict, Field
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from zoo_core.inference.wanted import Wanted
from zoo_core.serving import completions, embeddings, inference_protocol, model_list, reranking
from zoo_core.serving.access import Access, needs_key
from zoo_core.serving.limits import Refusal, stopped
from zoo_core.serving.messages import (
    body_of,
    documented,
    error_response,
    json_list,
    json_response,
    offloaded,
    response_size,
    with_notices,
)
from zoo_core.serving.parsing import form_parts, parsed
from zoo_core.serving.service import Service
from zoo_core.serving.uploads import Uploads

_FILE_TYPES = ("image/", "application/octet-stream")
_LIVENESS = "/v2/health/live"


class PredictionRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", json_schema_extra={"examples": [{"inputs": ["A fine film."]}]})

    inputs: list[Any] = Field(description="Texts, pairs of texts, table rows as objects, or images in base64.")
    model: str | None = Field(None, description="Needed if the server has several.")


def new_app(service: Service, access: Access) -> FastAPI:
    # FastAPI's own pages for the API would fetch their scripts from outside.
    app = FastAPI(title="zoo", version=version("mindzoo"), docs_url=None, redoc_url=None)
    app.add_middleware(Gate, service=service, access=access)
    page, policy = _page()

    @app.exception_handler(HTTPException)
    async def unknown_route(request: Request, error: HTTPException) -> Response:
        refusal = Refusal(error.status_code, f"{error.detail}. See /openapi.json.")
        response = error_response(request.scope["path"], refusal)
        response.headers.update(error.headers or {})
        return response

    @app.post("/predict", **documented(PredictionRequest, "image/*", "multipart/form-data"))
    async def predict(request: Request, model: str | None = None, top_k: str = "", explain: str = "") -> Response:
        """Answers with the array that `zoo predict --json` prints. The body may also be an image, or a form of them.

        `top_k=K` and `explain=true` are that command's flags.
        """
        wanted = _wanted(top_k, explain)
        content, content_type = body_of(request), request.headers.get("content-type", "")
        if content_type.lower().startswith(_FILE_TYPES):
            inputs: list[Any] = [content]
        elif content_type.lower().startswith("multipart/form-data"):
            inputs = await offloaded(len(content), form_parts, content, content_type, service.limits)
        else:
            body = await offloaded(len(content), parsed, content, PredictionRequest, service.limits)
            if model and body.model not in (None, model):
                raise Refusal(422, "The address and the body name different models. Name one.")
            inputs, model = body.inputs, body.model or model
        answered = await service.answer(request, service.model(model), inputs, wanted=wanted)
        answers = answered.answers
        response = await offloaded(response_size(len(answers)), lambda: json_response(json_list(answers)))
        return with_notices(response, answered.notices)

    @app.get("/health")
    async def health() -> Response:
        """Answers with 503 until the models are loaded and warmed up."""
        return json_response({"status": "ready"})

    @app.get("/models")
    async def models() -> Response:
        """Returns what each model takes and gives, and the limits of a request."""
        described = [model.description for model in service.models.values()]
        return json_response({"models": described, "limits": asdict(service.limits)})

    @app.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        """Answers with the server's counters in Prometheus's text format."""
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/", include_in_schema=False)
    async def try_out() -> Response:
        return HTMLResponse(page, headers={"Content-Security-Policy": policy})

    for protocol in (completions, embeddings, reranking, model_list, inference_protocol):
        protocol.add_routes(app, service)
    if access.key:
        _document_the_key(app.openapi())
    return app


def _wanted(top_k: str, explain: str) -> Wanted:
    if not re.fullmatch(r"|[1-9][0-9]{0,8}", top_k) or explain not in ("", "true", "false"):
        raise Refusal(422, "top_k must be a whole number above 0, and explain must be true or false.")
    return Wanted(top_k=int(top_k) if top_k else None, explain=explain == "true")


def _page() -> tuple[str, str]:
    """Returns the page, and a policy that lets it run only its own script and ask no other server."""
    page = files(__package__).joinpath("page.html").read_text("utf-8")
    allowed = [
        f"{tag}-src 'sha256-{base64.b64encode(hashlib.sha256(content.encode()).digest()).decode()}'"
        for tag, content in re.findall(r"<(style|script)>(.*?)</\1>", page, re.DOTALL)
    ]
    rest = ["default-src 'none'", "connect-src 'self'", "img-src blob: data:", "base-uri 'none'", "form-action 'none'"]
    return page, "; ".join([*allowed, *rest, "frame-ancestors 'none'"])


def _document_the_key(schema: dict[str, Any]) -> None:
    schema.setdefault("components", {})["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    for path in filter(needs_key, schema["paths"]):
        for operation in schema["paths"][path].values():
            operation["security"] = [{"key": []}]


class Gate:
    """Checks each request first: who may ask, whether the models are ready, and the limits on its body."""

    def __init__(self, app: ASGIApp, *, service: Service, access: Access) -> None:
        self._app, self._service, self._access, self._uploads = app, service, access, Uploads(service.limits)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, status = time.perf_counter(), 500

        async def send_and_note(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            headers = Headers(scope=scope)
            self._access.check_request(scope["path"], headers)
            if not self._service.models and scope["path"] != _LIVENESS:
                raise Refusal(503, "The models are still loading. Try again in a moment.")
            async with self._uploads.body(headers, receive) as scope["body"]:
                await self._app(scope, receive, send_and_note)
        except Refusal as refusal:
            refusal.__traceback__ = None  # with a job's future it makes a cycle, which would keep the body in memory
            await error_response(scope["path"], refusal)(scope, receive, send_and_note)
        except asyncio.CancelledError:  # after a second Ctrl-C, for which uvicorn would print a traceback
            await error_response(scope["path"], stopped())(scope, receive, send_and_note)
        finally:
            scope.pop("body", None)  # an open connection keeps its last scope
            status = scope.get("outcome", status)  # a stream may fail after its status has been sent
            self._service.metrics.note_request(getattr(scope.get("route"), "path", "none"), status, began)
