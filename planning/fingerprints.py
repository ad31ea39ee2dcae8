"""Digests of files, with their status standing in for hashing until it changes."""

import errno
import stat
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from blake3 import blake3

_CHUNK = 16 << 20
"""Large, since a thread that hashes has to wait for the interpreter after each."""
_SECOND = 1_000_000_000
# File times advance in ticks: at most 16 ms on most systems, and 2 s where they are whole seconds.
_FINE_TICK = _SECOND // 50
_COARSE_TICK = 2 * _SECOND
_WORTH_A_TICK = 16 << 20
"""From this size on, waiting for a fine tick to pass is cheaper than hashing again."""


class Stamp(NamedTuple):
    size: int
    inode: int
    modified: int
    changed: int


@dataclass(frozen=True)
class Fingerprint:
    digest: str
    """BLAKE3 of the content, in hexadecimal."""
    stamp: Stamp | None = None
    """None if the file was so new that a second write could have left its status the same."""
    version: str | None = None
    """That of the remote file which this is a copy of."""


def fingerprint(
    path: Path, known: Fingerprint | None = None, *, digest: str | None = None
) -> Fingerprint:
    """Follows links. Returns `known` without reading the file if its status is unchanged.

    The caller may give the `digest` of a file that it has just written and nobody else can see.
    """
    stamp = stamp_of(path)
    if known is not None and known.stamp == stamp:
        return known
    wait = _rest_of_tick(stamp)
    if 0 < wait <= _FINE_TICK and stamp.size >= _WORTH_A_TICK:
        time.sleep(wait / _SECOND)
        wait = 0
    digest = digest or _digest(path)
    version = known.version if known is not None and known.digest == digest else None
    return Fingerprint(digest, stamp if wait == 0 and stamp_of(path) == stamp else None, version)


def confirm(path: Path, known: Fingerprint) -> Fingerprint | None:
    """The file's present fingerprint if it still has the known content, or else None."""
    try:
        if known.stamp is not None and known.stamp.size != path.stat().st_size:
            return None
        present = fingerprint(path, known)
    except OSError:
        return None
    return present if present.digest == known.digest else None


def after_rename(path: Path, known: Fingerprint) -> Fingerprint:
    """A rename moves the time of the last status change and leaves the content alone."""
    stamp = stamp_of(path)
    if known.stamp is not None and known.stamp._replace(changed=stamp.changed) == stamp:
        return replace(known, stamp=stamp)
    return Fingerprint(known.digest)


def stamp_of(path: Path) -> Stamp:
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):  # Reading a pipe would never end.
        raise OSError(errno.EINVAL, "Not a regular file", str(path))
    return Stamp(status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns)


def _rest_of_tick(stamp: Stamp) -> int:
    """Nanoseconds until a write is sure to change the file's times."""
    tick = _FINE_TICK if stamp.changed % _SECOND else _COARSE_TICK
    now = time.time_ns()
    return max(0, *(tick - abs(now - moment) for moment in (stamp.modified, stamp.changed)))


def _digest(path: Path) -> str:
    size = path.stat().st_size
    hasher = blake3(max_threads=blake3.AUTO if size > _CHUNK else 1)
    buffer = memoryview(bytearray(min(size + 1, _CHUNK)))
    with path.open("rb", buffering=0) as file:
        while count := file.readinto(buffer):
            hasher.update(buffer[:count])
    return hasher.hexdigest()
