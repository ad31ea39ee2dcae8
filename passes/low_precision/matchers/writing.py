"""FakeQuantize as standard operators."""

import numpy as np

from graphmill.ir import Const, DType, Node, Value
from graphmill.ir.builder import Builder, NotExpressible
from graphmill.ir.fake_quantize import FAKE_QUANTIZE
from graphmill.passes import Match, op, rule
from graphmill.passes.framework.match import Floats
from graphmill.passes.low_precision.toolkit.constants import expand_blocks
from graphmill.passes.low_precision.toolkit.dequantization import (
    Dequantization,
    make_dequantization,
    stage_linear,
)
from graphmill.passes.low_precision.toolkit.limits import (
    Limits,
    integer_range,
    quantizer_type,
    types_for,
)
from graphmill.passes.low_precision.toolkit.quantizers import (
    decompose_fake_quantize,
    fits_linear,
    fold_fake_quantize,
)


@rule(op[FAKE_QUANTIZE](...), may_grow=True)
def fq_to_qdq(m: Match) -> Value:
    """FakeQuantize -> QuantizeLinear and DequantizeLinear, or float arithmetic off the grid"""
    return write_fake_quantize(m, m.root)


def write_fake_quantize(m: Builder, node: Node) -> Value:
    """Stage standard operators that do the same. Activations are unsigned where they can be."""
    x, limits, to = node.operands[0], Limits.of(node), quantizer_type(node)
    types = [to] if to else list(types_for(limits.levels))
    if isinstance(x, Const) and not to:
        if limits.natural_type() is types[1]:
            types.reverse()
        if parts := decompose_fake_quantize(m, node, types[0]):
            return parts[1].output
    if folded := fold_fake_quantize(m, node):
        return folded
    dtype = next((dtype for dtype in types if fits_linear(node, limits, dtype)), None)
    if dtype is None:
        return _formula(m, x, limits, node.output.dtype)
    first = int(limits.output_low) if to else integer_range(dtype, limits.levels)[0]
    q = _quantize(m, x, limits, dtype, first)
    if to:
        return q
    grid, axis, size = limits.output_grid(first), limits.block_axis, limits.block_size
    return make_dequantization(
        m, q, grid.scale, grid.zero_point, dtype=x.dtype, block_axis=axis, block_size=size
    )


def _quantize(m: Builder, x: Value, limits: Limits, dtype: DType, first: int) -> Value:
    grid, narrow = limits.input_grid(first), limits.levels < 2**dtype.bits
    clips_integers = dtype.bits == 8 and m.graph.header.opset >= 12
    if narrow and not clips_integers:
        low, high = (m.const(_spread(a, limits, x), like=x.dtype) for a in limits.arrays[:2])
        x = m.op.Min(m.op.Max(x, low), high)
    view = Dequantization(x, grid.scale, grid.zero_point, (), limits.block_axis, limits.block_size)
    q = stage_linear(m, "QuantizeLinear", view, dtype, x.dtype)
    return m.op.Clip(q, first, first + limits.levels - 1) if narrow and clips_integers else q


def _formula(m: Builder, x: Value, limits: Limits, result: DType) -> Value:
    real = DType.DOUBLE if x.dtype is DType.DOUBLE else DType.FLOAT
    grid, last = limits.input_grid(0), limits.levels - 1

    def const(numbers: Floats) -> Value:
        return m.const(_spread(np.asarray(numbers), limits, x), like=real)

    wide = x if x.dtype is real else m.op.Cast(x, to=int(real))
    if grid.fits(DType.INT16) and np.all(limits.input_low < limits.input_high):
        # As QuantizeLinear, whose ties go to the even number before the zero point is added.
        level = m.op.Add(m.op.Round(m.op.Div(wide, const(grid.scale))), const(grid.zero_point))
    else:
        level = m.op.Round(m.op.Div(m.op.Sub(wide, const(limits.input_low)), const(grid.scale)))
    step = (limits.output_high - limits.output_low) / last
    y = m.op.Mul(m.op.Min(m.op.Max(level, 0), last), const(step))
    y = m.op.Add(y, const(limits.output_low))
    return y if result is real else m.op.Cast(y, to=int(result))


def _spread(numbers: Floats, limits: Limits, x: Value) -> Floats:
    if not limits.block_size:
        return numbers
    size = x.shape[limits.block_axis] if x.shape else None
    if not isinstance(size, int):
        raise NotExpressible("blocks lie on a dynamic axis")
    return expand_blocks(numbers, limits.block_axis, limits.block_size, size)
