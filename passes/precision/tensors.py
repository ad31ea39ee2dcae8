"""Constants in another element type, a piece at a time."""

from __future__ import annotations

import numpy as np

from graphmill.ir import Array, DType, Tensor
from graphmill.passes import PassContext

_SMALL_BYTES = 64 << 10
HALF_MAX = 65504.0
HALF_LIMIT = HALF_MAX / 2
"""What counts as too large for float16. The rest is room for inputs that no sample showed."""
HALF_NORMAL = 2.0**-14
"""Below this, float16 loses a bit with each halving."""


def saturated(array: Array, dtype: DType) -> Array:
    """Finite numbers beyond the type's range become its ends. Infinities and NaN stay."""
    lowest, highest = dtype.limits
    own_lowest, own_highest = DType.of(array.dtype).limits
    narrows = own_lowest < lowest or own_highest > highest
    if narrows and array.size and not lowest <= array.min() <= array.max() <= highest:
        array = np.where(np.isinf(array), array, np.clip(array, lowest, highest))
    return np.asarray(array).astype(dtype.numpy)


def converted(tensor: Tensor, dtype: DType, context: PassContext, factor: float = 1) -> Tensor:
    """The tensor times the factor, in this type."""
    pieces = (
        saturated(piece if factor == 1 else piece * np.float64(factor), dtype)
        for _, piece in tensor.rows()
    )
    if tensor.nbytes <= _SMALL_BYTES:
        return Tensor.of(next(pieces))
    return context.collect(dtype, tensor.shape, pieces)


def finite_range(tensor: Tensor) -> tuple[float, float]:
    """The hull of 0 and all finite elements."""
    lowest = highest = 0.0
    for _, piece in tensor.rows():
        low, high = piece.min(initial=0), piece.max(initial=0)
        if not (np.isfinite(low) and np.isfinite(high)):
            finite = piece[np.isfinite(piece)]
            low, high = finite.min(initial=0), finite.max(initial=0)
        lowest, highest = min(lowest, float(low)), max(highest, float(high))
    return lowest, highest


def peak(tensor: Tensor) -> float:
    """The largest finite magnitude."""
    lowest, highest = finite_range(tensor)
    return max(-lowest, highest)
