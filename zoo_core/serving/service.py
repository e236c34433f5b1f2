"""The models of one server, behind their queue. Each protocol is a translation to and from this."""

from collections.abc import Sequence
from typing import Any

from fastapi import Request

from zoo_core.serving.batching import Batcher
from zoo_core.serving.inputs import checked
from zoo_core.serving.limits import Limits, Refusal
from zoo_core.serving.messages import body_of, offloaded
from zoo_core.serving.metrics import Metrics
from zoo_core.serving.models import ServedModel
from zoo_core.serving.slices import Answered, QueuedRequest


class Service:
    def __init__(self, limits: Limits) -> None:
        self.limits, self.metrics = limits, Metrics()
        self.batcher = Batcher(limits.queue, self.metrics)
        self.models: dict[str, ServedModel] = {}
        """The models by name. It is empty until they are all ready."""

    def open(self, models: Sequence[ServedModel]) -> None:
        """Warms them up on the thread that will run them, and then lets requests in."""
        for model in models:
            self.batcher.engine.submit(model.warm_up).result()
        self.models = {model.name: model for model in models}

    def model(self, name: str | None) -> ServedModel:
        """The name may be left out if there is only one."""
        if name in self.models:
            return self.models[name]
        if name is None and len(self.models) == 1:
            return next(iter(self.models.values()))
        names = ", ".join(self.models)
        if name is None:
            raise Refusal(422, f'This server has several models. Name one with "model" or ?model=: {names}.')
        raise Refusal(404, f"There is no model '{name}'. This server has: {names}.")

    async def answer(
        self, request: Request, model: ServedModel, inputs: list[Any], *, tokens: bool = False
    ) -> Answered:
        """Checks the inputs and queues them. Nothing else leads to a model, so every input is checked."""
        self.limits.check_rows(len(inputs))
        self.batcher.check_room(len(inputs))  # first, so that a server under load does not decode what it turns away
        inputs, sizes = await offloaded(len(body_of(request)), checked, inputs, model, self.limits)
        return await self.batcher.answer(
            QueuedRequest(model, inputs, sizes, request.is_disconnected, counts_tokens=tokens)
        )
