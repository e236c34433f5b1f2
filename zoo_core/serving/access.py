"""Who may ask: whoever has the key or, where there is none, only programs on this machine and the server's page."""

import hmac
import ipaddress
import os
import re
from dataclasses import dataclass

from starlette.datastructures import Headers

from zoo_core.base.errors import UserError
from zoo_core.serving.limits import Refusal

KEY_VARIABLE = "ZOO_API_KEY"
_OPEN_PATH = re.compile(r"/|/health|/openapi\.json|/v2/health/(live|ready)|/v2/models/[^/]+(/versions/[^/]+)?/ready")
_PORT = re.compile(r":\d*$")


def needs_key(path: str) -> bool:
    return not _OPEN_PATH.fullmatch(path)


def api_key() -> bytes:
    key = os.environ.get(KEY_VARIABLE)
    if key is not None and not key.strip():
        raise UserError(f"{KEY_VARIABLE} is set, but empty. Give it a key, or unset it to serve without one.")
    return os.fsencode((key or "").strip())


@dataclass(frozen=True, kw_only=True)
class Access:
    key: bytes = b""
    host: str = "localhost"
    """The name that the server was told to listen on."""
    guarded_elsewhere: bool = False
    """Whether a proxy or a firewall decides who reaches the server."""

    def check_address(self, address: str) -> None:
        if not (self.key or self.guarded_elsewhere or _is_loopback(address)):
            raise UserError(
                f"Anyone who can reach {address} could use these models. Set {KEY_VARIABLE} to require a key, or add "
                "--guarded-elsewhere if a proxy or a firewall decides who gets through."
            )

    def check_request(self, path: str, headers: Headers) -> None:
        if not self.key:
            self._check_host(headers)
            _check_origin(headers)
        elif needs_key(path):
            scheme, _, token = headers.get("authorization", "").partition(" ")
            given = token if scheme.lower() == "bearer" else headers.get("x-api-key", "")
            if not hmac.compare_digest(given.encode("latin-1").strip(), self.key):
                message = "This server needs its API key. Send the header 'Authorization: Bearer KEY'."
                raise Refusal(401, message, code="invalid_api_key")

    def _check_host(self, headers: Headers) -> None:
        """A web site can point its name at 127.0.0.1, and a browser then lets it read the answers."""
        name = _PORT.sub("", headers.get("host", "localhost")).strip("[]").lower()
        if not (self.guarded_elsewhere or name in ("localhost", self.host.lower()) or _is_loopback(name)):
            raise Refusal(
                403,
                f"This server has no key, so it does not answer to the name '{name}'. Call it localhost, or start it "
                f"with {KEY_VARIABLE}, or with --guarded-elsewhere behind a proxy.",
            )


def _check_origin(headers: Headers) -> None:
    """Any web page can make a browser send a POST here, though not read the answer."""
    origin = headers.get("origin")
    # A proxy may replace Host. No page can set the other two headers in a request to another origin.
    if origin is None or headers.get("sec-fetch-site") == "same-origin":
        return
    if origin.partition("://")[2] not in (headers.get("host"), headers.get("x-forwarded-host")):
        raise Refusal(403, f"This server has no key, so it does not answer a page from {origin}. Open its own page.")


def _is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return False
