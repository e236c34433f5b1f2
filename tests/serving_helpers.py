"""A server in a process of its own, on loopback, and a plain client for it."""

import json
import re
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection

from helpers import ZOO

BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


@dataclass
class Reply:
    status: int
    headers: dict
    content: bytes

    @property
    def json(self):
        assert self.status == 200, self.content
        return json.loads(self.content)

    def refused(self, status, *words):
        assert self.status == status, self.content
        assert all(word in json.loads(self.content)["error"] for word in words), self.content
        return True


@dataclass
class Server:
    url: str
    process: subprocess.Popen | None = None

    @property
    def address(self):
        return self.url.removeprefix("http://")

    def call(self, path, body=None, headers=None):
        connection = HTTPConnection(self.address, timeout=120)
        try:
            content = json.dumps(body).encode() if isinstance(body, dict | list) else body
            connection.request("GET" if body is None else "POST", path, content, headers or {})
            reply = connection.getresponse()
            return Reply(reply.status, dict(reply.getheaders()), reply.read())
        finally:
            connection.close()

    def connect(self, sent=b""):
        """For a client that misbehaves. Its buffer is small, so that the server notices when it stops reading."""
        connection = socket.socket()
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        connection.settimeout(60)
        connection.connect(("127.0.0.1", int(self.url.rpartition(":")[2])))
        connection.sendall(sent)
        return connection

    def predict(self, model, *inputs):
        return self.call("/predict", {"model": model, "inputs": inputs})

    def metric(self, name):
        found = re.search(rf"^{re.escape(name)} (\S+)$", self.call("/metrics").content.decode(), re.MULTILINE)
        return float(found[1]) if found else 0


def post(path, body, missing=0):
    """A request as it is sent, less its last bytes if some are `missing`."""
    content = body if isinstance(body, bytes) else json.dumps(body).encode()
    return (
        f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(content) + missing}\r\n\r\n".encode()
        + content
    )


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@contextmanager
def served(*arguments, program=ZOO, **options):
    command = [*program, "serve", *map(str, arguments), "--port", "0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            ready = json.loads(process.stdout.readline())
            assert "url" in ready, ready
            yield Server(ready["url"], process)
        finally:
            process.kill()
