"""Which samples a precision calibrates on, and which it is measured on."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from graphmill.ir import ModelError
from graphmill.planning.options import Options
from graphmill.runtime.data import Sample
from graphmill.runtime.errors import RunError, SampleError
from graphmill.runtime.samples.calibration import (
    MIN_FOR_HOLDING_OUT,
    Stored,
    calibration_series,
    hold_out,
)
from graphmill.runtime.subject import Subject
from graphmill.runtime.tryout import synthesize_for


@dataclass(frozen=True)
class SampleSets:
    calibrating: Sequence[Sample]
    measuring: Sequence[Sample]
    held_out: bool
    warnings: list[str] = field(default_factory=list)


def choose_samples(
    model: Subject,
    options: Options,
    calibration: Sequence[Stored],
    inputs: Sequence[Stored],
    *,
    calibrates: bool,
) -> SampleSets:
    """`inputs` are the samples of verification, which stand in where there are no others."""
    by_ranges = options.precision == "fp16"
    if calibration:
        samples = calibration_series(calibration, model.graph)
        calibrating, measuring = hold_out(samples)
        if not calibrates:
            return SampleSets((), measuring, held_out=True)
        if by_ranges:  # A range that is missed overflows, and ranges are not fitted to samples.
            return SampleSets(samples, measuring, held_out=False)
        if len(samples) >= MIN_FOR_HOLDING_OUT:
            return SampleSets(calibrating, measuring, held_out=True)
        warning = (
            f"very few calibration samples ({len(samples)}): the result may not suit other inputs, "
            "and none is left to check that on; give 32 or more"
        )
        return SampleSets(samples, samples, held_out=False, warnings=[warning])

    others: Sequence[Sample] = ()
    warnings = []
    with suppress(SampleError):  # They are the source's, whose inputs may be other ones.
        others = calibration_series(inputs, model.graph)
    if not others and (by_ranges or options.verify):
        with suppress(RunError):
            others = synthesize_for(model, options.seed)
            what = "the ranges and the SQNR are" if by_ranges else "the SQNR is"
            warnings = [f"{what} of synthesized samples; put real ones in NAME.calibration/"]
    return SampleSets(
        others if by_ranges else (), others, not by_ranges, warnings if others else []
    )


def require_samples(options: Options, name: str, calibration: Sequence[Stored]) -> None:
    if options.precision == "int8" and not calibration:
        raise ModelError(
            f"int8 needs calibration samples; put .npz files in {name}.calibration/, give "
            "--calibration, or choose int8-dynamic"
        )
