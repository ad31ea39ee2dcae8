"""How near and how fast a low-precision model is, beside its float model, on the real kernels."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from graphmill.ir import Array, ModelError
from graphmill.runtime.comparison import is_telling
from graphmill.runtime.data import Outputs, Sample, arrays_in
from graphmill.runtime.errors import RunError, SampleError
from graphmill.runtime.samples.loading import fit_sample
from graphmill.runtime.samples.series import run_each
from graphmill.runtime.session import Session, open_session
from graphmill.runtime.subject import Subject
from graphmill.runtime.timing import time_model
from graphmill.runtime.verdict import Settings

Metric: TypeAlias = Callable[[Callable[[Sample], Outputs]], float]
"""Gets a function that runs a model on a sample, and scores that model. Higher is better."""

EXACT = 200.0
"""The SQNR of equal outputs, in dB, since JSON has no infinity."""
_MASK = 1e30
"""Values beyond this stand for infinity, and would drown all others."""


@dataclass(frozen=True)
class Accuracy:
    sqnr: float
    """Of the worst output, over all samples. -inf if its shape or the place of a mask differs."""
    output: str
    max_error: float
    score: float | None = None
    """By the user's metric."""
    errors: dict[str, float] = field(default_factory=dict)
    """The largest of each output."""


class Yardstick:
    """The float model's outputs on some samples. Raises RunError if they prove nothing."""

    def __init__(
        self,
        model: Subject,
        samples: Sequence[Sample],
        settings: Settings,
        metric: Metric | None = None,
    ) -> None:
        if not samples:
            raise RunError("it rejects all synthesized samples; put real ones in NAME.inputs/")
        self._model = model
        self._samples = samples
        self._settings = settings
        self._metric = metric
        self._allowance = model.allowance([samples[0]]).with_leeway()
        # Integer kernels may saturate on a foreign model's weights, so it is run as it is written.
        session = self._open(model, settings.threads, optimize=not model.quantizes)
        self._expected = list(run_each(session.run, samples))
        if not any(is_telling(data) for outputs in self._expected for data in outputs.values()):
            raise RunError("it gives only NaN, infinite or empty outputs; give other samples")
        try:
            self.score = self._score(session)
        except (RunError, SampleError) as error:
            raise ModelError(f"the metric fails on the float model: {error}") from error
        if self.score is not None and not math.isfinite(self.score):
            raise ModelError(
                f"the metric gives {self.score} for the float model; it must be finite"
            )

    def measure(self, result: Subject) -> Accuracy:
        session = self._open(result, self._settings.threads)
        errors: dict[str, _Error] = defaultdict(_Error)
        for sample, expected in zip(self._samples, self._expected, strict=True):
            actual = session.run(sample)
            for name, data in expected.items():
                errors[name].add(list(arrays_in(data)), list(arrays_in(actual[name])))
        # The distance between two labels means nothing, so they count only without any floats.
        judged = {name: error for name, error in errors.items() if error.is_float} or errors
        worst = min(judged, key=lambda name: judged[name].sqnr)
        shares = {name: error.share for name, error in judged.items()}
        largest = max(shares.values())
        return Accuracy(judged[worst].sqnr, worst, largest, self._score(session), shares)

    def latency(self, result: Subject) -> float:
        """As a share of the float model's: the median over pairs of runs on one thread."""
        before, after = (
            (self._open(model, 1, timed=True), self._samples) for model in (self._model, result)
        )
        return time_model(after, before, self._settings.provider).share

    def _score(self, session: Session) -> float | None:
        def run(sample: Sample) -> Outputs:
            return session.run(fit_sample(sample, self._model.graph, "its sample"))

        return float(self._metric(run)) if self._metric else None

    def _open(
        self, model: Subject, threads: int, *, optimize: bool = True, timed: bool = False
    ) -> Session:
        """A run under an allowance has a thread of its own, which the clock would not see."""
        allowance = None if timed else self._allowance
        provider = self._settings.provider
        with model.seeded(self._model.draws, self._settings.seed) as runnable:
            return open_session(
                runnable, optimize=optimize, provider=provider, threads=threads, allowance=allowance
            )


class _Error:
    """Of one output."""

    def __init__(self) -> None:
        self.is_float = False
        self._signal = self._noise = self._peak = self._gap = 0.0

    def add(self, expected: Sequence[Array], actual: Sequence[Array]) -> None:
        self.is_float |= any(array.dtype.kind == "f" for array in expected)
        if _shapes(expected) != _shapes(actual):
            self._noise = math.inf
            return
        for want, got in zip(expected, actual, strict=True):
            if want.dtype == object:
                want, got = np.ones(want.shape), want == got
            want, got = want.astype(np.float64), got.astype(np.float64)
            ordinary = np.abs(want) < _MASK
            gaps = np.abs(got[ordinary] - want[ordinary])
            masks = np.abs(want) >= _MASK
            still_mask = got[masks] * np.sign(want[masks]) > _MASK / 2
            if not (np.isfinite(gaps).all() and still_mask.all()):
                self._noise = math.inf
                return
            self._signal += float(np.square(want[ordinary]).sum())
            self._noise += float(np.square(gaps).sum())
            self._peak = max(self._peak, float(np.abs(want[ordinary]).max(initial=0)))
            self._gap = max(self._gap, float(gaps.max(initial=0)))

    @property
    def sqnr(self) -> float:
        if not self._noise:
            return EXACT
        ratio = self._signal / self._noise
        return min(EXACT, 10 * math.log10(ratio)) if ratio else -math.inf

    @property
    def share(self) -> float:
        return self._gap / (self._peak or 1)


def _shapes(arrays: Iterable[Array]) -> list[tuple[int, ...]]:
    return [array.shape for array in arrays]
