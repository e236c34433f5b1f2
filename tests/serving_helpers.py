"""A server in a process of its own, on loopback, and a plain client for it."""

import json
import re
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection

from helpers import ZOO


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

    def predict(self, model, *inputs):
        return self.call("/predict", {"model": model, "inputs": inputs})

    def metric(self, name):
        found = re.search(rf"^{re.escape(name)} (\S+)$", self.call("/metrics").content.decode(), re.MULTILINE)
        return float(found[1]) if found else 0


@contextmanager
def served(*arguments, **options):
    command = [*ZOO, "serve", *map(str, arguments), "--port", "0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            ready = json.loads(process.stdout.readline())
            assert "url" in ready, ready
            yield Server(ready["url"], process)
        finally:
            process.kill()
