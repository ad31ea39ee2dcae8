"""A repository on the Hugging Face Hub. The token and the endpoint are those of its client."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict
from urllib.parse import unquote

from graphmill.planning.remote.store import (
    MISSING,
    RemoteFile,
    hiccup,
    is_transient_status,
    missing_extra,
    refusal,
    unless_missing,
)

if TYPE_CHECKING:
    from huggingface_hub import HfFileMetadata
    from huggingface_hub.errors import HfHubHTTPError

_TIMEOUT_SECONDS = 60.0
_RATE_LIMITED = 429


class _Address(TypedDict):
    repo_id: str
    repo_type: str
    revision: str


class Repository:
    """A file's version is the hash of its content, so other commits leave it up to date."""

    def __init__(self, root: str) -> None:
        self._root = root
        name, _, revision = root.partition("@")
        *kind, owner, repository = name.split("/")
        self._address = _Address(
            repo_id=f"{owner}/{repository}",
            repo_type=kind[0].removesuffix("s") if kind else "model",
            revision=unquote(revision) or "main",
        )

    def find(self, path: str) -> RemoteFile | None:
        with unless_missing():
            return self._file(path, self._metadata(path))
        return None

    def files(self, folder: str) -> dict[str, RemoteFile]:
        with unless_missing(), _client(self._url(folder)):
            from huggingface_hub import HfApi, RepoFile

            tree = HfApi().list_repo_tree(path_in_repo=folder, recursive=True, **self._address)
            return {
                f.path: RemoteFile(self._url(f.path), f.lfs.sha256 if f.lfs else f.blob_id, f.size)
                for f in tree
                if isinstance(f, RepoFile)
            }
        return {}

    def download(self, path: str, scratch: Path) -> tuple[Path, RemoteFile]:
        metadata = self._metadata(path)
        address = self._address.copy()
        address["revision"] = metadata.commit_hash or address["revision"]  # A branch may move.
        with _client(self._url(path)):
            from huggingface_hub import hf_hub_download
            from huggingface_hub.utils.tqdm import disable_progress_bars

            disable_progress_bars("huggingface_hub")
            file = hf_hub_download(filename=path, local_dir=scratch, **address)
        return Path(file), self._file(path, metadata)

    def _metadata(self, path: str) -> "HfFileMetadata":
        with _client(self._url(path)):
            from huggingface_hub import errors, get_hf_file_metadata, hf_hub_url

            url = hf_hub_url(filename=path, **self._address)
            try:
                return get_hf_file_metadata(url)
            except errors.HfHubHTTPError as error:
                if error.response.status_code != _RATE_LIMITED or _is_out_of_traffic(error):
                    raise
            # A limit lasts for minutes. The client's own tries wait as long as the Hub asks.
            return get_hf_file_metadata(url, retry_on_errors=True)

    def _file(self, path: str, metadata: "HfFileMetadata") -> RemoteFile:
        if not metadata.etag:
            raise refusal(self._url(path), "the server gives no version; check HF_ENDPOINT")
        return RemoteFile(self._url(path), metadata.etag, metadata.size or 0)

    def _url(self, path: str) -> str:
        return f"hf://{self._root}/{path}".removesuffix("/")


@contextmanager
def _client(url: str) -> Iterator[None]:
    try:
        from huggingface_hub import get_session
    except ImportError:
        raise missing_extra("hf", "hub") from None
    # Its warnings quote the signed addresses that downloads are redirected to.
    logging.getLogger("huggingface_hub").setLevel(logging.CRITICAL)
    try:
        if _limit_waiting not in (hooks := get_session().event_hooks["request"]):
            hooks.append(_limit_waiting)
        yield
    except Exception as error:
        raise _explain(url, error) from None


def _limit_waiting(request: Any) -> None:
    """A listing asks for no time-out, which overrides the session's, and would wait for ever."""
    limits = request.extensions["timeout"]
    request.extensions["timeout"] = {kind: limits[kind] or _TIMEOUT_SECONDS for kind in limits}


def _is_out_of_traffic(error: "HfHubHTTPError") -> bool:
    return bool(error.response.headers.get("X-Error-Code") == "EgressLimitReached")


def _explain(url: str, error: BaseException) -> OSError:
    """The client's texts may quote a signed address, so none is kept."""
    from huggingface_hub import errors

    if isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__:
        error = error.__cause__
    access = "set HF_TOKEN or run: hf auth login"
    match error:
        case errors.EntryNotFoundError():
            return refusal(url, MISSING)
        case errors.RevisionNotFoundError():
            return refusal(url, "there is no such revision")
        case errors.GatedRepoError():
            return refusal(url, f"the repository is gated; accept its terms, then {access}")
        case errors.RepositoryNotFoundError():
            return refusal(url, f"there is no such repository; if it is private, {access}")
        case errors.DisabledRepoError():
            return refusal(url, "the Hub has disabled the repository")
        case errors.HfHubHTTPError():
            status = error.response.status_code
            if _is_out_of_traffic(error):
                return refusal(url, "the Hub's limit on downloaded bytes is reached")
            if status == _RATE_LIMITED:
                return hiccup(url, f"the Hub's rate limit is reached; try again later, or {access}")
            if is_transient_status(status):
                return hiccup(url, f"the server failed (HTTP {status}); try again later")
            return refusal(url, f"the server refused (HTTP {status}); check the URL and the token")
        case errors.OfflineModeIsEnabled():
            return refusal(url, "its version cannot be checked offline; unset HF_HUB_OFFLINE")
        case errors.HFValidationError():
            return refusal(url, "no repository can have that name")
    kind = type(error).__name__
    # By name, since the client's releases differ in the HTTP library that they use.
    bases = {base.__name__ for base in type(error).__mro__}
    if bases & {"TransportError", "ConnectionError", "TimeoutError"}:
        return hiccup(url, f"the connection failed ({kind}); check the network and HF_ENDPOINT")
    if isinstance(error, OSError) and error.errno:  # Of a local file.
        return error
    if type(error) in (OSError, RuntimeError):  # A wrong length, and all faults of Xet storage.
        return hiccup(url, "the download broke off; try again later")
    return refusal(url, f"the Hub's client failed ({kind}); check the HF_* variables")
