"""What `graphmill schedule` is to run and when, and the news that it gives."""

import hashlib
import os
import re
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path, PurePath
from zoneinfo import available_timezones

from graphmill.planning.errors import UsageError
from graphmill.planning.options import Options
from graphmill.planning.results import ZooResult


@dataclass(frozen=True)
class Timetable:
    source: str
    destination: str
    """Both are absolute."""
    options: Options
    cron: str
    timezone: str
    now: bool = False
    """Whether to run once at the start, too."""

    @property
    def name(self) -> str:
        """Of its deployment. One destination has one, however its path is spelt."""
        place = self.destination.rstrip("/")
        place = place if "://" in place else os.path.realpath(self.destination)
        # Prefect refuses some characters in a name, and this one also names a lock file.
        readable = re.sub(r"[^A-Za-z0-9_.]+", "-", PurePath(place).name)[:40].strip("-.")
        return f"{readable or 'zoo'}-{hashlib.sha256(os.fsencode(place)).hexdigest()[:8]}"


@dataclass(frozen=True)
class Serving:
    address: str


@dataclass(frozen=True)
class Upcoming:
    time: datetime


@dataclass(frozen=True)
class Notice:
    """A run has begun, was skipped or has ended without a result, or the server is away."""

    text: str


News = Serving | Upcoming | Notice | ZooResult


def lock_path(history: Path, name: str) -> Path:
    """A schedule holds this lock for as long as it lives."""
    return history / "schedules" / f"{name}.lock"


def find_timezone(name: str | None) -> str:
    """The IANA name of this zone, or of the machine's. Raises UsageError."""
    known = {zone.lower(): zone for zone in available_timezones() - {"localtime", "Factory"}}
    if name is None:
        from tzlocal import get_localzone_name

        try:
            return known[(get_localzone_name() or "UTC").lower()]
        except (LookupError, OSError, ValueError):
            raise UsageError("cannot tell this machine's time zone; give --timezone") from None
    if name.lower() in known:
        return known[name.lower()]
    from difflib import get_close_matches

    cities = {zone.rpartition("/")[2]: zone for zone in sorted(known, reverse=True)}
    choices = {**cities, **{zone: zone for zone in known}}
    nearest = get_close_matches(name.lower(), choices, n=1, cutoff=0.8)
    if nearest:
        raise UsageError(
            f'unknown time zone "{name}"; did you mean "{known[choices[nearest[0]]]}"?'
        )
    raise UsageError(f'unknown time zone "{name}"; give a name such as "Europe/Paris" or "UTC"')
