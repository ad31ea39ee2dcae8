"""A bucket, through s3fs. Credentials and the endpoint come from AWS's usual settings."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

from graphmill.planning.remote.store import (
    MISSING,
    RemoteError,
    RemoteFile,
    hiccup,
    is_transient_status,
    missing_extra,
    refusal,
    unless_missing,
)

_DIGEST = "graphmill-blake3"
_PARTS_AT_ONCE = 2
"""Each takes 50 MB of memory."""
_CONNECTING = threading.Lock()
_TRANSIENT_CODES = {
    *("RequestTimeout", "SlowDown", "Throttling", "OperationAborted"),
    *("BadDigest", "IncompleteBody", "XAmzContentSHA256Mismatch"),  # Damaged on the way.
    "NoSuchUpload",  # Its parts are gone, so it has to start again.
}
_ADVICE = {
    "ExpiredToken": "renew the credentials",
    "RequestTimeTooSkewed": "set this machine's clock",
    "InvalidObjectState": "the object is archived, so restore it first",
    "KeyTooLongError": "a path can have at most 1,024 bytes",
    "AuthorizationHeaderMalformed": "set AWS_DEFAULT_REGION to the bucket's region",
    "PermanentRedirect": "set AWS_DEFAULT_REGION to the bucket's region",
}
_NOT_S3 = "the answer is not one that S3 gives; check the endpoint"


class Bucket:
    """The client tries each request three times, or as often as AWS_MAX_ATTEMPTS says."""

    def __init__(self, name: str) -> None:
        self._name = name

    def find(self, path: str) -> RemoteFile | None:
        head = self._head(path)
        return self._file(path, head["ETag"], head["ContentLength"]) if head else None

    def digest(self, path: str) -> str | None:
        """That of `write` or `upload`. Whoever replaces an object drops its metadata."""
        metadata = (self._head(path) or {}).get("Metadata", {})
        return next((str(v) for key, v in metadata.items() if key.lower() == _DIGEST), None)

    def files(self, folder: str) -> dict[str, RemoteFile]:
        objects = self._objects(f"{folder}/" if folder else "")
        return {o["Key"]: self._file(o["Key"], o["ETag"], o["Size"]) for o in objects}

    def times(self, prefix: str) -> dict[str, float]:
        return {o["Key"]: o["LastModified"].timestamp() for o in self._objects(prefix)}

    def read(self, path: str) -> bytes | None:
        with unless_missing(), self._client(path) as s3:
            return bytes(s3.cat_file(self._address(path), max_concurrency=1))
        return None

    def download(self, path: str, scratch: Path) -> tuple[Path, RemoteFile]:
        file = scratch / "object"
        if (before := self.find(path)) is None:
            raise refusal(self._url(path), MISSING)
        with self._client(path) as s3:
            s3.get_file(self._address(path), str(file), max_concurrency=_PARTS_AT_ONCE)
        # The parts of a large object come in several requests.
        if self.find(path) != before or file.stat().st_size != before.size:
            raise hiccup(before.url, "it changed or was cut short during the download")
        return file, before

    def write(self, path: str, data: bytes, digest: str) -> None:
        with self._client(path) as s3:
            s3.call_s3("put_object", Bucket=self._name, Key=path, Body=data, **_tags(path, digest))

    def upload(self, path: str, file: Path, digest: str) -> None:
        with self._client(path) as s3:
            tags = _tags(path, digest)
            s3.put_file(str(file), self._address(path), max_concurrency=_PARTS_AT_ONCE, **tags)

    def remove(self, path: str) -> None:
        with unless_missing(), self._client(path) as s3:
            s3.call_s3("delete_object", Bucket=self._name, Key=path)

    def _head(self, path: str) -> dict[str, Any] | None:
        with unless_missing(), self._client(path) as s3:
            try:
                head = dict(s3.call_s3("head_object", Bucket=self._name, Key=path))
            except OSError as error:
                # The answer to HEAD has no body, and only that tells a missing object from a
                # missing bucket, or from a gateway whose server is away.
                if _status(getattr(error.__cause__, "response", {})) in (400, 403, 404):
                    s3.cat_file(self._address(path), start=0, end=1)
                    raise hiccup(self._url(path), "the server's answers disagree") from None
                raise
            if not {"ETag", "ContentLength"} <= head.keys():
                raise hiccup(self._url(path), _NOT_S3)
            return head
        return None

    def _objects(self, prefix: str) -> Iterator[dict[str, Any]]:
        page: dict[str, str] = {}
        while True:
            with self._client(prefix) as s3:
                answer = s3.call_s3("list_objects_v2", Bucket=self._name, Prefix=prefix, **page)
            # botocore reads any page with status 200 as a listing of nothing.
            if "IsTruncated" not in answer:
                raise hiccup(self._url(prefix), _NOT_S3)
            # Consoles make an empty object for each folder.
            yield from (o for o in answer.get("Contents", ()) if not o["Key"].endswith("/"))
            if not answer["IsTruncated"]:
                return
            if not answer.get("NextContinuationToken"):
                raise refusal(self._url(prefix), "the server cannot page with ListObjectsV2")
            page = {"ContinuationToken": answer["NextContinuationToken"]}

    def _file(self, path: str, etag: str, size: int) -> RemoteFile:
        return RemoteFile(self._url(path), etag.strip('"'), size)

    def _address(self, path: str) -> str:
        if "?versionId=" in path:  # s3fs would cut it off there, and use another object.
            raise refusal(self._url(path), 'a name on S3 cannot hold "?versionId="; rename it')
        return f"{self._name}/{path}"

    def _url(self, path: str) -> str:
        return f"s3://{self._name}/{path}".removesuffix("/")

    @contextmanager
    def _client(self, path: str) -> Iterator[Any]:
        try:
            import s3fs  # noqa: F401
        except ImportError:
            raise missing_extra("s3", "s3") from None
        try:
            with _CONNECTING:
                settings = sorted(item for item in os.environ.items() if item[0][:4] == "AWS_")
                client = _connect(os.getpid(), *settings)
            yield client
        except Exception as error:
            raise _explain(self._url(path), error) from None


@lru_cache(maxsize=1)
def _connect(*circumstances: object) -> Any:
    """A client reads its settings once, so one is kept only while those stay the same."""
    from s3fs import S3FileSystem

    client = S3FileSystem(
        skip_instance_cache=True,
        use_listings_cache=False,  # Other machines write here too.
        config_kwargs={"retries": {"mode": "standard"}},
    )
    client.retries = 1  # Its own tries would multiply those of botocore.
    client.connect()
    return client


def _tags(path: str, digest: str) -> dict[str, object]:
    from mimetypes import guess_type

    kind = guess_type(path.rpartition("/")[2])[0] or "application/octet-stream"
    return {"Metadata": {_DIGEST: digest}, "ContentType": kind}


def _explain(url: str, error: Exception) -> OSError:
    """The texts of the server and the client may quote keys and signatures, so none is kept."""
    from aiohttp import ClientError as TransportError
    from botocore import exceptions as aws
    from botocore.parsers import ResponseParserError

    cause = error.__cause__ if isinstance(error.__cause__, aws.ClientError) else error
    if isinstance(cause, aws.ClientError):
        return _explain_answer(url, cause.response)
    kind = type(error).__name__
    if isinstance(error, aws.NoCredentialsError | aws.PartialCredentialsError):
        advice = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"
        return refusal(url, f"there are no credentials; {advice}")
    if isinstance(error, aws.SSLError):
        return refusal(url, "the server's certificate is not trusted; set AWS_CA_BUNDLE")
    if isinstance(error, aws.FlexibleChecksumError):
        return hiccup(url, "it was damaged during the download")
    cut_off = (aws.ConnectionError, aws.HTTPClientError, aws.IncompleteReadError, TransportError)
    if isinstance(error, (*cut_off, ResponseParserError, ConnectionError, TimeoutError)):
        return hiccup(url, f"the connection failed ({kind}); check the network and the endpoint")
    if isinstance(error, OSError) and error.errno:  # Of a local file.
        return error
    return refusal(url, f"the S3 client failed ({kind}); check the AWS settings")


def _explain_answer(url: str, response: dict[str, Any]) -> RemoteError:
    code = str(response.get("Error", {}).get("Code", ""))
    status = _status(response)
    is_named = code.isalpha() or code in _TRANSIENT_CODES
    answer = f"HTTP {status} {code}" if is_named else f"HTTP {status}"
    if code == "NoSuchBucket":
        return refusal(url, "there is no such bucket; create it or mend the URL")
    if code == "NoSuchKey":
        return refusal(url, MISSING)
    if is_transient_status(status) or code in _TRANSIENT_CODES:
        return hiccup(url, f"the server failed ({answer}); try again later")
    if status == 404:
        return hiccup(url, f"{answer}: {_NOT_S3}")
    advice = _ADVICE.get(code, "check the credentials and their rights")
    return refusal(url, f"the server refused ({answer}); {advice}")


def _status(response: dict[str, Any]) -> int:
    return int(response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0))
