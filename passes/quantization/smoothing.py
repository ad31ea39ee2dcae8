"""Moving the outliers of an input's channels into the weights: `(x / s) @ (s * matrix)`."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from graphmill.ir import Array
from graphmill.passes.quantization.rounding import pair_bounded_grid

_EXPONENTS = (0.5, 0.65, 0.8, 0.9, 1.0)
_COLUMNS = 256
"""So many columns of a matrix are enough to tell how coarse its steps become."""
_COMPENSATED = 0.5
"""The share of the weights' noise that compensated rounding leaves."""


def smoothing_factors(
    minimum: Array, maximum: Array, variance: Array, matrices: Sequence[Array]
) -> Array:
    """`s` for each channel of an input with these statistics, for all the matrices that read it.

    It is `peak ** a / norm ** (1 - a)`, with the exponent that gives the least estimated noise
    in the products, or all ones if that is better still.
    """
    peak = _at_least_typical(np.maximum(-minimum, maximum), share=1.0)
    power = np.sum([np.einsum("kn,kn->k", w, w, dtype=np.float64) for w in matrices], axis=0)
    norm = _at_least_typical(np.sqrt(power), share=0.01)
    strides = [max(1, matrix.shape[1] // _COLUMNS) for matrix in matrices]
    samples = [(matrix[:, ::n].copy(), n) for matrix, n in zip(matrices, strides, strict=True)]

    def noise(s: Array) -> float:
        scales = [(pair_bounded_grid(part * s[:, None]).scale, n) for part, n in samples]
        weight_steps = sum(n * np.square(scale, dtype=np.float64).sum() for scale, n in scales)
        of_input = input_step(minimum / s, maximum / s) ** 2 * (s**2 * power).sum()
        return float(of_input + _COMPENSATED * weight_steps * (variance / s**2).sum())

    candidates = [np.ones_like(peak), *(peak**a / norm ** (1 - a) for a in _EXPONENTS)]
    best: Array = min(((s / np.median(s)).astype(np.float32) for s in candidates), key=noise)
    return best


def input_step(minimum: Array, maximum: Array) -> float:
    """The scale of the one uint8 range that holds these ranges and 0."""
    return float(maximum.max(initial=0) - minimum.min(initial=0)) / 255


def _at_least_typical(sizes: Array, share: float) -> Array:
    """A channel that the samples leave small may not stay so, and none may be 0."""
    live = sizes[sizes > 0]
    raised: Array = np.maximum(sizes, share * np.median(live) if live.size else 1.0)
    return raised.astype(np.float64)
