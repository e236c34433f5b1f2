"""Reads the bodies of requests, within the limit on each and the budget for all."""

import asyncio
import time
import zlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from starlette.datastructures import Headers
from starlette.types import Receive

from zoo_core.serving.limits import SMALL_BODY, Limits, Refusal, busy, client_left
from zoo_core.serving.messages import offloaded

_GZIP_OR_DEFLATE = 32 + zlib.MAX_WBITS
_INFLATED_AT_ONCE = 2**20
_GRACE = 1.0  # seconds for which an upload keeps its share, so that a burst of them does not end with none complete


@dataclass(eq=False)
class _Upload:
    deadline: asyncio.Timeout
    began: float = field(default_factory=time.monotonic)
    parts: list[bytes] = field(default_factory=list)
    size: int = 0
    evicted: bool = False


class Uploads:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._held = 0
        """The bytes of all the bodies in memory."""
        self._arriving: dict[_Upload, None] = {}
        """The uploads that are still arriving, oldest first."""

    @asynccontextmanager
    async def body(self, headers: Headers, receive: Receive) -> AsyncIterator[bytes]:
        """It counts against the budget until the block ends."""
        self._check_size(int(headers.get("content-length", 0)))
        encoding = headers.get("content-encoding", "identity").lower()
        if encoding not in ("identity", "gzip", "deflate"):
            raise Refusal(415, "The body's encoding is unknown here. Send it plain, or with gzip or deflate.")
        upload = _Upload(asyncio.timeout(self._limits.upload_seconds))
        try:
            await self._read(upload, encoding, receive)
            content = await offloaded(upload.size, b"".join, upload.parts)
            upload.parts.clear()
            yield content
        finally:
            self._release(upload)

    async def _read(self, upload: _Upload, encoding: str, receive: Receive) -> None:
        inflater, more = None if encoding == "identity" else zlib.decompressobj(_GZIP_OR_DEFLATE), True
        self._arriving[upload] = None
        try:
            async with upload.deadline:
                while more:
                    if (message := await receive())["type"] != "http.request":
                        raise client_left()
                    part, more = message.get("body", b""), message.get("more_body", False)
                    if inflater:
                        await self._inflate(upload, inflater, part)
                    else:
                        self._add(upload, part)
        except TimeoutError:
            late = Refusal(408, f"The body did not arrive within {self._limits.upload_seconds:g} seconds.")
            raise (_too_slow() if upload.evicted else late) from None
        except zlib.error as error:
            raise Refusal(400, f"The body is not valid {encoding}: {error}.") from None
        finally:
            del self._arriving[upload]

    async def _inflate(self, upload: _Upload, inflater: "zlib._Decompress", part: bytes) -> None:
        piece = inflater.decompress(part, SMALL_BODY)
        while piece:
            self._add(upload, piece)
            if inflater.eof:
                break
            piece = await asyncio.to_thread(inflater.decompress, inflater.unconsumed_tail, _INFLATED_AT_ONCE)
        if inflater.unused_data:
            raise zlib.error("more follows its end")

    def _add(self, upload: _Upload, part: bytes) -> None:
        if upload.evicted:
            raise _too_slow()
        upload.parts.append(part)
        upload.size += len(part)
        self._held += len(part)
        self._check_size(upload.size)
        # A small body takes no more memory than its connection does, so large ones never crowd it out.
        if upload.size > SMALL_BODY and self._held > self._limits.bodies:
            self._make_room(upload)

    def _make_room(self, newer: _Upload) -> None:
        for upload in self._arriving:
            if upload is newer or time.monotonic() - upload.began < _GRACE:
                raise busy()
            if upload.size > SMALL_BODY and not upload.deadline.expired():
                upload.evicted = True
                upload.deadline.reschedule(0)
                self._release(upload)
                if self._held <= self._limits.bodies:
                    return

    def _release(self, upload: _Upload) -> None:
        self._held, upload.size = self._held - upload.size, 0
        upload.parts.clear()

    def _check_size(self, size: int) -> None:
        if size > self._limits.body:
            raise Refusal(413, f"The body is over the limit of {self._limits.body:,} bytes. Split the request.")


def _too_slow() -> Refusal:
    return Refusal(408, "The body was still arriving when later requests needed its room. Send it again.")
