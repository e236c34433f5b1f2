"""Closes connections whose clients do nothing. uvicorn times only the pause after a response."""

import asyncio
import time
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

_CHECK_EVERY = 0.5
_AT_SHUTDOWN = 5.0  # seconds in all for which a server that is ending waits on one client


class Connection(HttpToolsProtocol):
    """The time that a request waits for a model never counts against its client."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._is_ending, self._since = False, time.monotonic()
        self._progress: tuple[Any, int] = None, 0
        self._timer = self.loop.call_later(_CHECK_EVERY, self._check)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def shutdown(self) -> None:
        self._is_ending, self._since = True, time.monotonic()
        super().shutdown()

    def _check(self) -> None:
        request, unsent = self.cycle, self.transport.get_write_buffer_size()
        # The bytes of a head are no progress, or a trickle of them would keep a connection for good.
        has_progressed = (request, unsent) != self._progress and not self._is_ending
        is_uploading = self._is_ending and request and request.more_body  # otherwise its upload has a deadline
        waits_on_client = not request or request.response_complete or unsent or is_uploading
        self._progress = request, unsent
        if has_progressed or not waits_on_client:
            self._since = time.monotonic()
        if time.monotonic() - self._since > (_AT_SHUTDOWN if self._is_ending else self.timeout_keep_alive):
            self.transport.abort()  # `close` would wait until the client has read everything
        else:
            self._timer = self.loop.call_later(_CHECK_EVERY, self._check)
