"""Whether two results of a model are the same."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from graphmill.ir import Array, DType
from graphmill.runtime.data import Data, arrays_in

_DEFAULTS = {
    DType.DOUBLE: (1e-9, 1e-14),
    DType.COMPLEX128: (1e-9, 1e-14),
    DType.FLOAT: (5e-4, 1e-6),
    DType.COMPLEX64: (5e-4, 1e-6),
    DType.FLOAT16: (1e-2, 1e-4),
    DType.BFLOAT16: (5e-2, 1e-3),
}
"""rtol and atol. Kernels such as Sigmoid are exact only to an ulp of 1, hence the atol."""
_MASK_MAGNITUDE = 1e30
"""From here on a number stands for infinity, and says nothing about the scale of the others."""


@dataclass(frozen=True)
class Tolerance:
    """A float may differ by `atol + rtol * peak`, where peak is its tensor's largest magnitude."""

    rtol: float | None = None
    atol: float | None = None
    """None is the default for the element type."""
    min_sqnr: float | None = None
    """If given, floats beyond the limit still pass with this many dB of signal over noise."""
    precision: DType = DType.DOUBLE
    """The coarsest type that the model computes in. No output is more exact than that."""

    def limits(self, dtype: DType) -> tuple[float, float]:
        rtol, atol = max(_DEFAULTS.get(dtype, (0, 0)), _DEFAULTS[self.precision])
        return rtol if self.rtol is None else self.rtol, atol if self.atol is None else self.atol


@dataclass(frozen=True)
class Difference:
    error: float = 0
    """The largest difference as a share of the peak; infinite if no number measures it."""
    fault: str | None = None
    """What is wrong, in words that follow an output's name. None if the two agree."""


def compare(expected: Data, actual: Data, tolerance: Tolerance) -> Difference:
    if isinstance(expected, np.ndarray) and isinstance(actual, np.ndarray):
        return _compare_tensors(expected, actual, tolerance)
    if isinstance(expected, list) and isinstance(actual, list):
        if len(expected) != len(actual):
            return _unlike(f"has {len(actual)} items, not {len(expected)}")
        pairs = enumerate(zip(expected, actual, strict=True))
        return _worst((f"item {index}", compare(*pair, tolerance)) for index, pair in pairs)
    if isinstance(expected, dict) and isinstance(actual, dict):
        if expected.keys() != actual.keys():
            return _unlike("has other keys")
        values = [np.array([side[key] for key in expected]) for side in (expected, actual)]
        return _compare_tensors(values[0], values[1], tolerance)
    if expected is None and actual is None:
        return Difference()
    return _unlike(f"is {_describe(actual)}, not {_describe(expected)}")


def is_telling(data: Data) -> bool:
    """Whether a wrong model would show in this output: it is not just NaN, infinite or empty."""
    return any(
        bool(np.isfinite(array).any()) if _is_inexact(array) else array.size > 0
        for array in arrays_in(data)
    )


def _compare_tensors(expected: Array, actual: Array, tolerance: Tolerance) -> Difference:
    dtype = DType.of(expected.dtype)
    if (dtype, expected.shape) != (DType.of(actual.dtype), actual.shape):
        return _unlike(f"is {_describe(actual)}, not {_describe(expected)}")
    if not _is_inexact(expected):
        return _first_mismatch(expected, actual, np.asarray(expected != actual))
    if np.array_equal(expected, actual):
        return Difference()
    wide = np.complex128 if expected.dtype.kind == "c" else np.float64
    want, got = expected.astype(wide).ravel(), actual.astype(wide).ravel()
    finite = np.isfinite(want) & np.isfinite(got)
    if not finite.all():
        misplaced = ~finite & (want != got) & ~(np.isnan(want) & np.isnan(got))
        if misplaced.any():
            return _first_mismatch(expected, actual, misplaced)
        want, got = want[finite], got[finite]
    with np.errstate(all="ignore"):
        return _compare_finite(want, got, *tolerance.limits(dtype), tolerance.min_sqnr)


def _compare_finite(
    want: Array, got: Array, rtol: float, atol: float, min_sqnr: float | None
) -> Difference:
    magnitudes, gaps = np.abs(want), np.abs(got - want)
    ordinary = magnitudes < _MASK_MAGNITUDE
    scales = np.maximum(magnitudes, magnitudes.max(initial=0, where=ordinary))
    error = float((gaps / np.where(scales > 0, scales, 1)).max(initial=0))
    limits = atol + rtol * scales
    beyond = gaps > limits
    if not beyond.any():
        return Difference(error)
    if min_sqnr is None or (beyond & ~ordinary).any():
        worst = np.argmax(gaps * beyond)
        return Difference(error, f"differs by {gaps[worst]:.3g} (limit {limits[worst]:.3g})")
    sqnr = 20 * np.log10(np.linalg.norm(magnitudes[ordinary]) / np.linalg.norm(gaps[ordinary]))
    if sqnr >= min_sqnr:
        return Difference(error)
    return Difference(error, f"has an SQNR of {sqnr:.1f} dB (at least {min_sqnr:g} needed)")


def _first_mismatch(expected: Array, actual: Array, wrong: Array) -> Difference:
    if not wrong.any():
        return Difference()
    first = int(np.argmax(wrong))
    index = [int(i) for i in np.unravel_index(first, expected.shape)]
    found, wanted = (repr(side.item(first)) for side in (actual, expected))
    return _unlike(f"has {found} instead of {wanted}" + (f" at {index}" if index else ""))


def _worst(parts: Iterable[tuple[str, Difference]]) -> Difference:
    error, fault = 0.0, None
    for label, part in parts:
        error = max(error, part.error)
        if part.fault and not fault:
            fault = f"{label} {part.fault}"
    return Difference(error, fault)


def _unlike(fault: str) -> Difference:
    return Difference(math.inf, fault)


def _is_inexact(array: Array) -> bool:
    dtype = DType.of(array.dtype)
    return not dtype.is_integer and dtype not in (DType.BOOL, DType.STRING)


def _describe(data: Data) -> str:
    if isinstance(data, np.ndarray):
        return f"{DType.of(data.dtype)}[{','.join(map(str, data.shape))}]"
    return "absent" if data is None else "a sequence" if isinstance(data, list) else "a map"
