"""The application: zoo's own routes, joined with those of the other protocols."""

import base64
import hashlib
import re
from dataclasses import asdict
from importlib.metadata import version
from importlib.resources import files
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel, ConfigDict, Field
from starlette.exceptions import HTTPException

from zoo_core.serving import embeddings, inference_protocol
from zoo_core.serving.gate import OPEN_PATHS, Gate
from zoo_core.serving.limits import Refusal
from zoo_core.serving.messages import documented, error_response, json_response, parsed
from zoo_core.serving.service import Service

_FILE_TYPES = ("image/", "application/octet-stream")


class Prediction(BaseModel):
    model_config = ConfigDict(extra="forbid", json_schema_extra={"examples": [{"inputs": ["A fine film."]}]})

    inputs: list[Any] = Field(description="Texts, pairs of texts, table rows as objects, or images in base64.")
    model: str | None = Field(None, description="Needed if the server has several.")


def new_app(service: Service, api_key: str) -> FastAPI:
    # FastAPI's own pages for the API would fetch their scripts from outside.
    app = FastAPI(title="zoo", version=version("mindzoo"), docs_url=None, redoc_url=None)
    app.add_middleware(Gate, limits=service.limits, api_key=api_key, metrics=service.metrics)
    page, policy = _page()

    @app.exception_handler(HTTPException)
    async def unknown_route(request: Request, error: HTTPException) -> Response:
        response = error_response(request.scope["path"], error.status_code, f"{error.detail}. See /openapi.json.")
        response.headers.update(error.headers or {})
        return response

    @app.post("/predict", **documented(Prediction, "image/*", "multipart/form-data"))
    async def predict(request: Request, model: str | None = None) -> Response:
        """Answers with the array that `zoo predict --json` prints. The body may also be an image, or a form of them."""
        content_type = request.headers.get("content-type", "").lower()
        if content_type.startswith(_FILE_TYPES):
            inputs: list[Any] = [await request.body()]
        elif content_type.startswith("multipart/form-data"):
            inputs = await _form_inputs(request, service.limits.rows)
        else:
            body = parsed(await request.body(), Prediction)
            if model and body.model not in (None, model):
                raise Refusal(422, "The address and the body name different models. Name one.")
            inputs, model = body.inputs, body.model or model
        return json_response((await service.answer(request, service.model(model), inputs)).answers)

    @app.get("/health")
    async def health() -> Response:
        """The server listens only once its models are ready."""
        return json_response({"status": "ready"})

    @app.get("/models")
    async def models() -> Response:
        """What each model takes and gives, and the limits of a request."""
        described = [model.description for model in service.models.values()]
        return json_response({"models": described, "limits": asdict(service.limits)})

    @app.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        """In Prometheus's text format."""
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/", include_in_schema=False)
    async def try_out() -> Response:
        return HTMLResponse(page, headers={"Content-Security-Policy": policy})

    embeddings.add_routes(app, service)
    inference_protocol.add_routes(app, service)
    if api_key:
        _document_the_key(app.openapi())
    return app


async def _form_inputs(request: Request, most: int) -> list[Any]:
    """Each part is an input, whatever its name."""
    async with request.form(max_files=most + 1, max_fields=most + 1) as form:
        return [part if isinstance(part, str) else await part.read() for _, part in form.multi_items()]


def _page() -> tuple[str, str]:
    """With a policy that lets the browser run the page's own script and nothing else, and ask no other server."""
    page = files(__package__).joinpath("page.html").read_text("utf-8")
    allowed = [
        f"{tag}-src 'sha256-{base64.b64encode(hashlib.sha256(content.encode()).digest()).decode()}'"
        for tag, content in re.findall(r"<(style|script)>(.*?)</\1>", page, re.DOTALL)
    ]
    rest = ["default-src 'none'", "connect-src 'self'", "img-src blob: data:", "base-uri 'none'", "form-action 'none'"]
    return page, "; ".join([*allowed, *rest, "frame-ancestors 'none'"])


def _document_the_key(schema: dict[str, Any]) -> None:
    schema.setdefault("components", {})["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    for path in schema["paths"].keys() - OPEN_PATHS:
        for operation in schema["paths"][path].values():
            operation["security"] = [{"key": []}]
