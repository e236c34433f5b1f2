"""What one request may ask for, and how a request is refused."""

from dataclasses import dataclass

MEGABYTE = 10**6


class Refusal(Exception):
    """A request that gets an HTTP error. The message gives the cause and the remedy."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True, kw_only=True)
class Limits:
    body: int = 32 * MEGABYTE
    """Bytes in a request's body."""
    rows: int = 2048
    """Inputs in a request."""
    text: int = 50_000
    """Characters in one text."""
    pixels: int = 50_000_000
    """Pixels in one image."""
    queue: int = 1024
    """Rows that may be waiting when a further request comes."""
    upload_seconds: float = 60.0
    """The time in which a body must arrive."""

    @property
    def pixels_in_all(self) -> int:
        """Of all the images in a request. A small file can hold a huge image, so the body's size is no bound."""
        return 10 * self.pixels

    @property
    def bodies(self) -> int:
        """Bytes in all the requests that have not been answered yet."""
        return 8 * self.body


def busy() -> Refusal:
    return Refusal(429, "The server has too much work waiting. Send the request again in a moment.")
