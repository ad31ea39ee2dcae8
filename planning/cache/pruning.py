"""Deleting the entries that were used longest ago."""

import math
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from graphmill.planning.cache.entries import TEMPORARY, Entry, blobs_of, scan
from graphmill.planning.cache.leases import in_use_since


@dataclass
class Pruned:
    removed_entries: int = 0
    removed_bytes: int = 0
    remaining_bytes: int = 0
    remaining_files: int = 0
    in_use_bytes: int = 0
    """What would have gone, but a running build may need it."""
    error: str | None = None
    """Why the first entry that could not be deleted stayed."""


def prune(
    cache: Path,
    limit: int,
    *,
    target: int | None = None,
    unused_since: float = -math.inf,
    dry_run: bool = False,
) -> Pruned:
    """A cache of more than `limit` bytes shrinks to `target`, or else to the limit.

    Stray temporary files go in any case, and so does what was last used before `unused_since`.
    """
    entries = list(scan(cache))
    pruned = Pruned(
        remaining_bytes=sum(entry.size for entry in entries),
        remaining_files=sum(entry.files for entry in entries),
    )
    is_over = pruned.remaining_bytes > limit
    goal = target if is_over and target is not None else limit
    if is_over or unused_since > -math.inf:
        needs = _pass_use_on_to_blobs(entries)
    else:
        entries, needs = [entry for entry in entries if entry.kind == TEMPORARY], {}

    spared_since = in_use_since(cache)
    for entry in _in_order_of_removal(entries):
        if (
            entry.kind != TEMPORARY
            and entry.used >= unused_since
            and pruned.remaining_bytes <= goal
        ):
            break
        try:
            if entry.used < spared_since and not _was_just_used(entry):
                _remove(entry, pruned, dry_run)
                continue
        except OSError as error:
            pruned.error = pruned.error or f"cannot delete {entry.path}: {error.strerror}"
            continue
        pruned.in_use_bytes += entry.size
        for blob in needs.get(entry.path, ()):
            blob.used = math.inf
    return pruned


def _pass_use_on_to_blobs(entries: list[Entry]) -> dict[str, list[Entry]]:
    """Returns the blobs of each graph that has any."""
    blobs = {entry.path: entry for entry in entries if entry.kind == "blobs"}
    needs: dict[str, list[Entry]] = {}
    for graph in entries if blobs else ():
        if graph.kind == "graphs":
            for blob in filter(None, map(blobs.get, blobs_of(graph))):
                blob.used = max(blob.used, graph.used)
                needs.setdefault(graph.path, []).append(blob)
    return needs


def _in_order_of_removal(entries: list[Entry]) -> Iterator[Entry]:
    """A blob comes after its last graph, which may turn out to be in use after all."""
    yield from sorted(entries, key=lambda e: (e.kind != TEMPORARY, e.used, e.kind == "blobs"))


def _was_just_used(entry: Entry) -> bool:
    """A build may have started since the scan."""
    try:
        return Path(entry.path).lstat().st_mtime > entry.used
    except FileNotFoundError:
        return False


def _remove(entry: Entry, pruned: Pruned, dry_run: bool) -> None:
    path = Path(entry.path)
    if not dry_run:
        try:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        except FileNotFoundError:  # Another prune is at it too.
            shutil.rmtree(path, ignore_errors=True)
    pruned.removed_entries += 1
    pruned.removed_bytes += entry.size
    pruned.remaining_bytes -= entry.size
    pruned.remaining_files -= entry.files
