"""What the cache holds, how much disk each entry takes, and when it was last used.

An entry is a file or a folder that is named by a digest, and its modification time is its last
use. Weights are the exception: the store hashes a file again when its status changes, so a blob is
never touched, and counts as used whenever a graph that needs it was.
"""

import json
import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

KINDS = ("tasks", "graphs", "blobs", "imports", "files", "reference", "statistics", "downloads")
TEMPORARY = "temporary"
"""The kind of what is still being written, or was when its writer was killed."""

_ENTRY = re.compile(r"[0-9a-f]{32,64}(\.(json|seen|npz|npy))?")
_TEMPORARY = re.compile(r"\.[0-9a-f]{16}\.tmp|\.[a-z0-9_]{8}")
_BLOCK = 512


@dataclass(slots=True)
class Entry:
    kind: str
    path: str
    size: int = 0
    files: int = 0
    used: float = 0


def scan(cache: Path) -> Iterator[Entry]:
    """Passes over what graphmill would not have written, and follows no link inside a kind."""
    for kind in KINDS:
        for item in _listing(cache / kind):
            is_entry = _ENTRY.fullmatch(item.name)
            if (is_entry or _TEMPORARY.fullmatch(item.name)) and not item.is_symlink():
                entry = Entry(kind if is_entry else TEMPORARY, item.path)
                _add(item, entry)
                if entry.files:
                    yield entry


def blobs_of(graph: Entry) -> list[str]:
    """The paths of the blobs that a stored graph may need."""
    folder = Path(graph.path)
    blobs = str(folder.parents[1] / "blobs")
    try:
        weights = json.loads((folder / "header.json").read_bytes())["weights"]
        return [f"{blobs}{os.sep}{digest}" for digest in weights]
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        return []


def _add(item: os.DirEntry[str], entry: Entry) -> None:
    try:
        status = item.stat(follow_symlinks=False)
    except OSError:  # A run has just renamed it, or another prune was quicker.
        return
    # Most files are far smaller than the block that they take.
    entry.size += max(status.st_size, getattr(status, "st_blocks", 0) * _BLOCK)
    entry.files += 1
    entry.used = max(entry.used, status.st_mtime)
    if stat.S_ISDIR(status.st_mode):
        for inner in _listing(item.path):
            _add(inner, entry)


def _listing(folder: Path | str) -> Iterator[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(folder) as items:
        yield from items
