"""What a bucket and a repository have in common."""

import errno
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from graphmill.planning.errors import UsageError


@dataclass(frozen=True)
class RemoteFile:
    url: str
    version: str
    """Changes when the content does: an ETag, or a Git object's hash."""
    size: int


class RemoteError(OSError):
    """`filename` is the URL, and `strerror` our own words, in which no credential can be."""


class TransientError(RemoteError):
    """Another try may succeed."""


class Store(Protocol):
    def find(self, path: str) -> RemoteFile | None:
        """None if there is no such file."""

    def files(self, folder: str) -> dict[str, RemoteFile]:
        """Those at any depth, by their paths in the store."""

    def download(self, path: str, file: Path) -> RemoteFile:
        """Returns the version that it got."""


def refusal(url: str, cause: str) -> RemoteError:
    return RemoteError(errno.EIO, cause, url)


def hiccup(url: str, cause: str) -> TransientError:
    return TransientError(errno.EAGAIN, cause, url)


def is_transient_status(status: int) -> bool:
    return status in (408, 429) or (status >= 500 and status != 501)


def missing_extra(scheme: str, extra: str) -> UsageError:
    return UsageError(f'{scheme}:// URLs need an extra; run: pip install "graphmill[{extra}]"')
