"""What a run does to keep the cache within its limit, without measuring it all the time.

A tally holds the cache's size when it was last measured, and what has been built since. The cache
is measured again when those builds could have filled it, or when that costs little beside them.
"""

import time
from contextlib import suppress
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel

from graphmill.planning.cache.leases import Lease, clear_abandoned
from graphmill.planning.cache.pruning import Pruned, prune
from graphmill.planning.home import cache_folder
from graphmill.planning.options import Options
from graphmill.planning.results import ModelResult
from graphmill.planning.sizes import parse_bytes

_TALLY = "tally.json"
_FILES_PER_SECOND = 500
"""Measuring this many files takes about a hundredth of a second."""
_BYTES_PER_MODEL = 1 << 20
_BYTES_PER_SOURCE_BYTE = 4
"""A download, and weights that were rewritten three times."""
_HEADROOM = 0.1
"""The share of the limit that a run frees beyond need, or each model would need a prune."""


class _Tally(BaseModel):
    format_version: Literal[1] = 1
    size: int = 0
    files: int = 0
    growth: int = 0
    """A generous guess of the bytes that builds have added since."""
    seconds: float = 0
    """How long those builds took."""


class Upkeep:
    """Wraps the builds of a run. A cache that is missing or cannot be written is left alone."""

    def __init__(self, options: Options) -> None:
        self._cache = cache_folder(options)
        self._limit = parse_bytes(options.cache_limit)
        self._lease: Lease | None = None
        self._starts: dict[str, float] = {}
        """Of the running builds, earliest first."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._release()
        if kind is not None:  # Who presses Ctrl-C does not want to wait, so the next run measures.
            with suppress(OSError):
                (self._cache / _TALLY).unlink()
        elif self._cache.is_dir():
            # A killed run has left temporary files, and has not tallied its last builds.
            tally = _Tally() if clear_abandoned(self._cache) else _read_tally(self._cache)
            if _is_cheap(tally) or tally.size + tally.growth > self._limit:
                self._enforce()

    def started(self, name: str) -> None:
        self._starts[name] = time.time()
        self._hold()

    def finished(self, result: ModelResult) -> None:
        seconds = time.time() - self._starts.pop(result.name)
        self._hold()
        if not self._cache.is_dir():
            return
        tally = _read_tally(self._cache)
        tally.growth += _BYTES_PER_MODEL + _BYTES_PER_SOURCE_BYTE * (result.bytes_before or 0)
        tally.seconds += max(seconds, 0)
        # While one long build holds all that is newer, pruning again and again would free nothing.
        room = max(self._limit - tally.size, self._limit * _HEADROOM)
        if _is_cheap(tally) or tally.growth > room:
            self._enforce()
        else:
            _write_tally(self._cache, tally)

    def _hold(self) -> None:
        since = next(iter(self._starts.values()), None)
        if since is None:
            self._release()
            return
        try:
            if self._lease is not None:
                self._lease.renew(since)
            elif self._cache.is_dir():
                self._lease = Lease(self._cache, since)
        except OSError:
            self._release()

    def _release(self) -> None:
        if self._lease is not None:
            self._lease.release()
            self._lease = None

    def _enforce(self) -> None:
        target = int(self._limit * (1 - _HEADROOM))
        restart_tally(self._cache, prune(self._cache, self._limit, target=target))


def restart_tally(cache: Path, pruned: Pruned) -> None:
    _write_tally(cache, _Tally(size=pruned.remaining_bytes, files=pruned.remaining_files))


def _is_cheap(tally: _Tally) -> bool:
    return tally.files <= tally.seconds * _FILES_PER_SECOND


def _read_tally(cache: Path) -> _Tally:
    try:
        return _Tally.model_validate_json((cache / _TALLY).read_bytes())
    except (OSError, ValueError):
        return _Tally()


def _write_tally(cache: Path, tally: _Tally) -> None:
    """Runs at once may lose each other's counts, which only puts the next measuring off."""
    with suppress(OSError):
        (cache / _TALLY).write_text(tally.model_dump_json())
