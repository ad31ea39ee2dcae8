"""One graph in a worker: generating, checking, shrinking, and writing findings."""

from __future__ import annotations

import faulthandler
import pickle
import random
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, fields
from functools import cache
from pathlib import Path
from typing import Any

import hypothesis
import onnx
from hypothesis.database import InMemoryExampleDatabase

from fuzzing.graphs.cases import Case
from fuzzing.graphs.checks import Outcome, check, suspects
from fuzzing.graphs.strategy import cases

_CHOICE_BYTES = 8192


@dataclass(frozen=True)
class Plan:
    focus: tuple[str, ...]
    folder: Path
    """For the findings."""
    shrink_seconds: float
    hang_seconds: float


@dataclass
class Tally:
    graphs: Counter[bytes] = field(default_factory=Counter)
    """The digests of those that the runtime ran."""
    totals: Counter[str] = field(default_factory=Counter)
    fired: Counter[str] = field(default_factory=Counter)
    motifs: Counter[tuple[str, str]] = field(default_factory=Counter)
    skipped: Counter[str] = field(default_factory=Counter)
    findings: Counter[str] = field(default_factory=Counter)

    def add(self, other: Tally) -> None:
        for entry in fields(self):
            getattr(self, entry.name).update(getattr(other, entry.name))


class _Found(Exception):
    """Makes hypothesis shrink."""


class _OutOfTime(BaseException):
    """Ends the shrinking, since hypothesis catches all ordinary exceptions."""


def examine(plan: Plan, seed: str, known: set[str], pending: Path) -> Tally:
    """Check the graph of this seed, and write it down if it is a finding with a new title.

    `pending` holds the case that graphmill works on, in case the process dies of it.
    """
    search = _search(plan, pending)
    try:
        return search.examine(seed, known)
    finally:
        faulthandler.cancel_dump_traceback_later()


class _Search:
    def __init__(self, plan: Plan, pending: Path) -> None:
        self._plan, self._pending = plan, pending
        self._visit: Callable[[Case], bool] = self._count

        @hypothesis.settings(
            database=InMemoryExampleDatabase(),
            deadline=None,
            phases=[hypothesis.Phase.reuse, hypothesis.Phase.shrink],
            suppress_health_check=list(hypothesis.HealthCheck),
            report_multiple_bugs=False,
            verbosity=hypothesis.Verbosity.quiet,
        )
        @hypothesis.given(cases(plan.focus))
        def test(case: Case) -> None:
            if self._visit(case):
                raise _Found

        self._test: Any = test

    def examine(self, seed: str, known: set[str]) -> Tally:
        self._tally, self._known, self._visit = Tally(), known, self._count
        faulthandler.dump_traceback_later(self._plan.hang_seconds, exit=True)
        try:
            # Left to itself, hypothesis follows each new graph with five that are nearly the same.
            self._test.hypothesis.fuzz_one_input(random.Random(seed).randbytes(_CHOICE_BYTES))
        except _Found:
            self._deadline = time.monotonic() + self._plan.shrink_seconds
            self._visit = self._shrink
            with suppress(_Found, _OutOfTime, hypothesis.errors.Flaky):
                self._test()
            write_finding(self._plan.folder, _title(*self._smallest), *self._smallest)
            _search.cache_clear()  # Its database holds this finding.
        return self._tally

    def _check(self, case: Case) -> Outcome:
        faulthandler.dump_traceback_later(self._plan.hang_seconds, exit=True)
        outcome = check(case, lambda: self._pending.write_bytes(pickle.dumps(case)))
        self._pending.unlink(missing_ok=True)
        return outcome

    def _count(self, case: Case) -> bool:
        tally = self._tally
        tally.motifs.update(case.motifs)
        outcome = self._check(case)
        if outcome.skipped:
            tally.skipped[outcome.skipped] += 1
            return False
        tally.graphs[case.digest()] += 1
        tally.fired += outcome.fired
        tally.totals.update(nodes=len(case.model.graph.node), refused=int(outcome.refused))
        if outcome.fault:
            tally.findings[_title(case, outcome)] += 1
            self._smallest = case, outcome
        return bool(tally.findings.keys() - self._known)

    def _shrink(self, case: Case) -> bool:
        if time.monotonic() > self._deadline:
            raise _OutOfTime
        smallest, first = self._smallest
        outcome = self._check(case)
        if outcome.kind == first.kind and case.model.ByteSize() <= smallest.model.ByteSize():
            self._smallest = case, outcome
        return outcome.kind == first.kind


_search = cache(_Search)


def _title(case: Case, outcome: Outcome) -> str:
    """Findings with one title are likely to have one cause."""
    words = [word for word in outcome.fault.split() if word.isalpha()]
    return "-".join([outcome.kind, *(suspects(case, outcome)[:3] or words[:6])])


def write_finding(folder: Path, title: str, case: Case, outcome: Outcome) -> None:
    notes = [outcome.fault, f"fired: {dict(outcome.fired)}"]
    notes.append(f"motifs: {[name for name, _ in case.motifs]}")
    if outcome.result:
        notes += ["result:", *onnx.printer.to_text(outcome.result).splitlines()]
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{title}-{case.digest().hex()[:6]}.onnxtxt"
    path.write_text(case.text() + "".join(f"# {note}\n" for note in notes), encoding="utf-8")
    print(f"{path}: {outcome.fault}", flush=True)
