"""A run over many graphs, in workers that may crash or hang."""

from __future__ import annotations

import itertools
import multiprocessing
import pickle
import tempfile
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from queue import SimpleQueue

from fuzzing.graphs.checks import Outcome
from fuzzing.graphs.search import Plan, Tally, examine, write_finding

_TRIES_PER_GRAPH = 5
"""A run gives up after that many, as when its motif has only a few forms."""


def run_campaign(plan: Plan, count: int, seed: int, jobs: int) -> Tally:
    """Check `count` distinct graphs. They depend on the seed, and not on the number of jobs."""
    total = Tally()
    seeds = (f"{seed}/{number}" for number in range(_TRIES_PER_GRAPH * count))
    idle: SimpleQueue[_Worker] = SimpleQueue()

    def work(seed: str) -> Tally:
        worker = idle.get()
        try:
            return worker.examine(seed, set(total.findings))
        finally:
            idle.put(worker)

    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(jobs) as threads:
        for job in range(jobs):
            idle.put(_Worker(plan, Path(scratch, str(job))))
        while batch := list(itertools.islice(seeds, count - len(total.graphs))):
            for tally in threads.map(work, batch):
                total.add(tally)
        for _ in range(jobs):
            idle.get().pool.shutdown()
    return total


class _Worker:
    def __init__(self, plan: Plan, pending: Path) -> None:
        self._plan, self._pending = plan, pending
        self._start()

    def _start(self) -> None:
        self.pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))

    def examine(self, seed: str, known: set[str]) -> Tally:
        try:
            return self.pool.submit(examine, self._plan, seed, known, self._pending).result()
        except BrokenProcessPool:
            self._start()
        tally = Tally()
        if self._pending.exists():
            case = pickle.loads(self._pending.read_bytes())
            write_finding(self._plan.folder, "crash", case, Outcome(fault="crash: or a hang"))
            self._pending.unlink()
            tally.findings["crash"] += 1
        else:
            tally.skipped["the runtime crashed or hung on the source"] += 1
        return tally
