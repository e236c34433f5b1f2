"""What one request may ask for, and how a request is refused."""

from dataclasses import dataclass

MEGABYTE = 10**6
SMALL_BODY = 2**14
"""Bytes up to which a body costs too little to be worth a thread, or a place in the budget."""
LIST_WEIGHT = 16
"""The values that a list or an object counts as, since it takes that much more memory and time."""


class Refusal(Exception):
    """A request that gets an HTTP error. The message gives the cause and the remedy."""

    def __init__(self, status: int, message: str, *, param: str | None = None, code: str | None = None) -> None:
        """`param` names the field at fault and `code` the kind of error, for OpenAI's form of it."""
        super().__init__(message)
        self.status, self.param, self.code = status, param, code


@dataclass(frozen=True, kw_only=True)
class Limits:
    body: int = 32 * MEGABYTE
    """Bytes in a request's body."""
    rows: int = 2048
    """Inputs in a request."""
    values: int = 2**22
    """Numbers, strings and keys in a request, in its JSON or in its tensors."""
    text: int = 50_000
    """Characters in one text."""
    pixels: int = 50_000_000
    """Pixels in one image."""
    queue: int = 1024
    """Rows that may be waiting when a further request comes."""
    answers: int = 16
    """Answers that one model writes side by side. Each holds the keys and values of its tokens."""
    upload_seconds: float = 60.0
    """The time in which a body must arrive."""
    idle: int = 75
    """Seconds for which a client may do nothing. Load balancers wait for 60, and must be the first to close."""

    @property
    def text_in_all(self) -> int:
        """The limit on all the texts in one input, such as a list of words, which a task encodes in one step."""
        return 4 * self.text

    @property
    def pixels_in_all(self) -> int:
        """The limit on all the images in a request. A small body can hold huge images."""
        return 10 * self.pixels

    @property
    def bodies(self) -> int:
        """Bytes in all the requests that have not been answered yet."""
        return 8 * self.body

    def check_rows(self, count: int) -> None:
        if count > self.rows:
            raise Refusal(413, f"The request has {count:,} inputs, and the limit is {self.rows:,}. Split it.")

    def check_values(self, count: int) -> None:
        if count > self.values:
            raise Refusal(
                413,
                f"The request has {count:,} values, if a list or an object counts as {LIST_WEIGHT}, and the limit is "
                f"{self.values:,}. Split it.",
            )


def client_left() -> Refusal:
    return Refusal(499, "The client has left.")


def busy() -> Refusal:
    message = "The server has too much work waiting. Send the request again in a moment."
    return Refusal(429, message, code="rate_limit_exceeded")


def stopped() -> Refusal:
    return Refusal(503, "The server was stopped.")
