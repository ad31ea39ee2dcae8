"""How long models take, on a machine that does other work too."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from graphmill.runtime.data import Sample
from graphmill.runtime.session import CPU, Session

_ROUNDS = range(3, 31)
_SECONDS = 2

Workload = tuple[Session, Sequence[Sample]]
"""A session on one thread, and what it runs on."""


@dataclass(frozen=True)
class Timing:
    """Medians over the runs."""

    seconds: float
    share: float
    """Of the baseline's time in the same round, or 1 without a baseline."""


def time_model(model: Workload, baseline: Workload | None, provider: str) -> Timing:
    """The two take turns, so that a change of the machine's speed meets both alike."""
    # A thread's own time leaves out what the other workers take, but also what a GPU does.
    clock = time.thread_time if provider == CPU else time.perf_counter
    workloads = [baseline, model] if baseline else [model]

    def seconds(workload: Workload, turn: int) -> float:
        session, samples = workload
        sample = samples[turn % len(samples)]
        start = clock()
        session.run(sample)
        return max(clock() - start, 1e-9)

    for workload in workloads:  # The first run allocates.
        seconds(workload, 0)
    rounds: list[list[float]] = []
    end = clock() + _SECONDS
    while len(rounds) < _ROUNDS[0] or (len(rounds) < _ROUNDS[-1] and clock() < end):
        rounds.append([seconds(workload, len(rounds)) for workload in workloads])
    return Timing(median(r[-1] for r in rounds), median(r[-1] / r[0] for r in rounds))
