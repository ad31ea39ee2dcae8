"""A run of many batches, in workers that may crash or hang."""

from __future__ import annotations

import itertools
import multiprocessing
import pickle
import tempfile
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from pathlib import Path

from fuzzing.graphs.checks import Outcome
from fuzzing.graphs.search import Batch, Plan, Tally, write_finding

BATCH = 200
_MAX_IDLE_BATCHES = 20


def run_campaign(plan: Plan, count: int, seed: int, jobs: int) -> Tally:
    """Check at least `count` distinct graphs. The same arguments give the same graphs."""
    total = Tally()
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(jobs) as threads:
        workers = [_Worker(plan, Path(scratch, str(job))) for job in range(jobs)]
        seeds = (f"{seed}/{number}" for number in itertools.count())
        idle = 0
        while (left := count - len(total.graphs)) > 0 and idle < _MAX_IDLE_BATCHES:
            # Each batch begins with the same few smallest graphs.
            size = min(BATCH, left // jobs + 10)
            known = set(total.findings)
            for task in [threads.submit(w.run, next(seeds), size, known) for w in workers]:
                total.add(task.result())
            idle = idle + 1 if count - len(total.graphs) == left else 0
        for worker in workers:
            worker.pool.shutdown()
    return total


class _Worker:
    def __init__(self, plan: Plan, pending: Path) -> None:
        self._plan, self._pending = plan, pending
        self._start()

    def _start(self) -> None:
        self.pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))

    def run(self, seed: str, count: int, known: set[str]) -> Tally:
        with suppress(BrokenProcessPool):
            return self.pool.submit(
                Batch(self._plan, seed, count, known, self._pending).run
            ).result()
        self._start()
        tally = Tally()
        if self._pending.exists():
            outcome = Outcome(fault="crash: the process died or hung")
            write_finding(
                self._plan.folder, "crash", pickle.loads(self._pending.read_bytes()), outcome
            )
            self._pending.unlink()
            tally.findings["crash"] += 1
        else:
            tally.skipped["the runtime crashed or hung on a source, which cost a batch"] += 1
        return tally
