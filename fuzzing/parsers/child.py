"""The process that reads the inputs, under its caps and confined to its folder."""

import faulthandler
import importlib
import os
import pickle
import resource
import signal
import sys
import time
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import psutil

from fuzzing.parsers import ROOT
from fuzzing.parsers.outcomes import Outcome, outcome_of


def serve() -> None:
    answers = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)
    module, caps, folder = pickle.load(sys.stdin.buffer)
    target = importlib.import_module(module)
    target.prepare(folder)

    faulthandler.enable()
    for timer in signal.SIGPROF, signal.SIGALRM:  # They end the process, even inside C code.
        faulthandler.register(timer, chain=True)
    most = psutil.Process().memory_info().data + caps.memory
    resource.setrlimit(resource.RLIMIT_DATA, (most, most))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    warnings.simplefilter("error", RuntimeWarning)
    sys.dont_write_bytecode = True
    sys.addaudithook(partial(_confine, folder))

    outcome = Outcome("ready")
    while True:
        answers.write(pickle.dumps(outcome))
        content = pickle.load(sys.stdin.buffer)
        start = time.thread_time()
        signal.setitimer(signal.ITIMER_PROF, caps.seconds)
        signal.setitimer(signal.ITIMER_REAL, 12 * caps.seconds)
        try:
            target.read(content, folder)
            outcome = Outcome("accepted")
        except Exception as error:
            outcome = outcome_of(error)
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.setitimer(signal.ITIMER_REAL, 0)
        outcome = outcome._replace(seconds=time.thread_time() - start)


def _confine(folder: Path, event: str, arguments: tuple[Any, ...]) -> None:
    """A mutation can name any path or host."""

    def is_within(*places: Path | str) -> bool:
        path = arguments[0]
        if isinstance(path, int):
            return True
        return any(map(Path(os.path.realpath(os.fsdecode(path))).is_relative_to, places))

    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto"):
        raise AssertionError("it tried to reach the network")
    writes = event == "os.mkdir" or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR))
    if writes and not is_within(folder):
        raise AssertionError(f"it tried to write {arguments[0]!r}")
    # A manifest may name any folder, so this is no finding. Imports list folders too.
    if event in ("os.scandir", "os.listdir") and not is_within(folder, ROOT, *_LIBRARIES):
        raise PermissionError(13, "Permission denied", arguments[0])


_LIBRARIES = [os.path.realpath(prefix) for prefix in (sys.prefix, sys.base_prefix)]

if __name__ == "__main__":
    serve()
