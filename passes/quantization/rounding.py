"""Choosing the integers of a [K, N] matrix of weights, whose K rows are summed."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from graphmill.ir import Array

PAIR_BOUND = 128
"""Without VNNI, x86 adds two adjacent uint8 x int8 products in 16 bits. No input saturates that
sum exactly if the two weights add up to no more than this."""
LARGEST_COVARIANCE = 5120
"""Beyond this K, compensation takes more memory and samples than it is worth."""

_PANEL = 128
"""Rows that take the errors of all earlier rows in one matrix product."""
_SHARES = (1.0, 0.95, 0.9, 0.85)
_SMALLEST_SCALE = 1e-30


@dataclass(frozen=True)
class Grid:
    """`weight = (integer - zero_point) * scale`, with parameters for each block of each column."""

    scale: Array
    """[blocks, N], in float32."""
    zero_point: Array
    """Likewise."""
    low: int
    high: int
    block_size: int
    """Rows that share their parameters. The last block may be shorter."""
    paired: bool = False
    """Whether the integers keep `PAIR_BOUND`."""

    def restore(self, integers: Array) -> Array:
        """The weights that these integers stand for."""
        scale, zero_point = self._by_row(len(integers))
        restored: Array = (integers - zero_point) * scale
        return restored

    def nearest(self, matrix: Array) -> Array:
        """The nearest integers, in int8."""
        scale, zero_point = self._by_row(len(matrix))
        steps = np.rint(matrix / scale)
        steps += zero_point
        np.clip(steps, self.low, self.high, out=steps)
        if self.paired:
            first, second = steps[:-1:2], steps[1::2]
            np.clip(second, -PAIR_BOUND - first, PAIR_BOUND - first, out=second)
        integers: Array = steps.astype(np.int8)
        return integers

    def compensated(self, matrix: Array, covariance: Array, count: int) -> Array:
        """Integers in int8 whose errors cancel in the product, as in the GPTQ method.

        `covariance` is the centred one of `count` rows of input. It is U D U' with a unit upper
        triangle U, so the error's power is the sum of D[k] * (e[k] + U[:k, k] @ e[:k]) ** 2, and
        each row in turn is rounded to make its own term small.
        """
        size = len(matrix)
        order = np.argsort(-np.diagonal(covariance), kind="stable")
        feedback = _feedback(covariance, order, damping=0.1 if count >= 2 * size else 0.3)
        errors = matrix[order].astype(np.float32, copy=False)
        # The spare row is the partner of the last one when K is odd.
        integers = np.zeros((size + 1, matrix.shape[1]), np.float32)
        for start in range(0, size, _PANEL):
            panel = slice(start, start + _PANEL)
            targets = errors[panel] + feedback[panel, :start] @ errors[:start]
            for turn, row in enumerate(order[panel].tolist(), start):
                target = targets[turn - start] + feedback[turn, start:turn] @ errors[start:turn]
                block = row // self.block_size
                scale, zero_point = self.scale[block], self.zero_point[block]
                steps = np.minimum(
                    np.maximum(np.rint(target / scale) + zero_point, self.low), self.high
                )
                if self.paired:  # A partner that is still to come is 0, and restricts nothing.
                    partner = integers[row ^ 1]
                    steps = np.minimum(
                        np.maximum(steps, -PAIR_BOUND - partner), PAIR_BOUND - partner
                    )
                integers[row] = steps
                errors[turn] -= (steps - zero_point) * scale
        return integers[:size].astype(np.int8)

    def narrowed(self, matrix: Array, variance: Array | None = None) -> Grid:
        """The grid with each range cut to the share that gives the least error.

        `variance` is that of the inputs, and broadcasts against the matrix.
        """
        # Only ratios count, and these keep the squares within float32.
        errors, unit, weighting = [], self._by_row(len(matrix))[0], _relative(variance)
        for share in _SHARES:
            grid = replace(self, scale=self.scale * np.float32(share))
            error = np.square((matrix - grid.restore(grid.nearest(matrix))) / unit) * weighting
            errors.append(_blocks(error, self.block_size).sum(axis=1))
        shares = np.array(_SHARES, np.float32)[np.argmin(errors, axis=0)]
        return replace(self, scale=self.scale * shares)

    def _by_row(self, rows: int) -> tuple[Array, Array]:
        if len(self.scale) == 1:
            return self.scale, self.zero_point
        blocks = np.arange(rows) // self.block_size
        return self.scale[blocks], self.zero_point[blocks]


def pair_bounded_grid(matrix: Array) -> Grid:
    """int8 with a scale for each column: the finest on which no integer kernel saturates."""
    pairs = np.abs(matrix[:-1:2] + matrix[1::2]).max(axis=0, initial=0)
    scale = _positive(np.maximum(np.abs(matrix).max(axis=0) / 127, pairs / PAIR_BOUND))[None]
    return Grid(scale, np.zeros_like(scale), -127, 127, len(matrix), paired=True)


def symmetric_grid(matrix: Array, block_size: int | None = None) -> Grid:
    """All of int8, for weights that are multiplied in float. By default a column is one block."""
    block_size = block_size or len(matrix)
    scale = _positive(np.abs(_blocks(matrix, block_size)).max(axis=1) / 127)
    return Grid(scale, np.zeros_like(scale), -127, 127, block_size)


def uint4_grid(matrix: Array, block_size: int) -> Grid:
    """0 to 15, over the range of each block."""
    blocks = _blocks(matrix, block_size)
    low, high = blocks.min(axis=1, initial=0), blocks.max(axis=1, initial=0)
    scale = _positive((high - low) / 15)
    return Grid(scale, np.clip(np.rint(-low / scale), 0, 15), 0, 15, block_size)


def bias_correction(matrix: Array, restored: Array, mean: Array) -> Array:
    """What the bias must gain to keep the output's mean. `mean` broadcasts against the matrix."""
    shift: Array = ((matrix - restored) * mean.astype(np.float32)).sum(axis=0, dtype=np.float64)
    return shift


def noise_share(
    matrix: Array, restored: Array, variance: Array | None = None, input_step: float = 0.0
) -> float:
    """The power of the product's error as a share of its own, if the inputs are independent.

    `variance` broadcasts against the matrix, and `input_step` is the scale of a quantized input.
    """

    def power(weights: Array, variance: Array | None) -> float:
        variance = np.broadcast_to(1.0 if variance is None else variance, weights.shape)
        return float(np.einsum("kn,kn,kn->", weights, weights, variance, dtype=np.float64))

    noise, signal = power(matrix - restored, variance), power(matrix, variance)
    if input_step:
        noise += input_step**2 / 12 * power(matrix, None)
    return noise / signal if signal > 0 else 0.0


def _relative(variance: Array | None) -> Array:
    shares: Array = np.ones(()) if variance is None else variance / (variance.max() or 1)
    return shares.astype(np.float32)


def _feedback(covariance: Array, order: Array, damping: float) -> Array:
    """Row k starts with U[:k, k], for the inputs in this order, from a Cholesky factor."""
    backwards = order[::-1]
    damped = covariance.take(backwards, axis=0).take(backwards, axis=1)
    variance = np.diagonal(damped).copy()
    live = variance[variance > 0]
    # An input that the samples hardly move must not soak up the errors of the others.
    floor = 0.1 * np.median(live) if live.size else 1.0
    np.fill_diagonal(damped, variance + damping * (np.abs(variance) + floor))
    # NumPy's own factorization works in float64, and takes several times as long.
    for start in range(0, len(damped), _PANEL):
        panel = slice(start, start + _PANEL)
        rest = damped[panel, start:] - damped[:start, panel].T @ damped[:start, start:]
        damped[panel, start:] = np.linalg.inv(np.linalg.cholesky(rest[:, :_PANEL])) @ rest
    damped /= np.diagonal(damped).copy()[:, None]
    return np.ascontiguousarray(damped[::-1, ::-1], np.float32)


def _blocks(matrix: Array, block_size: int) -> Array:
    """[blocks, block_size, N], filled up with zeros."""
    missing = -len(matrix) % block_size
    whole = np.pad(matrix, ((0, missing), (0, 0))) if missing else matrix
    return whole.reshape(-1, block_size, matrix.shape[1])


def _positive(scale: Array) -> Array:
    """A block of zeros takes the least scale of the others, on which a bias stays exact enough."""
    usable = scale >= _SMALLEST_SCALE
    return np.where(usable, scale, scale[usable].min() if usable.any() else 1).astype(np.float32)
