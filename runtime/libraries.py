"""The user's libraries of custom operators, which every session of a model has to load."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from blake3 import blake3

_IN_USE: ContextVar[tuple[Path, ...]] = ContextVar("libraries", default=())


@contextmanager
def using_libraries(paths: Iterable[Path]) -> Iterator[None]:
    """For the sessions that are opened inside, in place of any from further out."""
    # The loader would look for a bare name in the system's folders, and refuses to load one twice.
    files = {os.path.realpath(path): path.absolute() for path in paths}
    token = _IN_USE.set(tuple(files.values()))
    try:
        yield
    finally:
        _IN_USE.reset(token)


def libraries_in_use() -> tuple[Path, ...]:
    return _IN_USE.get()


def library_digests() -> list[str]:
    """For the key of whatever is cached from a session's outputs."""
    return [blake3().update_mmap(path).hexdigest() for path in libraries_in_use()]
