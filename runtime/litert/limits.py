"""How far an output may lie from LiteRT's.

Rounding differences grow through a quantized network, so no fixed limit is both fair and useful.
Each is a floor plus twice the distance between LiteRT's two sets of kernels.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from graphmill.ir import Array
from graphmill.runtime.verdict import Settings

FLOAT_FLOOR = 1e-3
"""As a share of the output's largest magnitude."""
STEP_FLOOR = 2
MEAN_STEP_FLOOR = 0.25
_OVERFLOWN = 1e30
"""LiteRT clamps NaN and infinity to the largest floats, which must not widen the limit."""


@dataclass(frozen=True)
class Distance:
    share: float | None = None
    """The largest error, as a share of the largest magnitude. None if nothing was measured."""
    fault: str | None = None


def measure(
    actual: Sequence[Array],
    expected: Sequence[Array],
    second: Sequence[Array],
    step: float | None,
    settings: Settings,
) -> Distance:
    """Of one output over all calls. `step` is one step of a quantized output, in its own units."""
    for ours, theirs in zip(actual, expected, strict=True):
        if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
            return Distance(fault=f"is {_kind(ours)}, but {_kind(theirs)} in LiteRT")
    if [array.shape for array in second] != [array.shape for array in expected]:
        second = expected
    got, want, other = (
        np.concatenate([array.ravel() for array in side]) for side in (actual, expected, second)
    )
    if step is None and want.dtype.kind != "f":
        if wrong := np.count_nonzero((got != want) & (got != other)):
            return Distance(fault=f"differs from LiteRT in {wrong} of {want.size} elements")
        return Distance(0.0 if want.size else None)
    got, want, other = (side.astype(np.float64) for side in (got, want, other))
    ordinary = (np.abs(want) < _OVERFLOWN) & (np.abs(other) < _OVERFLOWN)
    if not ordinary.any():
        return Distance()
    got, want, other = got[ordinary], want[ordinary], other[ordinary]
    error, spread = np.abs(got - want), np.abs(other - want)
    if not math.isfinite(worst := float(error.max())):
        return Distance(fault="is NaN or infinite where LiteRT's is not")
    peak = float(np.abs(want).max()) or 1.0
    if step is not None:
        return Distance(worst / peak, _step_fault(error / step, spread / step))
    floor = max(FLOAT_FLOOR, settings.rtol or 0) + (settings.atol or 0) / peak
    share, limit = worst / peak, floor + 2 * float(spread.max()) / peak
    fault = f"differs from LiteRT by {share:.1e} of its largest magnitude (limit {limit:.1e})"
    return Distance(share, fault if share > limit else None)


def _step_fault(error: Array, spread: Array) -> str | None:
    if error.max() > (limit := STEP_FLOOR + 2 * spread.max()):
        return f"differs from LiteRT by {error.max():.0f} steps (limit {limit:.0f})"
    if error.mean() > (limit := MEAN_STEP_FLOOR + 2 * spread.mean()):
        return f"differs from LiteRT by {error.mean():.2f} steps on average (limit {limit:.2f})"
    return None


def _kind(array: Array) -> str:
    return f"{array.dtype}[{','.join(map(str, array.shape))}]"
