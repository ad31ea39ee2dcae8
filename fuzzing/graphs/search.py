"""One batch of graphs in a worker: generating, checking, shrinking, and writing findings."""

from __future__ import annotations

import faulthandler
import pickle
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field, fields
from pathlib import Path

import hypothesis
import onnx

from fuzzing.graphs.cases import Case
from fuzzing.graphs.checks import Outcome, check, suspects
from fuzzing.graphs.strategy import cases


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


class _Enough(BaseException):
    """Ends a batch, since hypothesis catches all ordinary exceptions."""


class Batch:
    """It ends after `count` graphs, or when it has shrunk a finding of a new kind."""

    def __init__(self, plan: Plan, seed: str, count: int, known: set[str], pending: Path) -> None:
        """`pending` holds the case that graphmill works on, in case the process dies of it."""
        self._plan, self._seed, self._count = plan, seed, count
        self._known, self._pending = known, pending
        self._tally = Tally()
        self._smallest: tuple[Case, Outcome] | None = None
        self._deadline = 0.0

    def run(self) -> Tally:
        @hypothesis.seed(self._seed)
        @hypothesis.settings(
            max_examples=10 * self._count,
            database=None,
            deadline=None,
            phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
            suppress_health_check=list(hypothesis.HealthCheck),
            report_multiple_bugs=False,
            verbosity=hypothesis.Verbosity.quiet,
        )
        @hypothesis.given(cases(self._plan.focus))
        def search(case: Case) -> None:
            faulthandler.dump_traceback_later(self._plan.hang_seconds, exit=True)
            is_found = self._shrink(case) if self._smallest else self._explore(case)
            self._pending.unlink(missing_ok=True)
            if is_found:
                raise _Found

        faulthandler.dump_traceback_later(self._plan.hang_seconds, exit=True)
        with suppress(_Found, _Enough, hypothesis.errors.Flaky):
            search()
        if self._smallest:
            case, outcome = self._smallest
            write_finding(self._plan.folder, _title(case, outcome), case, outcome)
        faulthandler.cancel_dump_traceback_later()
        self._pending.unlink(missing_ok=True)
        return self._tally

    def _check(self, case: Case) -> Outcome:
        return check(case, lambda: self._pending.write_bytes(pickle.dumps(case)))

    def _explore(self, case: Case) -> bool:
        tally = self._tally
        if len(tally.graphs) >= self._count:
            raise _Enough
        tally.motifs.update(case.motifs)
        if case.digest() in tally.graphs or not case.model.graph.output:
            return False
        outcome = self._check(case)
        if outcome.skipped:
            tally.skipped[outcome.skipped] += 1
            return False
        tally.graphs[case.digest()] += 1
        tally.fired += outcome.fired
        tally.totals.update(nodes=len(case.model.graph.node), refused=int(outcome.refused))
        if outcome.fault:
            title = _title(case, outcome)
            tally.findings[title] += 1
            if title not in self._known:
                self._smallest = case, outcome
                self._deadline = time.monotonic() + self._plan.shrink_seconds
        return self._smallest is not None

    def _shrink(self, case: Case) -> bool:
        assert self._smallest
        if time.monotonic() > self._deadline:
            raise _Enough
        smallest, first = self._smallest
        outcome = self._check(case)
        if outcome.kind == first.kind and case.model.ByteSize() <= smallest.model.ByteSize():
            self._smallest = case, outcome
        return outcome.kind == first.kind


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
