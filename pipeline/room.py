"""How much memory there is, and how much a build will take."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil

from graphmill.planning.job import Job

WORKER_BYTES = 250_000_000
"""A worker with all its libraries and a small model."""
_COPIES_WHEN_RUN = 3
"""onnxruntime holds the file, the weights and their packed form at once."""
_COPIES_WHEN_STREAMED = 0.5

# The files of a control group that hold its limit and its use, and the part of that use in
# memory.stat which is only a cache of files.
_VERSION_1 = ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_")
_VERSION_2 = ("memory.max", "memory.current", "")


def expected_bytes(job: Job) -> int:
    """What a build adds to its worker. Only the model's size is known beforehand."""
    is_run = job.options.verify or job.options.precision
    return int(job.size * (_COPIES_WHEN_RUN if is_run else _COPIES_WHEN_STREAMED))


def free_bytes(root: Path = Path("/")) -> int:
    """What we can take without swapping, within the limits of a container or a service."""
    rooms = [_room_in(folder, *files) for folder, files in _control_groups(root)]
    return int(max(0, min([psutil.virtual_memory().available, *rooms])))


def _control_groups(root: Path) -> Iterator[tuple[Path, tuple[str, str, str]]]:
    """Ours and those above it. In a container ours is the top one, whatever its name."""
    try:
        lines = (root / "proc/self/cgroup").read_text(errors="surrogateescape").splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, name = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        top, group = root / "sys/fs/cgroup" / controllers, PurePosixPath(name.lstrip("/"))
        for folder in (group, *group.parents):
            yield top / folder, _VERSION_1 if controllers else _VERSION_2


def _room_in(group: Path, limit: str, use: str, prefix: str) -> float:
    with suppress(OSError, ValueError):  # Without a limit the file is missing, or says "max".
        room = int((group / limit).read_text()) - int((group / use).read_text())
        parts = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
        return room + sum(int(parts.get(f"{prefix}{k}_file", 0)) for k in ("active", "inactive"))
    return math.inf
