"""What a bucket and a repository have in common."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from graphmill.planning.errors import UsageError

MISSING = "there is no such file"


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

    def download(self, path: str, scratch: Path) -> tuple[Path, RemoteFile]:
        """Returns a file in the empty folder `scratch`, and the version that it holds."""


def refusal(url: str, cause: str) -> RemoteError:
    return RemoteError(errno.EIO, cause, url)


def hiccup(url: str, cause: str) -> TransientError:
    return TransientError(errno.EAGAIN, cause, url)


@contextmanager
def unless_missing() -> Iterator[None]:
    try:
        yield
    except RemoteError as error:
        if error.strerror != MISSING:
            raise


def is_transient_status(status: int) -> bool:
    return status in (408, 429) or (status >= 500 and status != 501)


def missing_extra(scheme: str, extra: str) -> UsageError:
    advice = f'in a clone of graphmill, run: pip install ".[{extra}]"'
    return UsageError(f"{scheme}:// URLs need an extra; {advice}")
