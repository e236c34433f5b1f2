"""Loads the runs, listens, and ends in good order."""

import gc
import ipaddress
import os
import re
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import chdir, contextmanager, nullcontext, suppress
from pathlib import Path, PurePosixPath
from typing import Any

import uvicorn

from zoo_core.base.console import say, warn
from zoo_core.base.errors import UserError
from zoo_core.base.files import scratch_folder
from zoo_core.inference.model import TrainedModel
from zoo_core.serving.app import new_app
from zoo_core.serving.limits import Limits
from zoo_core.serving.models import ServedModel
from zoo_core.serving.service import Service
from zoo_core.storage.buckets import is_remote

KEY_VARIABLE = "ZOO_API_KEY"
_NAME = r"\w[\w.-]*"


def serve(
    runs: Sequence[str],
    load: Callable[[str], TrainedModel],
    *,
    host: str,
    port: int,
    limits: Limits,
    on_ready: Callable[[dict[str, Any]], None],
) -> None:
    """Returns after SIGTERM or Ctrl-C, once every request that was accepted has its answer."""
    named, api_key = _named(runs), _api_key()
    with _bound(host, port) as listener, scratch_folder() as scratch:
        address, port = listener.getsockname()[:2]
        url = f"http://{f'[{address}]' if ':' in address else address}:{port}"
        if not api_key and not ipaddress.ip_address(address).is_loopback:
            warn(f"Anyone who can reach {url} can use these models. Set {KEY_VARIABLE} to require a key.")
        uploads, empty = scratch.resolve() / "uploads", scratch.resolve() / "empty"
        uploads.mkdir()
        empty.mkdir()
        models = [ServedModel(name, load(run), uploads) for name, run in named.items()]
        service = Service(models, limits)
        # In an empty folder, a plugin that opens an input as a relative path finds no file.
        with chdir(empty) if any(model.guarded for model in models) else nullcontext(), service.batcher.engine:
            for model in models:
                service.batcher.engine.submit(model.warm_up).result()

            def announce() -> None:
                say(f"Serving {', '.join(named)} at {url}. Open that address to try it, or POST to /predict.")
                on_ready({"url": url, "models": [model.description for model in models]})

            _run(new_app(service, api_key), listener, announce)


def _named(runs: Sequence[str]) -> dict[str, str]:
    """Each run by the name of its folder or file, unless it is given as NAME=RUN."""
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


def _api_key() -> str:
    key = os.environ.get(KEY_VARIABLE)
    if key is not None and not key.strip():
        raise UserError(f"{KEY_VARIABLE} is set, but empty. Give it a key, or unset it to serve without one.")
    return (key or "").strip()


@contextmanager
def _bound(host: str, port: int) -> Iterator[socket.socket]:
    """Bound before the models load, so that a port in use fails at once. It refuses connections until they have."""
    if not 0 <= port < 2**16:
        raise UserError(f"--port is {port}. Give one from 1 to 65535, or 0 for any that is free.")
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, proto=socket.IPPROTO_TCP) as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            listener.bind((host, port))
        except OSError as error:
            raise UserError(
                f"Cannot listen on {host}:{port}: {error.strerror}. Give another --host or --port."
            ) from None
        yield listener


def _run(app: Any, listener: socket.socket, announce: Callable[[], None]) -> None:
    class Server(uvicorn.Server):
        async def startup(self, sockets: list[socket.socket] | None = None) -> None:
            await super().startup(sockets)
            announce()

    # Longer than the minute for which load balancers keep an idle connection, or they would use one as it closes.
    config = uvicorn.Config(
        app, lifespan="off", ws="none", log_level="error", access_log=False, proxy_headers=False, timeout_keep_alive=75
    )
    gc.freeze()  # a full collection would otherwise walk all of MindSpore's objects while requests wait
    with suppress(KeyboardInterrupt):  # uvicorn passes the signal on once it has finished
        Server(config).run([listener])
