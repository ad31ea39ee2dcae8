"""A worker that does its imports while the command line does its own.

For one small model, those two are most of the run.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from graphmill.pipeline.pool import Pool

DIRECT_WORKER = "graphmill.pipeline.direct"

_started: list[Pool] = []


@contextmanager
def head_start() -> Iterator[None]:
    """The worker is for a direct run within this block, and is killed if there is none."""
    with Pool() as pool:
        pool.warm_up(1, DIRECT_WORKER)
        _started.append(pool)
        try:
            yield
        finally:
            _started.clear()


def direct_pool() -> Pool:
    return _started.pop() if _started else Pool()
