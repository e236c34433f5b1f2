"""OpenAI's list of models."""

import time
from typing import Any

from fastapi import FastAPI, Response

from zoo_core.serving.messages import json_response
from zoo_core.serving.models import ServedModel
from zoo_core.serving.service import Service


def add_routes(app: FastAPI, service: Service) -> None:
    started = int(time.time())

    def described(model: ServedModel) -> dict[str, Any]:
        limits = model.description["generates"] or {}
        return {"id": model.name, "object": "model", "created": started, "owned_by": "zoo", **limits}

    @app.get("/v1/models", tags=["OpenAI"])
    async def model_list() -> Response:
        """Returns the names that `model` may have, with the limits on tokens of each model that writes text."""
        return json_response({"object": "list", "data": list(map(described, service.models.values()))})

    @app.get("/v1/models/{name}", tags=["OpenAI"])
    async def model_entry(name: str) -> Response:
        """Returns one entry of that list."""
        return json_response(described(service.model(name)))
