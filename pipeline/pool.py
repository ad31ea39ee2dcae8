"""Long-lived worker processes. A crash or a hang loses one call, and the worker is replaced."""

import math
import os
import queue
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self, TypeVar, cast

from graphmill.pipeline.child import Began, Child, Died, Event, Raised, Reported, Returned

T = TypeVar("T")
_LAST_WORDS_SECONDS = 1


class WorkerDied(Exception):
    """A call crashed or timed out. The message is one line for the user."""


def count_cores() -> int:
    """The cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@dataclass
class _Call:
    key: str
    timeout: float
    deadline: float = math.inf
    """The clock starts when the worker has done its imports."""


class Pool:
    """The caller decides how many calls run at once; each takes an idle worker or a new one."""

    def __init__(self, environment: Mapping[str, str] | None = None) -> None:
        self._environment = environment
        self._events: queue.SimpleQueue[tuple[Child, Event]] = queue.SimpleQueue()
        self._idle: list[Child] = []
        self._busy: dict[Child, _Call] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def warm_up(self, workers: int, *modules: str) -> None:
        """Have this many workers, and let the new ones import modules before their first call."""
        while len(self._idle) + len(self._busy) < workers:
            self._idle.append(Child(self._events, environment=self._environment))
            for module in modules:
                self._idle[-1].preload(module)

    def submit(
        self, key: str, function: Callable[..., object] | str, *args: object, timeout: float
    ) -> None:
        while self._idle and not self._idle[0].is_alive:
            self._idle.pop(0).kill()
        self.warm_up(len(self._busy) + 1)
        worker = self._idle.pop(0)
        self._busy[worker] = _Call(key, timeout)
        worker.call(function, *args)

    def wait(self, seconds: float) -> tuple[str, Reported | Returned | Raised | Died] | None:
        """The next event with the key of its call, or None if there is none in that time."""
        end = time.monotonic() + seconds
        while True:
            now = time.monotonic()
            until = min([end, *(call.deadline for call in self._busy.values())])
            try:
                # What a worker has said counts first, even if its time ran out meanwhile.
                worker, event = self._events.get(timeout=max(until - now, 0))
            except queue.Empty:
                if expired := self._kill_expired():
                    return expired
                if time.monotonic() >= end:
                    return None
                continue
            if (call := self._busy.get(worker)) is None:
                continue
            if isinstance(event, Began):
                call.deadline = time.monotonic() + call.timeout
                continue
            if not isinstance(event, Reported):
                self._idle.insert(0, worker)  # It has done its imports; a new one may not have.
                del self._busy[worker]
            return call.key, event

    def call(self, function: Callable[..., object] | str, *args: object, timeout: float) -> Any:
        """Run one function while nothing else runs, and return or raise what it does."""
        self.submit("", function, *args, timeout=timeout)
        while True:
            match self.wait(1):
                case _, Returned(value):
                    return value
                case _, Raised(error):
                    raise error
                case _, Died(cause):
                    raise WorkerDied(f"the worker process {cause}")

    def call_in_each(self, function: Callable[[], object], *, timeout: float) -> None:
        """Run a function in every worker, while nothing else runs. How it ends does not matter."""
        self._busy, self._idle = {w: _Call("", timeout) for w in self._idle if w.is_alive}, []
        for worker in self._busy:
            worker.call(function)
        end = time.monotonic() + timeout
        while self._busy and time.monotonic() < end:
            self.wait(1)

    def abort(self) -> list[tuple[str, object]]:
        """End the running calls, and give what they had reported that nobody has read yet."""
        for worker in self._busy:
            worker.kill()
        unread = []
        while self._busy and (news := self.wait(_LAST_WORDS_SECONDS)):
            if isinstance(news[1], Reported):
                unread.append((news[0], news[1].value))
        return unread

    def kill(self) -> None:
        for worker in [*self._busy, *self._idle]:
            worker.kill()
        self._busy, self._idle = {}, []

    def _kill_expired(self) -> tuple[str, Died] | None:
        for worker, call in self._busy.items():
            if call.deadline <= time.monotonic():
                worker.kill()
                del self._busy[worker]
                return call.key, Died(f"timed out after {call.timeout:g} s", timed_out=True)
        return None


def run_isolated(function: Callable[..., T], *args: object, timeout: float) -> T:
    """Call an importable function in a process of its own. Raises what it does, or WorkerDied."""
    with Pool() as pool:
        return cast(T, pool.call(function, *args, timeout=timeout))
