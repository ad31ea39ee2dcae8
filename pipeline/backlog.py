"""Which of the waiting models may start."""

from bisect import bisect_right, insort
from collections import deque
from collections.abc import Callable, Iterable

from graphmill.pipeline.room import WORKER_BYTES, expected_bytes, free_bytes
from graphmill.planning.job import Job

_NEGLIGIBLE_BYTES = WORKER_BYTES // 10
"""What a worker is allowed anyway covers this."""


class Backlog:
    """Gives out the largest job that fits in memory beside the running ones, or any if none runs.

    With `share_passes`, a job waits until another of the same source has filled the cache.
    """

    def __init__(
        self,
        jobs: Iterable[Job],
        workers: int,
        *,
        share_passes: bool,
        measure: Callable[[], int] = free_bytes,
    ) -> None:
        self._measure = measure
        self._budget = measure() - workers * WORKER_BYTES
        self._running: dict[str, int] = {}
        """The memory that each job is expected to take."""
        self._ready: list[Job] = []
        """Smallest first."""
        self._followers: dict[object, deque[Job]] = {}
        """By source, the jobs that wait for the one that is filling the cache."""
        for job in jobs:
            if job.source in self._followers:
                self._followers[job.source].append(job)
                continue
            self._ready.append(job)
            if share_passes:
                self._followers[job.source] = deque()
        self._ready.reverse()  # Among equals, the first job is taken first.
        self._ready.sort(key=expected_bytes)

    def take(self) -> Job | None:
        """None if every job has to wait, or none is left."""
        fitting = len(self._ready)
        if self._running and self._ready and expected_bytes(self._ready[-1]) > _NEGLIGIBLE_BYTES:
            # Other programs come and go, and a running model may take more than was expected.
            room = min(self._budget - sum(self._running.values()), self._measure())
            fitting = bisect_right(self._ready, max(room, _NEGLIGIBLE_BYTES), key=expected_bytes)
        if not fitting:
            return None
        job = self._ready.pop(fitting - 1)
        self._running[job.name] = expected_bytes(job)
        return job

    def filled_cache(self, job: Job) -> None:
        for follower in reversed(self._followers.pop(job.source, ())):
            insort(self._ready, follower, key=expected_bytes)

    def ended(self, job: Job) -> None:
        """If the job has not filled the cache, the next one of its source gets to."""
        del self._running[job.name]
        if followers := self._followers.get(job.source):
            insort(self._ready, followers.popleft(), key=expected_bytes)
