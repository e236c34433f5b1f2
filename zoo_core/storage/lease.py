"""The right to write below a place in a bucket, as a small object that its holder keeps rewriting.

No clocks are compared. Whoever finds a lease watches it, and takes it over only if it stays as it is for a while.
"""

import json
import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from zoo_core.base.console import say
from zoo_core.base.errors import UserError
from zoo_core.storage.buckets import Place, Unreachable, Version

# In seconds. A write takes far less than `_SETTLING`, so by then the last of two that began together has arrived.
_RENEWAL, _EXPIRY, _SETTLING = 5.0, 45.0, 2.0


class LeaseLost(Exception):
    """Another command has taken the lease over."""


class Lease:
    def __init__(self, place: Place, name: str, lock: Path) -> None:
        """`lock` is what this process has locked on its own machine, for as long as it holds the lease."""
        self._place, self._name, self._token = place, name, uuid.uuid4().hex
        self._holder = {"host": socket.gethostname(), "system": _system(), "pid": os.getpid(), "lock": str(lock)}
        self._renewing, self._renewed = threading.Lock(), 0.0
        self.is_lost = False

    @contextmanager
    def held(self) -> Iterator[None]:
        done = threading.Event()
        try:
            self._take()
            threading.Thread(target=self._keep, args=(done,), name="zoo-lease", daemon=True).start()
            yield
        finally:
            done.set()
            with self._renewing, suppress(Unreachable):  # then it expires
                self.is_lost = True  # so that no late renewal brings it back
                if self._is_ours(self._place.read(self._name)):
                    self._place.remove(self._name)

    def confirm(self) -> None:
        """Call it before each write. It asks the server only if a renewal is overdue."""
        if self.is_lost or time.monotonic() - self._renewed > 2 * _RENEWAL:
            self.renew()

    def renew(self) -> None:
        with self._renewing:
            if not self.is_lost:
                began, found, content = time.monotonic(), self._place.read(self._name), self._content()
                # If it is gone, another holder has come and left.
                if self._is_ours(found) and (
                    self._place.replace(self._name, content, found) or self._insist(content, found)
                ):
                    self._renewed = began
                    return
            self.is_lost = True
            raise LeaseLost

    def _keep(self, done: threading.Event) -> None:
        with suppress(LeaseLost):
            while not done.wait(_RENEWAL):
                with suppress(Unreachable):
                    self.renew()

    def _take(self) -> None:
        found = self._place.read(self._name)
        if found and not self._has_died(_fields(found)):
            found = self._outwait(found)
        began, content = time.monotonic(), self._content()
        checked = self._place.replace(self._name, content, found)
        if not (checked or self._insist(content, found)):
            raise self._refusal(self._place.read(self._name))
        # A server that checks conditions refuses the same write now. On any other, the last writer wins.
        if not checked or self._place.replace(self._name, content, found):
            time.sleep(_SETTLING)
            if not self._is_ours(found := self._place.read(self._name)):
                raise self._refusal(found)
        self._renewed = began

    def _outwait(self, found: Version) -> Version | None:
        """Returns what is there once the holder has left, or has been silent for too long."""
        say(f"{self._place.url} is held by {_described(found)}. Waiting up to {_EXPIRY:.0f} s to see if it still runs.")
        deadline = time.monotonic() + _EXPIRY
        while time.monotonic() < deadline:
            time.sleep(_RENEWAL / 5)
            if (now := self._place.read(self._name)) is None:
                return None
            if now != found:
                raise self._refusal(now)
        return found

    def _has_died(self, holder: dict[str, Any]) -> bool:
        """Tells whether the holder is known to be dead, which only a process on this machine can be."""
        if not self._holder["system"] or any(holder.get(key) != self._holder[key] for key in ("host", "system")):
            return False
        return holder["lock"] == self._holder["lock"] or not psutil.pid_exists(holder["pid"])

    def _insist(self, content: bytes, over: Version | None) -> bool:
        """Tries again after a conditional write was refused, which need not mean that there is a rival."""
        found = self._place.read(self._name)
        if found == over:  # the condition holds, so the server cannot check it
            self._place.write(self._name, content)
            return True
        return self._is_ours(found)  # the answer was lost, and the client's second try refused

    def _content(self) -> bytes:
        return json.dumps({**self._holder, "token": self._token, "renewal": uuid.uuid4().hex}).encode()

    def _is_ours(self, found: Version | None) -> bool:
        return _fields(found).get("token") == self._token

    def _refusal(self, found: Version | None) -> UserError:
        return UserError(
            f"Another command is writing {self._place.url}: {_described(found)}. "
            "Wait for it, stop it, or choose another --out."
        )


def _fields(found: Version | None) -> dict[str, Any]:
    with suppress(ValueError):
        if found and isinstance(fields := json.loads(found.content), dict):
            return fields
    return {}


def _described(found: Version | None) -> str:
    holder = _fields(found)
    return f"process {holder.get('pid')} on {holder['host']}" if "host" in holder else "an unknown process"


def _system() -> str:
    """Tells whose process ids these are, which a host's name does not do for containers."""
    try:
        return f"{Path('/proc/sys/kernel/random/boot_id').read_text().strip()} {Path('/proc/self/ns/pid').readlink()}"
    except OSError:
        return ""
