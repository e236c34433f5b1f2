"""The models of one server, behind their queue. Each protocol is a translation to and from this."""

import asyncio
from collections.abc import Sequence
from itertools import product
from typing import Any

from fastapi import Request

from zoo_core.api.generation import GenerationSettings
from zoo_core.inference.wanted import Wanted
from zoo_core.serving.batching import Batcher
from zoo_core.serving.generating import Choice, TextQueue, TextRequest
from zoo_core.serving.inputs import checked
from zoo_core.serving.limits import Limits, Refusal, client_left
from zoo_core.serving.messages import body_of, offloaded
from zoo_core.serving.metrics import Metrics
from zoo_core.serving.models import ServedModel
from zoo_core.serving.slices import Answered, QueuedRequest

_COST_OF_EXPLAINING = 64  # in predictions, for a usual input


class Service:
    def __init__(self, limits: Limits) -> None:
        self.limits, self.metrics = limits, Metrics()
        self.batcher = Batcher(limits.queue, self.metrics, self._waiting_answers)
        self._text_queues: dict[ServedModel, TextQueue] = {}
        self.models: dict[str, ServedModel] = {}
        """The models by name. It is empty until they are all ready."""

    def open(self, models: Sequence[ServedModel]) -> None:
        """Warms them up on the thread that will run them, and then lets requests in."""
        for model in models:
            self.batcher.engine.submit(model.warm_up).result()
        self._text_queues = {
            model: TextQueue(model, self.batcher.engine, self.limits, self.metrics) for model in models if model.writer
        }
        self.models = {model.name: model for model in models}

    def model(self, name: str | None) -> ServedModel:
        """The name may be left out if there is only one."""
        if name in self.models:
            return self.models[name]
        if name is None and len(self.models) == 1:
            return next(iter(self.models.values()))
        names = ", ".join(self.models)
        if name is None:
            raise Refusal(
                422, f'This server has several models. Name one with "model" or ?model=: {names}.', param="model"
            )
        message = f"There is no model '{name}'. This server has: {names}."
        raise Refusal(404, message, param="model", code="model_not_found")

    async def answer(
        self,
        request: Request,
        model: ServedModel,
        inputs: list[Any],
        *,
        tokens: bool = False,
        wanted: Wanted | None = None,
    ) -> Answered:
        """Checks the inputs, queues them and waits for their answers."""
        wanted = wanted or Wanted()
        cost = _COST_OF_EXPLAINING if wanted.explain else 1
        if len(inputs) > (most := max(self.limits.rows // cost, 1)) and wanted.explain:
            raise Refusal(
                413, f"A request may have {most:,} inputs explained, and this has {len(inputs):,}. Send fewer."
            )
        inputs, sizes = await self._checked(request, model, inputs, len(inputs))
        sizes = [size * cost for size in sizes]
        return await self.batcher.answer(
            QueuedRequest(model, inputs, sizes, request.is_disconnected, counts_tokens=tokens, wanted=wanted)
        )

    async def write(
        self,
        request: Request,
        model: ServedModel,
        prompts: list[Any],
        settings: Sequence[GenerationSettings],
        param: str,
    ) -> TextRequest:
        """Checks the prompts, and queues an answer to each with each of the settings. `param` holds the prompts."""
        rows = len(prompts) * len(settings)
        prompts, sizes = await self._checked(request, model, prompts, rows)
        if any(isinstance(prompt, bytes) for prompt in prompts):
            raise Refusal(400, "A prompt holds a file. Send a text.", param=param)
        self.batcher.check_room(rows)
        pairs = enumerate(product(range(len(prompts)), settings))
        job = TextRequest([Choice(index, n, prompts[n], sizes[n], own) for index, (n, own) in pairs], param)
        job.watcher = asyncio.create_task(_end_with_its_client(job, request))
        self._text_queues[model].add(job)
        return job

    async def _checked(
        self, request: Request, model: ServedModel, inputs: list[Any], rows: int
    ) -> tuple[list[Any], list[int]]:
        """Every way to a model leads through this, so every input is checked."""
        self.limits.check_rows(rows)
        self.batcher.check_room(rows)  # first, so that a server under load does not decode what it turns away
        return await offloaded(len(body_of(request)), checked, inputs, model, self.limits)

    def _waiting_answers(self) -> list[int]:
        return [len(job.waiting) for queue in self._text_queues.values() for job in queue.requests]


async def _end_with_its_client(job: TextRequest, request: Request) -> None:
    """ASGI also reports a disconnect once the response is complete, so no job outlives its request."""
    while (await request.receive())["type"] != "http.disconnect":
        pass
    job.refuse(client_left())
