"""The models of one server, behind their queue. Each protocol is a translation to and from this."""

from collections.abc import Sequence
from typing import Any

from fastapi import Request

from zoo_core.serving.batching import Answered, Batcher, Job
from zoo_core.serving.inputs import checked
from zoo_core.serving.limits import Limits, Refusal
from zoo_core.serving.metrics import Metrics
from zoo_core.serving.models import ServedModel


class Service:
    def __init__(self, models: Sequence[ServedModel], limits: Limits) -> None:
        self.models, self.limits, self.metrics = {model.name: model for model in models}, limits, Metrics()
        self.batcher = Batcher(limits.queue, self.metrics)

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
        """The only way to a model, so that every input is checked."""
        self.batcher.check_room()  # first, so that a server under load does not decode what it then turns away
        job = Job(model, checked(inputs, model, self.limits), request.is_disconnected, counts_tokens=tokens)
        return await self.batcher.answer(job)
