"""A run over many graphs, in workers that may crash or hang."""

from __future__ import annotations

import itertools
import multiprocessing
import pickle
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from queue import SimpleQueue

from fuzzing.graphs.checks import Outcome
from fuzzing.graphs.optimizing import collect_rarely
from fuzzing.graphs.search import Plan, Tally, examine, write_finding

_TRIES_PER_GRAPH = 5
"""A run gives up after that many, as when its motif has only a few forms."""
_BATCH = 1000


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
        while batch := list(itertools.islice(seeds, min(_BATCH, count - len(total.graphs)))):
            for tally in threads.map(work, batch):
                total.add(tally)
            if len(batch) == _BATCH:
                print(f"{len(total.graphs)} graphs, {total.findings.total()} findings", flush=True)
        for _ in range(jobs):
            idle.get().pool.shutdown()
    return total


class _Worker:
    def __init__(self, plan: Plan, pending: Path) -> None:
        self._plan, self._pending = plan, pending
        self._start()

    def _start(self) -> None:
        self.pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), collect_rarely)

    def examine(self, seed: str, known: set[str]) -> Tally:
        try:
            return self.pool.submit(examine, self._plan, seed, known, self._pending).result()
        except BrokenProcessPool:
            self._start()
        except Exception as error:
            # A long run goes on, and still fails in the end.
            title = f"harness-{type(error).__name__}"
            if title not in known:
                print(f"seed {seed}: {error.__cause__ or error}", flush=True)
            return Tally(findings=Counter([title]))
        tally = Tally()
        if self._pending.exists():
            case = pickle.loads(self._pending.read_bytes())
            write_finding(self._plan.folder, "crash", case, Outcome(fault="crash: or a hang"))
            self._pending.unlink()
            tally.findings["crash"] += 1
        else:
            tally.skipped[f"the runtime crashed or hung on the source of seed {seed}"] += 1
        return tally
