"""A place in a bucket. Credentials and the endpoint come from the standard AWS variables, and zoo never holds them."""

import ipaddress
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from zoo_core.errors import UserError, missing_extra
from zoo_core.folders import digest, scratch_folder, whole_file


class Unreachable(UserError):
    """Object storage did not do what it was asked. It may later."""


def is_remote(source: str) -> bool:
    return source.startswith(("s3://", "obs://"))


def client_settings(scheme: str, environment: Mapping[str, str]) -> dict[str, Any]:
    """OBS refuses a bucket in the path, and like many other stores the checksums that AWS's libraries add unasked."""
    endpoint = _endpoint(environment)
    settings: dict[str, Any] = {"connect_timeout": 10, "read_timeout": 60, "retries": {"max_attempts": 1}}
    if endpoint:
        settings |= {"request_checksum_calculation": "when_required", "response_checksum_validation": "when_required"}
    if scheme == "obs":
        if not endpoint:
            raise UserError("obs:// needs its endpoint. Set AWS_ENDPOINT_URL=https://obs.REGION.myhuaweicloud.com.")
        settings["s3"] = {"addressing_style": "virtual" if _takes_subdomains(endpoint) else "path"}
    return settings


def _endpoint(environment: Mapping[str, str]) -> str | None:
    return environment.get("AWS_ENDPOINT_URL_S3") or environment.get("AWS_ENDPOINT_URL")


def _takes_subdomains(endpoint: str) -> bool:
    host = urlsplit(endpoint).hostname or ""
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return "." in host
    return False


class Place:
    """An object, or a prefix that stands for a folder. Names are relative to it."""

    def __init__(self, url: str) -> None:
        scheme, _, key = url.partition("://")
        self.url, self._key = url.rstrip("/"), key.strip("/")
        if not self._key or "@" in self._key.partition("/")[0]:
            raise UserError(
                f"Write a place as {scheme}://BUCKET/PATH, with the credentials in AWS_ACCESS_KEY_ID and so on."
            )
        try:
            import s3fs
        except ImportError:
            raise missing_extra(f"{scheme}://", "s3", "fsspec s3fs") from None
        self._files = s3fs.S3FileSystem(
            config_kwargs=client_settings(scheme, os.environ), use_listings_cache=False, skip_instance_cache=True
        )
        self._files.retries = 2
        self.name = self._key.rpartition("/")[2]
        self.id = digest(self._key, _endpoint(os.environ))

    @property
    def parent(self) -> "Place":
        return Place(self.url.rpartition("/")[0])

    def is_object(self) -> bool:
        with self._reaching("read"):
            try:
                return "/" in self._key and self._files.info(self._key)["type"] == "file"
            except FileNotFoundError:
                return False

    def listing(self, prefix: str = "") -> dict[str, str]:
        """The objects below it whose names start with `prefix`, each with a tag that changes when it does."""
        with self._reaching("list"):
            found = self._files.find(self._key, prefix=prefix, detail=True)
        tags = {key.removeprefix(f"{self._key}/"): f"{info['size']} {info.get('ETag')}" for key, info in found.items()}
        return {
            name: tag for name, tag in tags.items() if name.startswith(prefix) and not {"", ".."} & {*name.split("/")}
        }

    def get(self, name: str, file: Path) -> None:
        file.parent.mkdir(parents=True, exist_ok=True)
        with whole_file(file) as partial, self._reaching("read"):
            self._files.get_file(f"{self._key}/{name}", str(partial))

    def put(self, name: str, file: Path) -> None:
        with self._reaching("write to"):
            self._files.put_file(str(file), f"{self._key}/{name}")

    def remove(self, name: str) -> None:
        with self._reaching("write to"):
            self._files.rm_file(f"{self._key}/{name}")

    @contextmanager
    def _reaching(self, verb: str) -> Iterator[None]:
        """Says only the kind of a failure: a server's own words may quote the key id."""
        try:
            yield
        except Exception as error:  # botocore, aiohttp and s3fs each have their own kinds
            if isinstance(error, OSError) and error.filename:  # on this machine
                raise
            cause, remedy = type(error).__name__, "Check the network and AWS_ENDPOINT_URL."
            if isinstance(error, PermissionError) or "Credentials" in cause:
                cause, remedy = (
                    "access is denied",
                    "Check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and the bucket's rules.",
                )
            elif isinstance(error, FileNotFoundError):
                cause, remedy = "there is no such bucket or object", "Check the name."
            raise Unreachable(f"Cannot {verb} {self.url}: {cause}. {remedy}") from None


@contextmanager
def destination(out: str | os.PathLike[str]) -> Iterator[Path]:
    """A path to write to. For a place in a bucket, it and whatever is written beside it are uploaded afterwards."""
    if not is_remote(os.fspath(out)):
        yield Path(out).expanduser()
        return
    place = Place(os.fspath(out))
    folder = place.parent
    folder.listing(place.name)  # so that a wrong bucket is found before the work
    with scratch_folder() as scratch:
        yield scratch / place.name
        for file in sorted(filter(Path.is_file, scratch.rglob("*")), key=lambda file: file.name == place.name):
            folder.put(file.relative_to(scratch).as_posix(), file)
