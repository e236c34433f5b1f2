"""OpenAI's API for text: chat completions and completions, whole or as server-sent events."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import replace
from typing import Any

from fastapi import FastAPI, Request, Response
from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from zoo_core.api.generation import GenerationSettings, TextGenerator
from zoo_core.base.files import digest
from zoo_core.inference.remarks import lost_turns
from zoo_core.serving.completion_requests import ChatRequest, CompletionRequest, TextParameters
from zoo_core.serving.generating import Choice, Progress, TextRequest
from zoo_core.serving.limits import Refusal, stopped
from zoo_core.serving.messages import body_of, documented, json_response, offloaded, openai_error, to_json, with_notices
from zoo_core.serving.parsing import parsed
from zoo_core.serving.service import Service

# The second header keeps nginx from holding the events back.
_STREAM_HEADERS = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
_CLIENT_HEADERS = ("authorization", "x-api-key", "forwarded", "x-forwarded-for", "x-real-ip")


def add_routes(app: FastAPI, service: Service) -> None:
    @app.post("/v1/chat/completions", tags=["OpenAI"], **documented(ChatRequest, bad_input=400))
    async def chat_completions(request: Request) -> Response:
        """Answers a conversation. With `stream`, the answer comes in pieces as server-sent events."""
        return await _respond(request, service, ChatRequest)

    @app.post("/v1/completions", tags=["OpenAI"], **documented(CompletionRequest, bad_input=400))
    async def completions(request: Request) -> Response:
        """Continues each prompt as it stands. An encoder-decoder answers it as `zoo predict` does."""
        return await _respond(request, service, CompletionRequest)


async def _respond(request: Request, service: Service, schema: type[TextParameters]) -> Response:
    content = body_of(request)
    body = await offloaded(len(content), parsed, content, schema, service.limits)
    model = service.model(body.model)
    if not model.writer:
        message = f"{model.name} does not write text token by token. Use POST /predict."
        raise Refusal(400, message, param="model", code="unsupported_model")
    generator = model.writer.generator
    raw = schema is CompletionRequest and not generator.has_encoder
    settings = replace(body.settings(), raw=raw, cache_key=await offloaded(len(content), _cache_key, request, body))
    _check_token_limit(settings, generator)
    prompts = await offloaded(len(content), body.prompts)
    job = await service.write(request, model, prompts, _for_each_choice(settings, body.n or 1), body.prompt_field)

    changes, completion = job.changes(), Completion(body, model.name, job)
    first = await anext(changes)  # until the model has taken a prompt, an error can still have its status
    if body.stream:
        response: Response = EventStream(completion.chunks(first, changes))
    else:
        async for _ in changes:
            pass
        response = json_response(completion.whole())
    dropped = completion.dropped_turns
    return with_notices(response, [lost_turns(dropped, generator.max_length)] if dropped else [])


def _cache_key(request: Request, body: TextParameters) -> str:
    """A quick answer shows that its prompt was read before, so clients that differ in any known way share nothing."""
    headers = [request.headers.getlist(name) for name in _CLIENT_HEADERS]
    return digest(request.client and request.client.host, headers, body.user_names())


def _check_token_limit(settings: GenerationSettings, generator: TextGenerator) -> None:
    """An encoder-decoder's answer does not count against its context, but must be bounded too."""
    most = max(generator.max_length, generator.max_tokens) if generator.has_encoder else generator.max_length - 1
    if (settings.max_tokens or 0) > most:
        raise Refusal(
            400,
            f"This model's maximum context length is {generator.max_length:,} tokens, and an answer may have at most "
            f"{most:,}. Lower max_tokens from {settings.max_tokens:,}.",
            param="max_tokens",
            code="context_length_exceeded",
        )


def _for_each_choice(settings: GenerationSettings, count: int) -> list[GenerationSettings]:
    """The first choice is the answer to the same request with `n` at 1. Each further one has another seed."""
    seed = secrets.randbits(32) if settings.seed is None else settings.seed
    return [settings, *(replace(settings, seed=seed + number) for number in range(1, count))]


class Completion:
    """Puts a request's answers into OpenAI's objects."""

    def __init__(self, body: TextParameters, model: str, job: TextRequest) -> None:
        self._job, self._is_chat = job, isinstance(body, ChatRequest)
        self._echoes = isinstance(body, CompletionRequest) and body.echo
        self._streams_usage = body.stream_options and body.stream_options.include_usage
        prefix = "chatcmpl" if self._is_chat else "cmpl"
        self._identity = {"id": f"{prefix}-{secrets.token_hex(12)}", "created": int(time.time()), "model": model}
        self._begun: set[Choice] = set()

    @property
    def dropped_turns(self) -> int:
        """A request has at most one conversation, and its first choice is the first to begin."""
        return _progress(self._job.choices[0]).dropped_turns

    def whole(self) -> dict[str, Any]:
        choices = []
        for choice in self._job.choices:
            text = self._opening(choice) + "".join(choice.pieces)
            message = {"role": "assistant", "content": text, "refusal": None}
            content = {"message": message} if self._is_chat else {"text": text}
            choices.append(_entry(choice, content, _progress(choice).finish_reason))
        return self._object("chat.completion", choices) | {"usage": self._usage()}

    async def chunks(self, first: Sequence[Choice], later: AsyncIterator[list[Choice]]) -> AsyncIterator[list[Any]]:
        """Yields the chunks that are ready, in groups."""
        yield self._chunks(first)
        async for changed in later:
            yield self._chunks(changed)
        if self._streams_usage:
            yield [self._object("chat.completion.chunk", []) | {"usage": self._usage()}]

    def _chunks(self, changed: Sequence[Choice]) -> list[Any]:
        usage = {"usage": None} if self._streams_usage else {}
        entries = (entry for choice in changed for entry in self._news_of(choice))
        return [self._object("chat.completion.chunk", [entry]) | usage for entry in entries]

    def _news_of(self, choice: Choice) -> Iterator[dict[str, Any]]:
        pieces, choice.pieces = choice.pieces, []
        if choice not in self._begun:
            self._begun.add(choice)
            if self._is_chat:
                yield _entry(choice, {"delta": {"role": "assistant", "content": ""}})
            elif opening := self._opening(choice):
                yield _entry(choice, {"text": opening})
        for piece in pieces:
            yield _entry(choice, {"delta": {"content": piece}} if self._is_chat else {"text": piece})
        if finish_reason := _progress(choice).finish_reason:
            yield _entry(choice, {"delta": {}} if self._is_chat else {"text": ""}, finish_reason)

    def _opening(self, choice: Choice) -> str:
        return choice.prompt if self._echoes else ""

    def _object(self, chat_kind: str, choices: list[dict[str, Any]]) -> dict[str, Any]:
        marks = {"truncated": True} if self.dropped_turns else {}
        kind = chat_kind if self._is_chat else "text_completion"
        return self._identity | {"object": kind, "choices": choices} | marks

    def _usage(self) -> dict[str, int]:
        """A prompt counts once, however many answers it has."""
        read = sum({choice.prompt_number: _progress(choice).prompt_tokens for choice in self._job.choices}.values())
        written = sum(_progress(choice).completion_tokens for choice in self._job.choices)
        return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}


def _progress(choice: Choice) -> Progress:
    return choice.progress or Progress()


def _entry(choice: Choice, content: dict[str, Any], finish_reason: str | None = None) -> dict[str, Any]:
    return {"index": choice.index, **content, "logprobs": None, "finish_reason": finish_reason}


class EventStream(StreamingResponse):
    """Server-sent events that end with `[DONE]`, or else with an error in OpenAI's form."""

    def __init__(self, chunks: AsyncIterator[list[Any]]) -> None:
        super().__init__(self._events(chunks), headers=_STREAM_HEADERS, media_type="text/event-stream")
        self._outcome = 200

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """The request already watches for its client to leave, so Starlette must not."""
        try:
            await self.stream_response(send)
        except asyncio.CancelledError:  # after a second Ctrl-C
            await send({"type": "http.response.body", "body": self._error(stopped())})
        scope["outcome"] = self._outcome

    async def _events(self, chunks: AsyncIterator[list[Any]]) -> AsyncIterator[bytes]:
        try:
            async for group in chunks:
                yield b"".join(map(_event, group))
            yield b"data: [DONE]\n\n"
        except Refusal as refusal:
            yield self._error(refusal)

    def _error(self, refusal: Refusal) -> bytes:
        self._outcome, body = openai_error(refusal)
        return _event(body)


def _event(value: Any) -> bytes:
    data = to_json(value)
    for separator in "\x85\u2028\u2029":  # a client that splits its text into lines would split at these
        data = data.replace(separator.encode(), b"\\u%04x" % ord(separator))
    return b"data: " + data + b"\n\n"
