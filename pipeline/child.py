"""A child process that runs functions for its parent, reports back, and dies with it.

multiprocessing would import the caller's `__main__` again, which an unguarded script, a notebook
or standard input does not survive, and it cannot give a child an environment of its own. This
module imports only the standard library, so that a child starts in milliseconds.
"""

from __future__ import annotations

import gc
import importlib
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

_BOOT = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"
_PR_SET_PDEATHSIG = 1
_ALLOCATIONS_PER_COLLECTION = 50_000
"""At Python's default of 700, the collector keeps walking a graph that is all alive."""


@dataclass(frozen=True)
class Began:
    """The child has done its imports and has entered the function."""


@dataclass(frozen=True)
class Reported:
    value: Any


@dataclass(frozen=True)
class Returned:
    value: Any


@dataclass(frozen=True)
class Raised:
    error: BaseException


@dataclass(frozen=True)
class Died:
    cause: str
    """Completes the sentence "The process ..."."""
    timed_out: bool = False


Event = Began | Reported | Returned | Raised | Died


class Child:
    """Puts its events on a queue, which several children can share. The last one is `Died`."""

    def __init__(
        self,
        events: queue.SimpleQueue[tuple[Child, Event]],
        *,
        environment: Mapping[str, str] | None = None,
        folder: Path | None = None,
        log: IO[bytes] | None = None,
    ) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-c", _BOOT, *(str(Path(entry).absolute()) for entry in sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            env=environment,
            cwd=folder,
            process_group=0,  # Ctrl-C reaches the parent alone, which stops its children in order.
        )
        threading.Thread(target=self._forward, args=(events,), daemon=True).start()

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def preload(self, module: str) -> None:
        """Import a module now, while the parent is busy with something else."""
        self._send(module)

    def call(self, function: Callable[..., object] | str, *args: object) -> None:
        """Give the function as `module:name` to spare the parent the import of that module."""
        self._send((function, args))

    def interrupt(self) -> None:
        """Raise KeyboardInterrupt in the function. On Windows the console has done so already."""
        if sys.platform != "win32":
            self._process.send_signal(signal.SIGINT)

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()
        assert self._process.stdin
        with suppress(OSError):
            self._process.stdin.close()

    def _send(self, request: object) -> None:
        assert self._process.stdin
        # If the child is dead, the reader says so.
        with suppress(OSError):
            pickle.dump(pickle.dumps(request), self._process.stdin)
            self._process.stdin.flush()

    def _forward(self, events: queue.SimpleQueue[tuple[Child, Event]]) -> None:
        assert self._process.stdout
        with self._process.stdout as pipe:
            while message := _receive(pipe):
                try:
                    events.put((self, pickle.loads(message)))
                except Exception as error:
                    events.put((self, Raised(error)))
        events.put((self, Died(_describe_exit(self._process.wait()))))


def _receive(pipe: IO[bytes]) -> bytes:
    """The next message, or nothing once the other side is gone."""
    try:
        message: bytes = pickle.load(pipe)
    except (EOFError, OSError, pickle.UnpicklingError):
        return b""
    return message


def _describe_exit(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    if -status == signal.SIGKILL:
        return "was killed, perhaps for lack of memory"
    return f"crashed ({signal.strsignal(-status)})"


_to_parent: IO[bytes] | None = None
_sending = threading.Lock()


def report(value: object) -> None:
    """Tell the parent how the running function is getting on. Does nothing outside a child."""
    _emit(Reported(value))


def _emit(event: Event) -> None:
    if _to_parent is not None:
        message = pickle.dumps(pickle.dumps(event))
        with _sending:
            _to_parent.write(message)
            _to_parent.flush()


def serve() -> None:
    """The child's main loop."""
    global _to_parent
    # Standard input and output are the line to the parent, so keep other code away from them.
    from_parent, _to_parent = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    signal.signal(signal.SIGINT, signal.default_int_handler)
    _die_with_parent()
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)

    requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def listen() -> None:
        while message := _receive(from_parent):
            requests.put(message)
        os._exit(1)

    threading.Thread(target=listen, daemon=True).start()
    while True:
        try:
            _answer(pickle.loads(requests.get()))
        except (Exception, KeyboardInterrupt) as error:
            _emit(Raised(_portable(error)))


def _answer(request: str | tuple[Callable[..., object] | str, tuple[object, ...]]) -> None:
    if isinstance(request, str):
        gc.disable()  # Imports make many objects that last, and next to no garbage.
        with suppress(Exception):  # The call that needs the module will raise this again.
            importlib.import_module(request)
        gc.freeze()
        gc.enable()
        return
    function, args = request
    modules = len(sys.modules)
    if isinstance(function, str):
        module, _, name = function.partition(":")
        function = getattr(importlib.import_module(module), name)
        assert callable(function)
    _emit(Began())
    _emit(Returned(function(*args)))
    gc.collect()  # Graphs are full of cycles, and the next model needs the room.
    if len(sys.modules) > modules:  # Or each later collection would walk what was imported.
        gc.freeze()


def _portable(error: BaseException) -> BaseException:
    """The error as the parent can unpickle it, with this side's traceback as a note."""
    trace = "".join(traceback.format_exception(error))
    try:
        copy: BaseException = pickle.loads(pickle.dumps(error))
    except Exception:
        copy = RuntimeError(f"{type(error).__name__}: {error}")
    copy.add_note(f"In a child process:\n{trace}")
    return copy


def _die_with_parent() -> None:
    """The end of the pipe ends a child, but not while C code holds the GIL. Linux does better."""
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
