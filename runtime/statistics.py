"""What calibration can be asked about a value, and what it answers."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeAlias

import numpy as np

from graphmill.ir import Array, Node

Method: TypeAlias = Literal["minmax", "percentile", "mse"]

_TAIL = 1e-5
"""The share of the values that a percentile range cuts off at each end."""
_SHRINKS = np.linspace(1, 0.2, 41)


@dataclass(frozen=True)
class Request:
    axis: int | None = None
    """That of the channels. With None, the whole tensor is one channel."""
    histogram: bool = False
    covariance: bool = False
    window: Node | None = None
    """A Conv that reads the value. The rows are then its patches, not vectors along `axis`."""


@dataclass(frozen=True)
class Statistics:
    """The first five arrays are float64, with one number for each channel."""

    count: int
    """How many numbers each channel has seen."""
    minimum: Array
    maximum: Array
    mean: Array
    variance: Array
    positive: Array
    """The share of the values that are above 0."""
    row_mean: Array
    """[K]. A patch is in the order of a Conv's weights. A grouped Conv has [groups, K]."""
    rows: int = 0
    """How many rows the covariance rests on. Very many are thinned out."""
    histogram: Array | None = None
    """Of the whole tensor's finite values, in equal bins from `-bound` to `bound`."""
    bound: float = 0.0
    held_covariance: Array | Path | None = None

    @property
    def covariance(self) -> Array | None:
        """Centred, in float32: [K, K], or [groups, K, K]. Each use may read it from disk anew."""
        held = self.held_covariance
        return np.load(held) if isinstance(held, Path) else held

    def range(self, method: Method = "minmax", levels: int = 256) -> tuple[float, float]:
        """The interval of one quantizer for the whole tensor. It always holds 0."""
        low, high = float(self.minimum.min(initial=0)), float(self.maximum.max(initial=0))
        if method == "minmax" or low == high:
            return low, high
        if self.histogram is None:
            raise ValueError(f"a {method} range needs Request(histogram=True)")
        edges = np.linspace(-self.bound, self.bound, len(self.histogram) + 1)
        low, high = max(low, -self.bound), min(high, self.bound)
        if method == "mse":
            used = np.flatnonzero(self.histogram)
            centres = np.clip((edges[used] + edges[used + 1]) / 2, low, high)
            return _least_error(centres, self.histogram[used], low, high, levels)
        shares = np.cumsum(self.histogram) / max(1, self.histogram.sum())
        first, last = np.minimum(np.searchsorted(shares, [_TAIL, 1 - _TAIL]), len(shares) - 1)
        return float(np.clip(edges[first], low, 0)), float(np.clip(edges[last + 1], 0, high))


def _least_error(
    centres: Array, counts: Array, low: float, high: float, levels: int
) -> tuple[float, float]:
    """Clipping costs the distance squared, and rounding a twelfth of the step squared."""
    lows, highs = low * _SHRINKS[:, None], high * _SHRINKS[:, None]
    below = np.square(np.minimum(centres - lows, 0)) @ counts
    above = np.square(np.maximum(centres - highs, 0)) @ counts
    # Zeros, which are half of what a Relu gives, are on every grid.
    rounded = counts[np.abs(centres) > (high - low) / levels / 4].sum()
    rounding = np.square((highs.T - lows) / (levels - 1)) / 12 * rounded
    errors = below[:, None] + above[None, :] + rounding
    i, j = np.unravel_index(errors.argmin(), errors.shape)
    return float(lows[i, 0]), float(highs[j, 0])
