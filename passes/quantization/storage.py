"""Weights that are stored as integers and multiplied in float.

They are written as Cast and Mul, which onnxruntime folds when it loads the model. It would run a
DequantizeLinear of all the weights every time.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from graphmill.ir import Array, Const, DType, Value
from graphmill.ir.builder import Builder
from graphmill.passes.quantization.fitting import Rounded, round_matrix
from graphmill.passes.quantization.layers import Layer
from graphmill.passes.quantization.rounding import Grid, symmetric_grid, uint4_grid

INT4_BLOCK = 32
_INT8_BLOCK = 64


def int8_blocks(matrix: Array) -> Grid:
    """Scales for blocks of about 64 weights, which add 3% to their size."""
    return _in_float16(symmetric_grid(matrix, _block_size(len(matrix), _INT8_BLOCK)))


def uint4_blocks(matrix: Array, variance: Array | None = None) -> Grid:
    """Searched ranges for blocks of about 32 weights. K must be even, since two share a byte."""
    size = 2 * _block_size(len(matrix) // 2, INT4_BLOCK // 2)
    return _in_float16(uint4_grid(matrix, size).narrowed(matrix, variance))


@dataclass(frozen=True)
class Stored:
    """Staged constants that broadcast against each other, and the shape that they stand for."""

    integers: Const
    """int8; or uint8, with the first half of the last axis in the low 4 bits."""
    scale: Const
    zero_point: Const | None
    shape: tuple[int, ...]

    @staticmethod
    def by_rows(m: Builder, rounded: Rounded, shape: Sequence[int], name: str) -> Stored:
        """The transposed matrix in this shape, so that each column is an entry of axis 0."""
        grid, columns = rounded.grid, rounded.integers.shape[1]
        blocks = len(grid.scale)
        plain = blocks == 1 and grid.low < 0
        layout = tuple(shape) if plain else (columns, blocks, -1)
        sizes = (columns, *[1] * (len(shape) - 1)) if plain else (columns, blocks, 1)
        integers, scale = rounded.integers.T.reshape(layout), grid.scale.T.reshape(sizes)
        zero_point = None if grid.low < 0 else grid.zero_point.T.reshape(sizes)
        return Stored._of(m, integers, scale, zero_point, shape, name)

    @staticmethod
    def _of(
        m: Builder,
        integers: Array,
        scale: Array,
        zero_point: Array | None,
        shape: Sequence[int],
        name: str,
    ) -> Stored:
        zeros = None
        if zero_point is not None:
            low, high = np.split(integers.astype(np.uint8), 2, axis=-1)
            integers = low | high << 4
            zeros = named(m, zero_point.astype(np.uint8), f"{name}_zero_point")
        with np.errstate(over="ignore"):
            halves = scale.astype(np.float16)
        scales = named(m, halves if np.array_equal(halves, scale) else scale, f"{name}_scale")
        return Stored(named(m, integers, f"{name}_quantized"), scales, zeros, tuple(shape))

    def expand(self, m: Builder) -> Value:
        """Stage all the weights in float."""
        weights = self._floats(m, lambda constant: constant)
        return weights if weights.shape == self.shape else m.op.Reshape(weights, self.shape)

    def look_up(self, m: Builder, indices: Value) -> Value:
        """Stage a Gather on axis 0 that expands only the rows in use. The indices need a rank."""
        rows = self._floats(m, lambda constant: m.op.Gather(constant, indices))
        if self.integers.rank == len(self.shape):
            return rows
        assert indices.rank is not None
        return m.op.Reshape(rows, [*[0] * indices.rank, *self.shape[1:]])

    def _floats(self, m: Builder, read: Callable[[Const], Value]) -> Value:
        def cast(constant: Const) -> Value:
            value = read(constant)
            if constant.dtype is DType.FLOAT:
                return value
            node = m.node("Cast", value, to=int(DType.FLOAT))
            node.marks["no_fold"] = True
            return node.output

        numbers = cast(self.integers)
        if self.zero_point is not None:  # In float, since that works in every opset.
            high = m.op.Floor(m.op.Mul(numbers, 1 / 16))
            numbers = m.op.Concat(m.op.Sub(numbers, m.op.Mul(high, 16)), high, axis=-1)
            numbers = m.op.Sub(numbers, cast(self.zero_point))
        return m.op.Mul(numbers, cast(self.scale))


def stored_layer(m: Builder, layer: Layer, rounded: Rounded) -> Value:
    """Stage what replaces the layer's output: the same product, from stored weights."""
    grid, name = rounded.grid, layer.weight.name
    if layer.is_conv:
        outputs, inputs, *window = layer.weight.shape
        if max(window) == 1:
            weights = Stored.by_rows(m, rounded, layer.weight.shape, name).expand(m)
        else:
            weights = Stored.by_rows(m, rounded, (outputs, *window, inputs), name).expand(m)
            weights = m.op.Transpose(weights, perm=[0, len(window) + 1, *range(1, len(window) + 1)])
    elif grid.low == 0:
        weights = m.op.Transpose(Stored.by_rows(m, rounded, layer.shape[::-1], name).expand(m))
    else:
        integers, scale = rounded.integers, grid.scale
        if len(scale) > 1:
            integers, scale = integers.reshape(len(scale), -1, layer.shape[1]), scale[:, None]
        weights = Stored._of(m, integers, scale, None, layer.shape, name).expand(m)
    return layer.rebuild(m, layer.input, weights, rounded.shift)


def round_rows(weight: Const, choose_grid: Callable[[Array], Grid]) -> Rounded:
    """Round a table, or any other weights, with each entry of axis 0 as a column."""
    return round_matrix(weight.array().reshape(weight.shape[0], -1).T, choose_grid)


def named(m: Builder, array: Array, name: str) -> Const:
    constant = m.const(array)
    constant.name = name
    return constant


def _block_size(rows: int, wanted: int) -> int:
    """The least divisor of the rows that is as large as wanted."""
    return next((size for size in range(wanted, rows) if rows % size == 0), rows)


def _in_float16(grid: Grid) -> Grid:
    """The grid with scales that float16 holds, unless they are too large or too small for it."""
    with np.errstate(over="ignore"):
        halves = grid.scale.astype(np.float16).astype(np.float32)
    close = np.all(np.abs(halves - grid.scale) <= grid.scale / 256)
    return replace(grid, scale=halves) if close else grid
