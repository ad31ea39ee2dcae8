"""A source model's behaviour, against which any number of results can be checked."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path

from blake3 import blake3

from graphmill.runtime.allowance import Allowance
from graphmill.runtime.comparison import Tolerance, compare
from graphmill.runtime.data import Outputs, Sample
from graphmill.runtime.errors import Overrun, RunError
from graphmill.runtime.interface import Interface
from graphmill.runtime.recording import Recording, Run, load_recording, save_recording
from graphmill.runtime.relation import SAME_INTERFACE, Relation
from graphmill.runtime.samples import synthesize
from graphmill.runtime.samples.series import sample_digest
from graphmill.runtime.session import Session, check_provider, open_session
from graphmill.runtime.subject import Subject
from graphmill.runtime.timing import Timing, time_model
from graphmill.runtime.tryout import Tryout, idle_outputs, telling_share
from graphmill.runtime.verdict import Outcome, Settings, Verdict

MIN_SQNR = 15
"""In dB, for models that quantize at run time. Rounding alone takes an int8 MiniLM down to 18."""
_NO_RUN = "no sample suits the new inputs; put real ones in NAME.inputs/"


class Reference:
    """Runs the source once, when it is first needed, and keeps its outputs but not its session."""

    def __init__(
        self,
        source: Subject,
        settings: Settings,
        samples: Mapping[str, Sample],
        relation: Relation = SAME_INTERFACE,
        cache: tuple[Path, str] | None = None,
    ) -> None:
        """`samples` go by their labels; if none suits the relation they are made up.

        `cache` is a folder, and a key that covers the source, the settings and the samples.
        """
        check_provider(settings.provider)
        self._source = source
        self._settings = settings
        self._original = Interface.of(source.graph)
        self._relation = relation.bind(source.graph)
        self._bound = Interface.of(source.graph)
        self._equal_dims = source.graph.header.marks.get("equal_dims", [])
        self._samples = {label: s for label, s in samples.items() if self._admits(s)}
        self._allowance = source.allowance(self._samples.values())
        self._warnings = _unfit_samples(len(samples), len(self._samples))
        self._asked: dict[str, Outputs] = {}
        """What the source gave on the samples that the relation made, by their digests."""
        self._entry = None
        if cache is not None:
            key = json.dumps([cache[1], repr(self._bound), self._equal_dims])
            self._entry = cache[0] / f"{blake3(key.encode()).hexdigest()}.npz"

    def check(self, result: Subject) -> Verdict:
        warnings = list(self._warnings)
        verdict = self._judge(result, warnings)
        return replace(verdict, warnings=warnings)

    @property
    def samples(self) -> list[Sample]:
        """Those that the source runs on."""
        return [run.sample for run in self._recording.runs]

    def time(self, result: Path, *, with_source: bool) -> Timing:
        """On the samples of verification, with optimizations on. Raises RunError."""
        runs, provider = self._recording.runs, self._settings.provider
        if not runs:
            raise RunError(self._recording.failure)

        def open_timed(model: Path | bytes) -> Session:
            return open_session(model, optimize=True, provider=provider)

        baseline = None
        if with_source:
            baseline = open_timed(self._source.serialized), [run.sample for run in runs]
        session = open_timed(result)
        relation = self._relation.bind_result(Subject.read(result).graph)
        feeds = _feeds(relation, self._converted(relation, runs), session)
        if not feeds:
            raise RunError(_NO_RUN)
        return time_model((session, feeds), baseline, provider)

    def _converted(self, relation: Relation, runs: list[Run]) -> list[Run]:
        """What the result should do. The source is opened only for a call that is not cached."""
        with ExitStack() as stack:

            @cache
            def session() -> Session:
                return self._open(stack.enter_context(self._runnable(self._source)))

            def source(sample: Sample) -> Outputs:
                if self._source.is_random:  # What it draws depends on the calls before.
                    return session().run(sample)
                if (key := sample_digest(sample)) not in self._asked:
                    entry = self._entry and self._entry.with_stem(
                        blake3(f"{self._entry.stem} {key}".encode()).hexdigest()
                    )
                    if not (recording := entry and load_recording(entry)):
                        recording = Recording([Run("", {}, session().run(sample))])
                        if entry:
                            save_recording(entry, recording)
                    self._asked[key] = recording.runs[0].outputs
                return self._asked[key]

            return relation.convert(relation.record(list(runs), source)) if runs else []

    def _admits(self, sample: Sample) -> bool:
        return self._bound.admits(sample, self._equal_dims)

    @property
    def _is_tapped(self) -> bool:
        return self._bound.outputs != self._original.outputs

    @cached_property
    def _source_fails_checker(self) -> bool:
        if not self._is_tapped:
            return self._source.checker_fault is not None
        with self._runnable(self._source) as model:  # The rank of a tapped tensor may be unknown.
            return Subject(model, self._source.graph).checker_fault is not None

    def _judge(self, result: Subject, warnings: list[str]) -> Verdict:
        if fault := result.checker_fault:
            if not self._source_fails_checker:
                return Verdict(Outcome.DIFFERENT, f"the result fails ONNX's checker: {fault}")
            warnings.append(f"the result fails ONNX's checker, as its source does: {fault}")
        try:
            relation = self._relation.bind_result(result.graph)
            wanted = relation.interface(self._bound)
        except RunError as error:
            return Verdict(Outcome.DIFFERENT, str(error))
        if fault := wanted.fault(Interface.of(result.graph)):
            return Verdict(Outcome.DIFFERENT, fault)

        recording = self._recording
        warnings += recording.warnings
        if not recording.loads:
            return Verdict(Outcome.NOT_COMPARED, recording.failure)
        try:
            runs = self._converted(relation, recording.runs)
        except RunError as error:
            return Verdict(Outcome.NOT_COMPARED, f"the source's runs cannot be made: {error}")
        try:
            verdict = self._compare(result, relation, wanted, runs)
        except RunError as error:
            return Verdict(Outcome.DIFFERENT, f"the result does not load: {error}")
        if verdict.outcome is not Outcome.DIFFERENT and (fault := self._fault_optimized(result)):
            problem = "the result does not load with onnxruntime's optimizations on"
            if not self._source_fails_optimized:
                return Verdict(Outcome.DIFFERENT, f"{problem}: {fault}", verdict.errors)
            warnings.append(f"{problem}, nor does its source: {fault}")
        return verdict

    def _compare(
        self, result: Subject, relation: Relation, wanted: Interface, runs: list[Run]
    ) -> Verdict:
        # Integer kernels run only with optimizations on. But these round in their own way, so a
        # result whose source quantizes too is run just as that was.
        optimize = result.quantizes and not self._source.quantizes
        tolerance, declared = self._tolerance(result), Interface.of(result.graph)
        originals = {run.label: run.sample for run in self._recording.runs}
        errors: dict[str, float] = {}
        untrue: str | None = None

        def call(sample: Sample) -> Outputs:
            nonlocal untrue
            outputs = session.run(sample)
            untrue = untrue or wanted.untrue_shape(declared, outputs)
            return outputs

        with self._runnable(result) as model:
            session = self._open(model, optimize=optimize)
            driven = relation.drive(call)
            for run in runs:
                sample = originals.get(run.label, run.sample)
                try:
                    outputs = driven(run.sample)
                except RunError as error:
                    reason = f"the result fails on {run.label}: {error}"
                    return Verdict(Outcome.DIFFERENT, reason, failing_sample=sample)
                if fault := _first_fault(run.outputs, outputs, tolerance, errors) or untrue:
                    reason = f"{fault} on {run.label}"
                    return Verdict(Outcome.DIFFERENT, reason, errors, failing_sample=sample)
        if self._recording.failure or not runs:
            return Verdict(Outcome.NOT_COMPARED, self._recording.failure or _NO_RUN)
        if not any(telling_share(run.outputs) for run in runs):
            reason = "the source gives only NaN, infinite or empty outputs; give other samples"
            return Verdict(Outcome.NOT_COMPARED, reason)
        return Verdict(Outcome.EQUAL, errors=errors)

    def _tolerance(self, result: Subject) -> Tolerance:
        rtol, atol = self._settings.rtol, self._settings.atol
        by_sqnr = rtol is None and (result.quantizes or self._source.quantizes)
        precision = self._relation.precision(self._source.precision)
        return Tolerance(rtol, atol, MIN_SQNR if by_sqnr else None, precision)

    @cached_property
    def _recording(self) -> Recording:
        if self._entry and (cached := load_recording(self._entry)):
            return cached
        with self._runnable(self._source) as model:
            try:
                recording = self._record(model)
            except Overrun as error:
                return Recording(failure=f"the source is not run to its end: {error}", loads=False)
            except RunError as error:
                return Recording(failure=f"the source does not load: {error}", loads=False)
        # A failure may be the machine's, such as a lack of memory, so it is not kept.
        if self._entry and len(recording.runs) >= max(len(self._samples), 1):
            save_recording(self._entry, recording)
        return recording

    def _record(self, model: Path | bytes) -> Recording:
        allowance = self._allowance
        tryout = Tryout(self._open(model, allowance=allowance), allowance, self._admits)
        if self._samples:
            recording = tryout.given(self._samples)
        else:
            loose = {slot.name: slot.declared.dims or () for slot in self._original.inputs}
            made = synthesize(self._source.graph, self._settings.seed, tryout, loose, allowance)
            recording = tryout.chosen(made)
        if tryout.count > len(recording.runs) > 0 and self._source.is_random:
            # Each run advances the generators, and a result will see only the runs that were kept.
            del tryout
            session = self._open(model)
            runs = [replace(run, outputs=session.run(run.sample)) for run in recording.runs]
            recording = replace(recording, runs=runs)
        return replace(recording, warnings=recording.warnings + idle_outputs(recording.runs))

    def _runnable(self, subject: Subject) -> AbstractContextManager[Path | bytes]:
        """The model itself, or a copy if it has random operators to seed or has gained outputs."""
        if not subject.draws and subject is self._source and self._is_tapped:
            return subject.rewritten()
        return subject.seeded(self._source.draws, self._settings.seed)

    def _open(
        self, model: Path | bytes, *, optimize: bool = False, allowance: Allowance | None = None
    ) -> Session:
        provider, threads = self._settings.provider, self._settings.threads
        return open_session(
            model,
            optimize=optimize,
            provider=provider,
            threads=threads,
            prepack=False,
            allowance=allowance or self._allowance.with_leeway(),
        )

    def _fault_optimized(self, subject: Subject) -> str | None:
        try:
            self._open(subject.serialized, optimize=True)
        except RunError as error:
            return str(error)
        return None

    @cached_property
    def _source_fails_optimized(self) -> bool:
        return self._fault_optimized(self._source) is not None


def _feeds(relation: Relation, runs: list[Run], session: Session) -> list[Sample]:
    """The inputs of each single call that the result takes to make these runs."""
    feeds: list[Sample] = []

    def call(sample: Sample) -> Outputs:
        feeds.append(sample)
        return session.run(sample)

    if (driven := relation.drive(call)) is call:
        return [run.sample for run in runs]
    for run in runs:
        driven(run.sample)
    return feeds


def _first_fault(
    expected: Outputs, actual: Outputs, tolerance: Tolerance, errors: dict[str, float]
) -> str | None:
    """Compare all outputs, and raise each one's entry in `errors` to what was measured."""
    faults = []
    for name, data in expected.items():
        if name not in actual:
            faults.append(f'"{name}" is missing')
            continue
        difference = compare(data, actual[name], tolerance)
        if math.isfinite(difference.error):
            errors[name] = max(errors.get(name, 0.0), difference.error)
        else:
            errors.pop(name, None)
        if difference.fault:
            faults.append(f'"{name}" {difference.fault}')
    return faults[0] if faults else None


def _unfit_samples(given: int, fitting: int) -> list[str]:
    if fitting == given:
        return []
    if not fitting:
        return ["no sample has the new input shapes, so verification uses synthesized ones"]
    return [f"only {fitting} of {given} samples have the new input shapes; the others are skipped"]
