"""What every request passes first: who may ask, whether the models are ready, and the limits on its body."""

import asyncio
import time

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from zoo_core.serving.access import Access
from zoo_core.serving.limits import Refusal
from zoo_core.serving.messages import error_response
from zoo_core.serving.service import Service
from zoo_core.serving.uploads import Uploads

_LIVENESS = "/v2/health/live"


class Gate:
    def __init__(self, app: ASGIApp, *, service: Service, access: Access) -> None:
        self._app, self._service, self._access, self._uploads = app, service, access, Uploads(service.limits)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, status = time.perf_counter(), 500

        async def send_and_note(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            headers = Headers(scope=scope)
            self._access.check_request(scope["path"], headers)
            if not self._service.is_ready and scope["path"] != _LIVENESS:
                raise Refusal(503, "The models are still loading. Try again in a moment.")
            async with self._uploads.body(headers, receive) as scope["body"]:
                await self._app(scope, receive, send_and_note)
        except Refusal as refusal:
            refusal.__traceback__ = None  # with a job's future it makes a cycle, which would keep the body in memory
            await error_response(scope["path"], refusal.status, str(refusal))(scope, receive, send_and_note)
        except asyncio.CancelledError:  # after a second Ctrl-C, for which uvicorn would print a traceback
            await error_response(scope["path"], 503, "The server was stopped.")(scope, receive, send_and_note)
        finally:
            scope.pop("body", None)  # an open connection keeps its last scope
            self._service.metrics.note_request(getattr(scope.get("route"), "path", "none"), status, began)
