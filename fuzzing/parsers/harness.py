"""Making inputs, and counting what becomes of each in a child process."""

from __future__ import annotations

import importlib
import itertools
import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from random import Random
from typing import Protocol

from fuzzing.parsers import ROOT
from fuzzing.parsers.outcomes import Caps, Outcome


class Target(Protocol):
    """A module for one parser. The first two functions run here, the others in the child."""

    def seeds(self) -> list[bytes]:
        """Sound files, all of which are accepted."""

    def mutate(self, seed: bytes, rng: Random) -> bytes: ...

    def prepare(self, folder: Path) -> None:
        """Write what the seeds refer to."""

    def read(self, content: bytes, folder: Path) -> None:
        """Do what the product does with such a file."""


@dataclass
class Tally:
    kinds: Counter[str] = field(default_factory=Counter)
    messages: Counter[str] = field(default_factory=Counter)
    findings: dict[str, tuple[int, bytes, Outcome]] = field(default_factory=dict)
    """The first input of each fault, after its number in the run."""
    seconds: float = 0
    """The CPU time that reading took, without the making of inputs."""

    def __str__(self) -> str:
        return (
            f"{self.kinds.total():,} tried in {self.seconds:.0f} s, "
            f"{self.kinds['accepted']:,} accepted, "
            f"{self.kinds['refused']:,} refused with {len(self.messages):,} distinct messages, "
            f"{len(self.findings):,} findings"
        )


def fuzz(module: str, seed: int, count: int | None, seconds: float = 0) -> Tally:
    """The seeds as they are, then their mutations: `count` in all, or else for `seconds`."""
    with Reader(module) as reader:
        target: Target = importlib.import_module(module)
        seeds, tally = target.seeds(), Tally()
        for number in itertools.count() if count is None else range(count):
            if count is None and tally.seconds >= seconds:
                break
            rng, is_seed = Random(f"{seed} {number}"), number < len(seeds)
            content = seeds[number] if is_seed else target.mutate(rng.choice(seeds), rng)
            outcome = reader.read(content)
            if is_seed and outcome.kind == "refused":
                outcome = outcome._replace(kind="sound file refused")
            tally.kinds[outcome.kind] += 1
            tally.seconds += outcome.seconds
            if outcome.is_finding:
                tally.findings.setdefault(outcome.summary, (number, content, outcome))
            elif outcome.kind == "refused":
                tally.messages[outcome.summary] += 1
    return tally


def replay(module: str, content: bytes) -> Outcome:
    with Reader(module) as reader:
        return reader.read(content)


class Reader:
    """A child process that reads one input after another, and is replaced when it dies."""

    def __init__(self, module: str, caps: Caps | None = None) -> None:
        self._module, self._caps = module, caps or Caps()
        self._child: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Reader:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()

    def read(self, content: bytes) -> Outcome:
        if self._child is None and self._start() is None:
            raise RuntimeError(f"{self._module} does not start: {self._stop()[1]}")
        if (outcome := self._ask(content)) is not None:
            return outcome
        status, log = self._stop()
        kind = "hang" if -status in (signal.SIGPROF, signal.SIGALRM) else "crash"
        cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        frame = next((line.strip() for line in log.splitlines() if "File" in line), "")
        return Outcome(kind, f"{cause} {frame}".strip(), f"{cause}\n{log}", self._caps.seconds)

    def _start(self) -> Outcome | None:
        self._scratch = tempfile.TemporaryDirectory(prefix="graphmill-fuzzing-")
        scratch = Path(self._scratch.name).resolve()
        (folder := scratch / "work").mkdir()
        environment = os.environ | {
            "HOME": str(folder),
            "GRAPHMILL_HOME": str(folder / "home"),
            # Arrow's own allocator and OpenBLAS reserve more than the cap when they start.
            "ARROW_DEFAULT_MEMORY_POOL": "system",
            "OPENBLAS_NUM_THREADS": "1",
        }
        with (scratch / "log").open("wb") as log:
            self._child = subprocess.Popen(
                [sys.executable, "-m", "fuzzing.parsers.child"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd=ROOT,
                env=environment,
            )
        return self._ask((self._module, self._caps, folder))

    def _ask(self, request: object) -> Outcome | None:
        """None if the child dies."""
        assert self._child and self._child.stdin and self._child.stdout
        with suppress(EOFError, BrokenPipeError):
            pickle.dump(request, self._child.stdin)
            self._child.stdin.flush()
            answer: Outcome = pickle.load(self._child.stdout)
            return answer
        self._child.wait()
        return None

    def _stop(self) -> tuple[int, str]:
        """The child's exit status, and the end of what it has printed."""
        child, self._child = self._child, None
        if child is None:
            return 0, ""
        child.kill()
        child.communicate()
        with self._scratch as scratch:
            return child.returncode, Path(scratch, "log").read_text("utf-8", "replace")[-8000:]
