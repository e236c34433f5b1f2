"""A place in a bucket. Credentials and the endpoint come from AWS's usual sources, and zoo never holds them."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from zoo_core.base.errors import UserError, missing_extra
from zoo_core.base.files import digest, whole_file

_REFUSALS = (400, 404, 409, 412, 501)  # of a condition that does not hold, or that the server does not know


class Unreachable(UserError):
    """Object storage did not do what it was asked. It may later."""


class Version(NamedTuple):
    """A small object as it was read."""

    content: bytes
    etag: str


def is_remote(source: str) -> bool:
    return source.startswith(("s3://", "obs://"))


def client_settings(scheme: str, endpoint: str | None) -> dict[str, Any]:
    """OBS refuses a bucket in the path, and like many other stores the checksums that AWS's libraries add unasked."""
    settings: dict[str, Any] = {"connect_timeout": 10, "read_timeout": 60, "retries": {"max_attempts": 1}}
    if endpoint:
        settings |= {"request_checksum_calculation": "when_required", "response_checksum_validation": "when_required"}
    if scheme == "obs":
        if not endpoint:
            raise UserError("obs:// needs its endpoint. Set AWS_ENDPOINT_URL=https://obs.REGION.myhuaweicloud.com.")
        settings["s3"] = {"addressing_style": "virtual"}  # botocore still uses the path for an IP address
    return settings


def _endpoint() -> str | None:
    """Returns the endpoint that botocore will use, if it is not AWS's."""
    from botocore.configprovider import ConfiguredEndpointProvider
    from botocore.exceptions import BotoCoreError
    from botocore.session import Session

    session = Session()
    try:
        if session.get_config_variable("ignore_configured_endpoint_urls"):
            return None
        return ConfiguredEndpointProvider(session.full_config, session.get_scoped_config(), "s3").provide()
    except BotoCoreError as error:
        raise UserError(f"Cannot read AWS's settings. {error}. Check AWS_PROFILE and ~/.aws/config.") from None


def size_in(tag: str) -> int:
    """Returns the size of the object that a listing gave this tag."""
    return int(tag.partition(" ")[0])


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
        endpoint = _endpoint()
        self._files = s3fs.S3FileSystem(
            config_kwargs=client_settings(scheme, endpoint), use_listings_cache=False, skip_instance_cache=True
        )
        self._files.retries = 2
        self.name = self._key.rpartition("/")[2]
        self.id = digest(self._key, endpoint)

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
        """Returns the objects below it whose names start with `prefix`, each with a tag that changes when it does."""
        bucket, _, folder = f"{self._key}/".partition("/")
        with self._reaching("list"):
            found = list(self._objects(bucket, folder + prefix))
        tags = {each["Key"].removeprefix(folder): f"{each['Size']} {each.get('ETag')}" for each in found}
        return {name: tag for name, tag in tags.items() if not {"", ".."} & {*name.split("/")}}

    def _objects(self, bucket: str, prefix: str) -> Iterator[dict[str, Any]]:
        """OBS is reported to give no continuation token. Then the first version of the call goes on from a key."""
        call, position = "list_objects_v2", dict[str, str]()
        while True:
            page = self._files.call_s3(call, Bucket=bucket, Prefix=prefix, **position)
            yield from page.get("Contents", ())
            if not page.get("IsTruncated"):
                return
            before = position
            if token := page.get("NextContinuationToken"):
                position = {"ContinuationToken": token}
            else:
                call, position = "list_objects", {"Marker": page.get("NextMarker") or page["Contents"][-1]["Key"]}
            if position == before:
                raise UserError(
                    f"The server lists only the first objects of {self.url}. Copy them here, or give one archive."
                )

    def get(self, name: str, file: Path) -> None:
        file.parent.mkdir(parents=True, exist_ok=True)
        with whole_file(file) as partial, self._reaching("read"):
            self._files.get_file(f"{self._key}/{name}", str(partial))

    def put(self, name: str, file: Path) -> None:
        with self._reaching("write to"):
            self._files.put_file(str(file), f"{self._key}/{name}")

    def read(self, name: str) -> Version | None:
        """The ETag is read first, so if the object changes in between, a `replace` of this version fails."""
        with self._reaching("read"):
            try:
                etag = self._call("head_object", name).get("ETag", "")
                return Version(self._files.cat_file(f"{self._key}/{name}"), etag)
            except FileNotFoundError:
                return None

    def write(self, name: str, content: bytes) -> None:
        with self._reaching("write to"):
            self._call("put_object", name, Body=content)

    def replace(self, name: str, content: bytes, over: Version | None) -> bool:
        """Writes if the object is still that version, or still absent. Some servers always refuse, and some never."""
        condition = {"IfMatch": over.etag} if over else {"IfNoneMatch": "*"}
        with self._reaching("write to"):
            try:
                self._call("put_object", name, Body=content, **condition)
            except OSError as error:
                answer = getattr(error.__cause__, "response", {}).get("ResponseMetadata", {})
                if answer.get("HTTPStatusCode") in _REFUSALS:
                    return False
                raise
        return True

    def _call(self, method: str, name: str, **arguments: Any) -> dict[str, Any]:
        bucket, _, key = f"{self._key}/{name}".partition("/")
        return self._files.call_s3(method, Bucket=bucket, Key=key, **arguments)

    def remove(self, name: str) -> None:
        with self._reaching("write to"):
            self._files.rm_file(f"{self._key}/{name}")

    @contextmanager
    def _reaching(self, verb: str) -> Iterator[None]:
        """Says only the kind of a failure: a server's own words may quote the key id."""
        try:
            yield
        except Exception as error:  # botocore, aiohttp and s3fs each have their own kinds
            if isinstance(error, UserError) or (isinstance(error, OSError) and error.filename):  # on this machine
                raise
            cause, remedy = type(error).__name__, "Check the network and AWS_ENDPOINT_URL."
            if isinstance(error, PermissionError) or "Credentials" in cause:
                cause = "access is denied"
                remedy = "Check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and the bucket's rules."
            elif isinstance(error, FileNotFoundError):
                cause, remedy = "there is no such bucket or object", "Check the name."
            raise Unreachable(f"Cannot {verb} {self.url}: {cause}. {remedy}") from None
