"""How a run tells others which entries it may be working on: those used since a certain time."""

import math
import os
import re
from contextlib import suppress
from pathlib import Path

_NAME = re.compile(r"[0-9a-f]{16}\.lock")
_SLACK_SECONDS = 5
"""The store dates its files back by two seconds, and some file systems round by as much."""


class Lease:
    """A locked file, whose modification time is that time. A killed run loses the lock."""

    def __init__(self, cache: Path, since: float) -> None:
        """Raises OSError."""
        from filelock import FileLock

        self._path = cache / "leases" / f"{os.urandom(8).hex()}.lock"
        self._lock = FileLock(self._path, thread_local=False)
        self._lock.acquire()
        self.renew(since)

    def renew(self, since: float) -> None:
        """Raises OSError if the lease is gone, as it is when someone has deleted the cache."""
        os.utime(self._path, (since, since))

    def release(self) -> None:
        self._lock.release()
        with suppress(OSError):
            self._path.unlink()


def in_use_since(cache: Path) -> float:
    """A running build may need whatever was used after this time. Infinite if none runs."""
    times = [math.inf]
    for path in _leases(cache):
        with suppress(OSError):
            if _is_held(path):
                times.append(path.stat().st_mtime - _SLACK_SECONDS)
    return min(times)


def clear_abandoned(cache: Path) -> bool:
    """Remove the leases of killed runs, and say whether there were any."""
    abandoned = [path for path in _leases(cache) if not _is_held(path)]
    for path in abandoned:
        with suppress(OSError):
            path.unlink()
    return bool(abandoned)


def _leases(cache: Path) -> list[Path]:
    with suppress(OSError):
        return [path for path in (cache / "leases").iterdir() if _NAME.fullmatch(path.name)]
    return []


def _is_held(path: Path) -> bool:
    from filelock import FileLock

    try:
        with FileLock(path, blocking=False):
            return False
    except OSError:  # Timeout is one. A lease that we may not open is another user's.
        return True
