"""Rounding a layer's weights to suit the inputs that the calibration samples show."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from graphmill.ir import Array, Graph, Node
from graphmill.passes import PassContext
from graphmill.passes.quantization.layers import Layer
from graphmill.passes.quantization.rounding import (
    LARGEST_COVARIANCE,
    Grid,
    bias_correction,
    noise_share,
)
from graphmill.runtime.statistics import Request, Statistics

_FEWEST_ROWS = 16
"""What fewer rows of input say about a channel is chance."""
_PIECE = 4 << 20
"""The weights that are rounded at once, unless the covariance is larger anyway."""


@dataclass(frozen=True)
class Inputs:
    """What multiplies each row of a layer's matrix. The vectors broadcast against that matrix."""

    mean: Array
    variance: Array
    covariance: Array | None
    rows: int

    @staticmethod
    def of(layer: Layer, seen: Statistics) -> Inputs:
        mean, covariance = seen.row_mean.reshape(layer.groups, -1), seen.covariance
        if layer.is_conv:
            order = np.arange(layer.shape[0]).reshape(layer.weight.shape[1], -1).T.ravel()
            mean = mean[:, order]
            covariance = None if covariance is None else covariance[np.ix_(order, order)]
        if layer.groups > 1:
            mean = mean.repeat(layer.shape[1] // layer.groups, axis=0)
        return Inputs(mean.T, layer.by_row(seen.variance), covariance, seen.rows)

    def divided(self, factors: Array) -> Inputs:
        """The same after smoothing, with a factor for each row as [K, 1]."""
        covariance = None if self.covariance is None else self.covariance / factors / factors.T
        return Inputs(self.mean / factors, self.variance / factors**2, covariance, self.rows)

    def for_columns(self, columns: slice) -> Inputs:
        if self.mean.shape[1] == 1:
            return self
        return replace(self, mean=self.mean[:, columns], variance=self.variance[:, columns])


@dataclass(frozen=True)
class Rounded:
    integers: Array
    """[K, N], in int8."""
    grid: Grid
    shift: Array | None
    """What the bias must gain."""
    noise: float
    """The estimated power of the error, as a share of the output's."""


def observe(context: PassContext, model: Graph, layers: Sequence[Layer]) -> dict[Node, Statistics]:
    """The statistics of each layer's input, where the samples give some that can be trusted."""
    requests = {
        layer.node: Request(
            axis=layer.input_axis,
            covariance=layer.groups == 1 and layer.shape[0] <= LARGEST_COVARIANCE,
            window=layer.node if layer.is_conv else None,
        )
        for layer in layers
    }
    found = context.statistics(model, requests)
    return {node: seen for node, seen in found.items() if is_trusted(seen)}


def is_trusted(seen: Statistics) -> bool:
    """Whether it rests on enough rows, and float32 holds its covariance."""
    return seen.count >= _FEWEST_ROWS and bool(np.all(seen.variance < 1e30))


def round_matrix(
    matrix: Array,
    choose_grid: Callable[[Array], Grid],
    inputs: Inputs | None = None,
    input_step: float = 0.0,
) -> Rounded:
    """Round to the nearest integers, or, if the inputs are known, so that the errors cancel."""
    rows, columns = matrix.shape
    width = max(_PIECE // rows, min(rows, LARGEST_COVARIANCE))
    integers = np.empty(matrix.shape, np.int8)
    grids, shifts, noise = [], [], 0.0
    for start in range(0, columns, width):
        part = slice(start, start + width)
        piece, known = matrix[:, part], inputs and inputs.for_columns(part)
        grids.append(grid := choose_grid(piece))
        if known is None or known.covariance is None:
            integers[:, part] = grid.nearest(piece)
        else:
            integers[:, part] = grid.compensated(piece, known.covariance, known.rows)
        restored = grid.restore(integers[:, part])
        share = noise_share(piece, restored, known.variance if known else None, input_step)
        noise += share * piece.shape[1] / columns
        if known:
            shifts.append(bias_correction(piece, restored, known.mean))
    whole = replace(
        grids[0],
        scale=np.hstack([grid.scale for grid in grids]),
        zero_point=np.hstack([grid.zero_point for grid in grids]),
    )
    return Rounded(integers, whole, np.concatenate(shifts) if shifts else None, noise)
