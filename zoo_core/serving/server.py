"""Listens, loads the runs, and ends in good order."""

import asyncio
import gc
import os
import re
import signal
import socket
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, chdir, contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from zoo_core.base.cache import scratch_folder
from zoo_core.base.console import say
from zoo_core.base.errors import Interrupted, UserError
from zoo_core.serving.access import Access, api_key
from zoo_core.serving.app import new_app
from zoo_core.serving.limits import Limits
from zoo_core.serving.models import ServedModel
from zoo_core.serving.service import Service
from zoo_core.storage.buckets import is_remote

if TYPE_CHECKING:
    from zoo_core.inference.model import TrainedModel

_NAME = r"\w[\w.-]*"
_SWITCH_INTERVAL = 0.0005  # the event loop waits this long for a busy thread after each system call; Python's is 5 ms
_CHECK_EVERY = 0.5
_AT_SHUTDOWN = 5.0  # seconds in all for which a server that is ending waits on one client


def serve(
    runs: Sequence[str],
    load: Callable[[str], "TrainedModel"],
    *,
    host: str,
    port: int,
    guarded_elsewhere: bool,
    limits: Limits,
    on_ready: Callable[[dict[str, Any]], None],
) -> None:
    """Returns after SIGTERM or Ctrl-C, once every request that was accepted has its answer.

    HTTP has another thread. This one loads the models, since only it can be interrupted, as in a long download.
    """
    named, service = _named(runs), Service(limits)
    access = Access(key=api_key(), host=host, guarded_elsewhere=guarded_elsewhere)
    with (
        _listening(host, port, access) as listener,
        scratch_folder() as scratch,
        ExitStack() as working_folder,
        service.batcher.engine,
        _answering(new_app(service, access), listener, limits) as http,
    ):
        address, port = listener.getsockname()[:2]
        url = f"http://{f'[{address}]' if ':' in address else address}:{port}"
        say(f"Listening at {url}, and loading {', '.join(named)}.")
        uploads, empty = scratch.resolve() / "uploads", scratch.resolve() / "empty"
        uploads.mkdir()
        empty.mkdir()
        models = [ServedModel(name, load(run), uploads) for name, run in named.items()]
        if any(model.guarded for model in models):  # there, a plugin that opens a relative path finds no file
            working_folder.enter_context(chdir(empty))
        service.open(models)
        gc.freeze()  # a full collection would otherwise walk all of MindSpore's objects while requests wait
        sys.setswitchinterval(_SWITCH_INTERVAL)
        with suppress(KeyboardInterrupt):
            say(f"Serving {', '.join(named)} at {url}. Open that address to try it, or POST to /predict.")
            on_ready({"url": url, "models": [model.description for model in models]})
            _wait_for(http)


def _named(runs: Sequence[str]) -> dict[str, str]:
    """Returns each run by the name of its folder or file, unless it is given as NAME=RUN."""
    named: dict[str, str] = {}
    for given in runs:
        found = None if Path(given).exists() else re.fullmatch(f"({_NAME})=(.+)", given)
        run = found[2] if found else given
        run = run if is_remote(run) else os.path.abspath(Path(run).expanduser())  # noqa: PTH100
        name = found[1] if found else re.sub(r"[^\w.-]+", "-", PurePosixPath(run).name)
        if name in named:
            raise UserError(f"Two runs would be called {name}. Give one of them as NAME=RUN.")
        named[name] = run
    return named


@contextmanager
def _listening(host: str, port: int, access: Access) -> Iterator[socket.socket]:
    """Listens before the models load, so that a port in use fails at once. Binding alone would not hold it."""
    if not 0 <= port < 2**16:
        raise UserError(f"--port is {port}. Give one from 1 to 65535, or 0 for any that is free.")
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, proto=socket.IPPROTO_TCP) as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            listener.bind((host, port))
            access.check_address(listener.getsockname()[0])
            listener.listen()
        except OSError as error:
            raise UserError(
                f"Cannot listen on {host}:{port}: {error.strerror}. Give another --host or --port."
            ) from None
        yield listener


@contextmanager
def _answering(app: Any, listener: socket.socket, limits: Limits) -> Iterator[Future[None]]:
    """Answers requests until the block ends, and then those that it has accepted. A further Ctrl-C skips those."""
    config = uvicorn.Config(
        app,
        http=Connection,
        ws="none",
        lifespan="off",
        log_level="error",
        access_log=False,
        proxy_headers=False,
        timeout_keep_alive=limits.idle,
    )
    server = uvicorn.Server(config)
    with ThreadPoolExecutor(1, "zoo-http") as thread:
        http = thread.submit(server.run, [listener])
        try:
            yield http
        finally:
            server.should_exit = True
            while not http.done():
                try:
                    _wait_for(http)
                except KeyboardInterrupt as stop:
                    server.force_exit |= not isinstance(stop, Interrupted) or stop.signal_number == signal.SIGINT
        http.result()


def _wait_for(http: Future[None]) -> None:
    while not http.done():
        wait([http], 0.2)  # a signal that another thread has taken does not wake this one


class Connection(HttpToolsProtocol):
    """Closes itself if its client does nothing. uvicorn times only the pause after a response.

    The time that a request waits for a model never counts against its client.
    """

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
