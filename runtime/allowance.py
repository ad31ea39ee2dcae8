"""The memory and time that the runtime gets, so that a tiny model cannot ask for all of them."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

from graphmill.runtime.data import Sample, arrays_in
from graphmill.runtime.errors import Overrun

T = TypeVar("T")

_LEAST_MEMORY = 1 << 30
_MEMORY_PER_BYTE = 1024
_LEAST_SECONDS = 10.0
_BYTES_PER_SECOND = 50_000
_LEEWAY = 4
_WATCH_SECONDS = 0.05
_GRACE_SECONDS = 1
_REGISTERING = threading.Lock()


@dataclass(frozen=True)
class Allowance:
    """For loading a model, and for each run of it. Real models stay far below."""

    memory: int
    seconds: float

    @staticmethod
    def of(model_bytes: int, samples: Iterable[Sample] = ()) -> Allowance:
        """In proportion to what the user has given: the model, and the largest sample."""
        given = model_bytes + max(map(_bytes_in, samples), default=0)
        return Allowance(
            _LEAST_MEMORY + _MEMORY_PER_BYTE * given, _LEAST_SECONDS + given / _BYTES_PER_SECOND
        )

    def with_leeway(self) -> Allowance:
        """For a model made from one that kept to this, which must not fail by a narrow miss."""
        return Allowance(_LEEWAY * self.memory, _LEEWAY * self.seconds)

    @property
    def input_elements(self) -> int:
        """Of a synthesized sample. Each takes several times its size while it is drawn."""
        return self.memory // 32

    def check_outputs(self, outputs: Sample) -> None:
        """They are kept, and comparing them makes copies."""
        if _bytes_in(outputs) > (most := self.memory // 8):
            raise Overrun(f"its outputs take more than {most >> 20:,} MiB")

    def out_of_memory(self) -> Overrun:
        return Overrun(f"it needs more than {self.memory >> 20:,} MiB of memory")

    def call(self, work: Callable[[], T], stop: Callable[[], None]) -> T:
        """Raises Overrun if the work does not keep to this.

        The runtime heeds `stop` only between nodes, so one that goes on is left to its thread.
        """
        outcome: Future[T] = Future()

        def perform() -> None:
            try:
                outcome.set_result(work())
            except BaseException as error:
                outcome.set_exception(error)

        thread = threading.Thread(target=perform, daemon=True)
        thread.start()
        try:
            self._watch(lambda: bool(wait([outcome], _WATCH_SECONDS).done))
        finally:
            if not outcome.done():
                stop()
            thread.join(_GRACE_SECONDS)
        return outcome.result()

    def _watch(self, ends_soon: Callable[[], bool]) -> None:
        """Time counts once both the clock and the processor have spent it, as a machine may be
        busy or have many cores. Strings and the lists of a Loop lie outside the arena."""
        if ends_soon():
            return
        import psutil

        process = psutil.Process()
        clock, cpu, resident = time.monotonic(), time.process_time(), process.memory_info().rss
        while not ends_soon():
            if min(time.monotonic() - clock, time.process_time() - cpu) > self.seconds:
                raise Overrun(f"it takes more than {self.seconds:.0f} s")
            if process.memory_info().rss - resident > self.memory:
                raise self.out_of_memory()

    @contextmanager
    def arena(self) -> Iterator[None]:
        """A session that loads meanwhile, and asks for the shared allocator, gets a bounded one.

        The runtime has no other way to bound it. It stays that session's own, and goes with it.
        """
        with _REGISTERING:
            _share_arena(self.memory)
            try:
                yield
            finally:
                _share_arena(0)


def _share_arena(most: int) -> None:
    import onnxruntime as ort

    place = ort.OrtMemoryInfo(
        "Cpu", ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, ort.OrtMemType.DEFAULT
    )
    ort.create_and_register_allocator(place, ort.OrtArenaCfg({"max_mem": most}))


def _bytes_in(sample: Sample) -> int:
    return sum(array.nbytes for data in sample.values() for array in arrays_in(data))
