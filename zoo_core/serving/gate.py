"""What every request passes first: the API key, and the limits on its body. It is counted here too."""

import asyncio
import hmac
import time
import zlib

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from zoo_core.serving.batching import CLIENT_LEFT
from zoo_core.serving.limits import Limits, Refusal, busy
from zoo_core.serving.messages import error_response
from zoo_core.serving.metrics import Metrics

OPEN_PATHS = frozenset({"/", "/health", "/openapi.json", "/v2/health/live", "/v2/health/ready"})
_GZIP_OR_DEFLATE = 32 + zlib.MAX_WBITS


class Gate:
    def __init__(self, app: ASGIApp, *, limits: Limits, api_key: str, metrics: Metrics) -> None:
        self._app, self._limits, self._key, self._metrics = app, limits, api_key.encode(), metrics
        self._held = 0
        """The bytes of all the bodies in memory."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, status = time.perf_counter(), 500
        parts: list[bytes] = []
        unread: list[Message] = []

        async def receive_again() -> Message:
            return unread.pop() if unread else await receive()

        async def send_and_note(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            headers = Headers(scope=scope)
            self._check_key(scope["path"], headers)
            await self._read(headers, receive, parts)
            unread.append({"type": "http.request", "body": parts[0]})
            await self._app(scope, receive_again, send_and_note)
        except Refusal as refusal:
            refusal.__traceback__ = None  # with a job's future it makes a cycle, which would keep the body in memory
            await error_response(scope["path"], refusal.status, str(refusal))(scope, receive, send_and_note)
        finally:
            self._held -= sum(map(len, parts))
            self._metrics.note_request(getattr(scope.get("route"), "path", "none"), status, began)

    def _check_key(self, path: str, headers: Headers) -> None:
        if self._key and path not in OPEN_PATHS:
            scheme, _, token = headers.get("authorization", "").partition(" ")
            given = token if scheme.lower() == "bearer" else headers.get("x-api-key", "")
            if not hmac.compare_digest(given.strip().encode("latin-1"), self._key):
                raise Refusal(401, "This server needs its API key. Send the header 'Authorization: Bearer KEY'.")

    async def _read(self, headers: Headers, receive: Receive, parts: list[bytes]) -> None:
        """Leaves the whole body as the one item of `parts`. Whatever is in there counts as held."""
        self._check_size(int(headers.get("content-length", 0)))
        encoding = headers.get("content-encoding", "identity").lower()
        if encoding not in ("identity", "gzip", "deflate"):
            raise Refusal(415, "The body's encoding is unknown here. Send it plain, or with gzip or deflate.")
        unpacker, size, more = None if encoding == "identity" else zlib.decompressobj(_GZIP_OR_DEFLATE), 0, True
        try:
            async with asyncio.timeout(self._limits.upload_seconds):
                while more:
                    if (message := await receive())["type"] != "http.request":
                        raise Refusal(CLIENT_LEFT, "The client has left.")
                    part, more = message.get("body", b""), message.get("more_body", False)
                    parts.append(unpacker.decompress(part, self._limits.body - size + 1) if unpacker else part)
                    size, self._held = size + len(parts[-1]), self._held + len(parts[-1])
                    self._check_size(size)
                    if unpacker and unpacker.unused_data:
                        raise zlib.error("more follows its end")
                    if size and self._held > self._limits.bodies:
                        raise busy()
        except TimeoutError:
            raise Refusal(408, f"The body did not arrive within {self._limits.upload_seconds:g} seconds.") from None
        except zlib.error as error:
            raise Refusal(400, f"The body is not valid {encoding}: {error}.") from None
        parts[:] = [b"".join(parts)]

    def _check_size(self, size: int) -> None:
        if size > self._limits.body:
            raise Refusal(413, f"The body is over the limit of {self._limits.body:,} bytes. Split the request.")
