"""What a FakeQuantize does, as plain numbers, and the scales and zero points that they imply."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from graphmill.ir import Array, Const, DType, Node, Value
from graphmill.ir.builder import Builder
from graphmill.ir.fake_quantize import FAKE_QUANTIZE
from graphmill.passes.framework.match import Floats
from graphmill.passes.low_precision.toolkit.constants import (
    SMALLEST_SCALE,
    check_constant_value_precision,
    to_scalar_if_possible,
    varying_axes,
    with_rank,
)

if TYPE_CHECKING:
    from graphmill.passes.low_precision.toolkit.dequantization import Dequantization

IMPORTED = "imported"
"""The mark of a FakeQuantize that the model came with, whose values must not change."""
QUANTIZED_TYPES = (DType.UINT8, DType.INT8, DType.UINT16, DType.INT16, DType.UINT4, DType.INT4)

_GRID_TOLERANCE = 1e-3


@dataclass(frozen=True, eq=False)
class Grid:
    """The numbers `(q - zero_point) * scale`."""

    scale: Floats
    zero_point: Floats

    def fits(self, dtype: DType) -> bool:
        return check_constant_value_precision(self.zero_point, dtype)


@dataclass(frozen=True, eq=False)
class Limits:
    """Each limit is a scalar, or has the data's rank."""

    input_low: Floats
    input_high: Floats
    output_low: Floats
    output_high: Floats
    levels: int
    block_axis: int = 0
    block_size: int = 0

    @staticmethod
    def of(node: Node) -> Limits:
        x, *constants = node.operands
        arrays = [to_scalar_if_possible(c.f64()) for c in constants if isinstance(c, Const)]
        il, ih, ol, oh = (with_rank(array, x.rank or 0) for array in arrays)
        levels, axis, size = (node.attrs.int(key, 0) for key in ("levels", "axis", "block_size"))
        return Limits(il, ih, ol, oh, levels, axis % (x.rank or 1), size)

    @property
    def arrays(self) -> tuple[Floats, Floats, Floats, Floats]:
        return self.input_low, self.input_high, self.output_low, self.output_high

    @property
    def axis(self) -> int | None:
        """The axis of the blocks, or else that along which the limits vary. None per tensor."""
        axes = varying_axes(*self.arrays)
        return self.block_axis if axes and self.block_size else next(iter(axes), None)

    def with_input(self, low: ArrayLike, high: ArrayLike) -> Limits:
        return replace(self, input_low=_tidy(low), input_high=_tidy(high))

    def with_output(self, low: ArrayLike, high: ArrayLike) -> Limits:
        return replace(self, output_low=_tidy(low), output_high=_tidy(high))

    def map(self, function: Callable[[Floats], ArrayLike]) -> Limits:
        il, ih, ol, oh = map(function, self.arrays)
        return self.with_input(il, ih).with_output(ol, oh)

    def equals(self, other: Limits) -> bool:
        same_kind = (self.levels, self.axis) == (other.levels, other.axis)
        blocks = self.axis is None or self.block_size == other.block_size
        return same_kind and blocks and all(map(np.array_equal, self.arrays, other.arrays))

    def behind(self, view: Dequantization) -> Limits | None:
        """A quantizer's limits with a view of its result. None if they vary on different axes."""
        layouts = {(part.axis, part.block_size) for part in (self, view) if part.axis is not None}
        if len(layouts) > 1:
            return None
        axis, size = next(iter(layouts), (0, 0))
        low, high = ((limit - view.zero_point) * view.scale for limit in self.arrays[2:])
        return replace(self.with_output(low, high), block_axis=axis or 0, block_size=size)

    def input_grid(self, first: ArrayLike) -> Grid:
        """The parameters of the QuantizeLinear that gives the lowest level the integer `first`."""
        return _grid(self.input_low, self.input_high, first, self.levels)

    def output_grid(self, first: ArrayLike) -> Grid:
        """The same for the DequantizeLinear."""
        return _grid(self.output_low, self.output_high, first, self.levels)

    def is_on_grid(self, dtype: DType) -> bool:
        """Whether QuantizeLinear and DequantizeLinear of this type can do the same."""
        if self.levels > 2**dtype.bits or not all(np.isfinite(a).all() for a in self.arrays):
            return False
        first = integer_range(dtype, self.levels)[0]
        return (
            bool(np.all(self.input_low < self.input_high))
            and bool(np.all(self.output_low != self.output_high))
            and self.input_grid(first).fits(dtype)
            and self.output_grid(first).fits(dtype)
        )

    def natural_type(self) -> DType | None:
        """The type in which the output interval needs no zero point, in any channel."""
        unsigned, signed = types_for(self.levels)
        low, high = np.broadcast_arrays(self.output_low, self.output_high)
        if np.all(np.abs(low) <= 1e-6 * np.minimum(np.abs(high), 1)):
            return unsigned
        qmin, qmax = integer_range(signed, self.levels)
        return (
            signed
            if np.all(np.abs(low * qmax - high * qmin) <= 2e-3 * np.abs(high * qmin))
            else None
        )

    def stage(
        self, m: Builder, x: Value, *, to: DType | None = None, like: Node | None = None
    ) -> Value:
        """Stage the FakeQuantize. It takes the marks of `like`, the one that it replaces."""
        blocked = self.block_size and self.axis is not None
        node = m.node(
            FAKE_QUANTIZE,
            x,
            *(m.const(array, like=DType.DOUBLE) for array in self.arrays),
            levels=self.levels,
            axis=self.block_axis if blocked else None,
            block_size=self.block_size if blocked else None,
            to=None if to is None else int(to),
        )
        node.marks |= like.marks if like else {}
        return node.output


def quantizer_type(node: Node) -> DType | None:
    """The integer type that a FakeQuantize gives, if it is a quantizer."""
    return DType(node.attrs.int("to", 0)) or None


def integer_range(dtype: DType, levels: int | None = None) -> tuple[int, int]:
    """The integers that the levels take, by default all: 255 signed ones are -127 to 127."""
    levels = levels or 2**dtype.bits
    first = -(levels // 2) if dtype.is_signed else 0
    return first, first + levels - 1


def types_for(levels: int) -> tuple[DType, DType]:
    """The unsigned and the signed type of an activation with so many levels."""
    return (DType.UINT8, DType.INT8) if levels <= 256 else (DType.UINT16, DType.INT16)


def first_opset(dtype: DType, real: DType, *, per_axis: bool, blocked: bool) -> int | None:
    """From which opset QuantizeLinear and DequantizeLinear have this form, if ever."""
    if dtype not in (*QUANTIZED_TYPES, DType.INT32) or real not in (DType.FLOAT, DType.FLOAT16):
        return None
    if blocked or dtype.bits in (4, 16):
        return 21
    return 19 if real is DType.FLOAT16 else 13 if per_axis else 10


def snap(numbers: ArrayLike) -> Floats:
    """Make integers of the numbers that are all but integers."""
    array = np.asarray(numbers, np.float64)
    whole = np.rint(array) + 0.0
    return np.where(np.abs(array - whole) <= _GRID_TOLERANCE, whole, array)


def _grid(low: Floats, high: Floats, first: ArrayLike, levels: int) -> Grid:
    step = (high - low) / (levels - 1)
    scale = np.copysign(np.clip(np.abs(step), SMALLEST_SCALE, 1 / SMALLEST_SCALE), step)
    return Grid(_tidy(scale), _tidy(snap(np.asarray(first, np.float64) - low / scale)))


def _tidy(numbers: ArrayLike) -> Array:
    return to_scalar_if_possible(np.asarray(numbers, np.float64))
