"""How fast a result loads and runs in onnxruntime, as a share of its source's time."""

from __future__ import annotations

import math
import statistics
import time
from pathlib import Path

import numpy as np

from graphmill.runtime.session import Session, open_session

_LEAST_SECONDS = 0.05


def time_ratios(source: Path, result: Path, sample: Path, rounds: int) -> tuple[float, float]:
    """Latency and load time, with the runtime's default optimizations on one thread.

    The models take turns going first. The clock is CPU time, which other programs disturb less.
    """
    paths, feeds = (source, result), dict(np.load(sample))
    sessions: dict[int, Session] = {}
    loads = [math.inf, math.inf]
    for side in (0, 1, 1, 0):
        sessions.pop(side, None)
        start = time.process_time()
        sessions[side] = open_session(paths[side], optimize=True)
        loads[side] = min(loads[side], time.process_time() - start)

    def clock(side: int, repeats: int) -> float:
        start = time.process_time()
        for _ in range(repeats):
            sessions[side].run(feeds)
        return time.process_time() - start

    warm = min(clock(side, 1) for side in (0, 1, 0, 1))
    repeats = math.ceil(_LEAST_SECONDS / max(warm, 1e-4))
    ratios = []
    for turn in range(rounds):
        seconds = {side: clock(side, repeats) for side in (turn % 2, 1 - turn % 2)}
        ratios.append(seconds[1] / seconds[0])
    return statistics.median(ratios), loads[1] / loads[0]
