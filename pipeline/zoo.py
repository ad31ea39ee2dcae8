"""Handing a zoo's models to workers. This side of the pool imports neither onnx nor Prefect."""

import pickle
import threading
import time
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field

from graphmill.pipeline.backlog import Backlog
from graphmill.pipeline.child import Died, Raised, Reported, Returned
from graphmill.pipeline.failures import explain_bug
from graphmill.pipeline.head_start import DIRECT_WORKER, direct_pool
from graphmill.pipeline.pool import Pool, WorkerDied, count_cores
from graphmill.pipeline.room import WORKER_BYTES, free_bytes
from graphmill.planning.cache.upkeep import Upkeep
from graphmill.planning.errors import UsageError
from graphmill.planning.job import Job
from graphmill.planning.options import Options
from graphmill.planning.plan import Plan
from graphmill.planning.publishing import recover
from graphmill.planning.results import Listener, ModelResult, Status
from graphmill.reports.zoo import load_libraries

_CHECK_SECONDS = 300
_TICK_SECONDS = 0.5
_AFTER_SHARED_PASSES = "serialize"


def run_direct(plan: Plan, options: Options, listener: Listener) -> list[ModelResult]:
    """Build the stale models without Prefect, and return their results. Raises UsageError."""
    if not plan.stale:
        return []
    with direct_pool() as pool:
        pool.warm_up(count_workers(options, len(plan.stale)), DIRECT_WORKER)
        check_in_worker(pool, plan)
        return Dispatcher(pool, listener).run(plan.stale, options, will_report=plan.is_zoo)


def count_workers(options: Options, models: int) -> int:
    """Idle workers may take half of the memory that is free."""
    return min(options.jobs or count_cores(), models, max(1, free_bytes() // (2 * WORKER_BYTES)))


def check_in_worker(pool: Pool, plan: Plan) -> None:
    """A worker needs the passes anyway, and it sees the same plug-ins as the others will."""
    try:
        pool.call(
            "graphmill.pipeline.stages:check_all_options", plan.checks, timeout=_CHECK_SECONDS
        )
    except WorkerDied as error:
        raise UsageError(f"{error} while it loaded the passes; check the plug-ins") from None


@dataclass
class _Running:
    job: Job
    step: str | None = None
    start: float = field(default_factory=time.perf_counter)


class Dispatcher:
    """Keeps the workers busy, and the cache within its limit. The zoo flow extends it."""

    shares_passes = False
    """Whether the builds use the pass cache, so that variants gain by waiting for each other."""
    _backlog: Backlog
    _upkeep: Upkeep

    def __init__(self, pool: Pool, listener: Listener) -> None:
        self.pool = pool
        self.results: list[bytes] = []
        """Compressed, since as objects those of a large zoo would take memory from its builds."""
        self._listener = listener
        self._running: dict[str, _Running] = {}

    def run(self, jobs: Sequence[Job], options: Options, *, will_report: bool) -> list[ModelResult]:
        """If this process will write reports, it loads their libraries during the last builds."""
        workers = count_workers(options, len(jobs))
        self._backlog = Backlog(jobs, workers, share_passes=self.shares_passes)
        # Not in this thread: an import can swallow Ctrl-C, and the workers would wait for it.
        loader = threading.Thread(target=load_libraries, daemon=True)
        with Upkeep(options) as self._upkeep:
            try:
                while self._start_what_fits(workers):
                    if will_report and len(self.results) + len(self._running) == len(jobs):
                        loader.start()
                        will_report = False
                    if news := self.pool.wait(_TICK_SECONDS):
                        self._handle(self._running[news[0]], news[1])
                    self.tick()
                self.wind_down()
                if loader.is_alive():
                    loader.join()
            finally:
                for name, unread in self.pool.abort():
                    if not isinstance(unread, str) and name in self._running:
                        self.heard(self._running[name].job, unread)
                self.pool.kill()
                for destination in {running.job.destination for running in self._running.values()}:
                    recover(destination)
        return [pickle.loads(zlib.decompress(result)) for result in self.results]

    def submit(self, job: Job, threads: int) -> None:
        """Start a call that is keyed by the job's name and returns its ModelResult."""
        function = "graphmill.pipeline.direct:build_directly"
        self.pool.submit(job.name, function, job, threads, timeout=job.options.timeout)

    def heard(self, job: Job, news: object) -> None:
        """A worker has reported something other than the name of a step."""

    def lost(self, job: Job, reason: str, *, timed_out: bool) -> None:
        """The job's call has ended without a result."""

    def tick(self) -> None:
        """Called after every event, and at least twice a second."""

    def wind_down(self) -> None:
        """Every job has ended, and the workers are about to be killed."""

    def _start_what_fits(self, workers: int) -> bool:
        """False once nothing runs any more."""
        while len(self._running) < workers and (job := self._backlog.take()):
            self._running[job.name] = _Running(job)
            self._upkeep.started(job.name)
            self._listener.started(job.name)
            self.submit(job, threads=max(1, count_cores() // workers))
        return bool(self._running)

    def _handle(self, running: _Running, event: Reported | Returned | Raised | Died) -> None:
        job = running.job
        match event:
            case Reported(str(step)):
                running.step = step
                if step == _AFTER_SHARED_PASSES:
                    self._backlog.filled_cache(job)
                self._listener.stepped(job.name, step)
            case Reported(news):
                self.heard(job, news)
            case Returned(result):
                self._finish(job, result)
            case Raised(error):
                self._lose(running, explain_bug(job, error), timed_out=False)
            case Died(cause, timed_out):
                reason = f"the worker {cause}" + (f' in "{running.step}"' if running.step else "")
                advice = "; raise --timeout if it needs longer" if timed_out else ""
                self._lose(running, reason + advice, timed_out=timed_out)

    def _lose(self, running: _Running, reason: str, *, timed_out: bool) -> None:
        job, seconds = running.job, time.perf_counter() - running.start
        recover(job.destination)  # Removes what the worker had staged and spilled.
        self.lost(job, reason, timed_out=timed_out)
        result = ModelResult(name=job.name, status=Status.FAILED, reason=reason, seconds=seconds)
        self._finish(job, result)

    def _finish(self, job: Job, result: ModelResult) -> None:
        del self._running[job.name]
        self.results.append(zlib.compress(pickle.dumps(result)))
        self._backlog.ended(job)
        self._listener.finished(result)
        self._upkeep.finished(result)
