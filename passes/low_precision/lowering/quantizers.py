"""FakeQuantize in standard operators."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from graphmill.ir import Const, DType, Graph, Node, Value, editing
from graphmill.ir.builder import Builder, NotExpressible
from graphmill.passes.framework.context import PassContext
from graphmill.passes.low_precision.lowering.edits import PASS_NAME, supersede
from graphmill.passes.low_precision.toolkit.attributes import allowed_precisions
from graphmill.passes.low_precision.toolkit.constants import (
    expand_blocks,
    local_const,
    round_constant,
)
from graphmill.passes.low_precision.toolkit.dequantization import (
    Dequantization,
    linear_parameters,
    make_dequantization,
    stage_linear,
)
from graphmill.passes.low_precision.toolkit.limits import Limits, quantizer_type, types_for
from graphmill.passes.low_precision.toolkit.quantizers import (
    create_dequantization_from_fake_quantize,
    fits_linear,
    fold_fake_quantize,
    update_fake_quantize,
)
from graphmill.runtime.kernels import has_kernel


def lower_fake_quantize(node: Node, context: PassContext, *, signed: bool) -> None:
    m = Builder(node.graph)
    result = write_fake_quantize(m, node, signed=signed)
    for constant in m.constants:
        constant.tensor = context.spill(constant.tensor)
    supersede(m, [node], result)


def write_fake_quantize(m: Builder, node: Node, *, signed: bool = False) -> Value:
    """Stage QuantizeLinear and DequantizeLinear, or off the grid the formula in floats."""
    limits = Limits.of(node)
    fitting = (dtype for dtype in _types(node, limits, signed) if fits_linear(node, limits, dtype))
    if (dtype := next(fitting, None)) is None:
        return fold_fake_quantize(m, node) or _formula(m, node)
    if quantizer_type(node):
        return _integers(m, node)
    quantizer = update_fake_quantize(m, node, dtype).producer
    assert quantizer is not None
    view = create_dequantization_from_fake_quantize(node, dtype)
    return make_dequantization(
        m,
        _integers(m, quantizer),
        view.scale,
        view.zero_point,
        dtype=node.output.dtype,
        block_axis=view.block_axis,
        block_size=view.block_size,
    )


def fold_quantize_linear(node: Node, context: PassContext) -> bool:
    """Store the 8-bit integers of a constant. The runtime would too, but not check them."""
    x, dtype = node.operands[0], node.output.dtype
    if not isinstance(x, Const) or x.dtype is not DType.FLOAT or "no_fold" in node.marks:
        return False
    view = linear_parameters(node)
    if view is None or dtype.bits != 8 or view.block_size or np.any(view.scale <= 0):
        return False
    scale = np.broadcast_to(view.scale.astype(np.float32), x.shape)
    zero_point = np.broadcast_to(view.zero_point, x.shape)
    pieces = (
        round_constant(np.rint(piece / scale[at]) + zero_point[at], dtype)
        for rows, piece in x.tensor.rows()
        for at in [rows if x.shape else ...]
    )
    m = Builder(node.graph)
    tensor = context.collect(dtype, x.shape, pieces)
    supersede(m, [node], local_const(m, tensor))
    return True


def merge_equal_quantizers(model: Graph) -> bool:
    """Keep one of a value's equal QuantizeLinears, since a unit can have only one."""
    seen: dict[Hashable, Node] = {}
    changed = False
    for node in list(model.walk()):
        view = linear_parameters(node) if node.op == "QuantizeLinear" else None
        if view is None or view.axis is not None or node.output.is_output:
            continue
        key = node.graph, view.data, node.output.dtype, float(view.scale), float(view.zero_point)
        if (first := seen.setdefault(key, node)) is not node:
            editing.substitute([(node.output, first.output)], by=PASS_NAME)
            editing.remove_dead([node])
            changed = True
    return changed


def _types(node: Node, limits: Limits, signed: bool) -> list[DType]:
    """The integer types to try, the best first."""
    if to := quantizer_type(node):
        return [to]
    both = list(types_for(limits.levels))
    if signed:
        return both[::-1]
    if not isinstance(node.operands[0], Const):
        return allowed_precisions(node) + both
    if limits.block_size and limits.levels <= 16:
        return [DType.UINT4, *both]
    return [limits.natural_type() or both[1], *both]


def _integers(m: Builder, quantizer: Node) -> Value:
    if folded := fold_fake_quantize(m, quantizer):
        return folded
    x, dtype, limits = quantizer.operands[0], quantizer.output.dtype, Limits.of(quantizer)
    grid = limits.input_grid(limits.output_low)

    def quantize(data: Value) -> Value:
        blocks = limits.block_axis, limits.block_size
        view = Dequantization(data, grid.scale, grid.zero_point, (), *blocks)
        return stage_linear(m, "QuantizeLinear", view, dtype, x.dtype)

    if limits.levels == 2**dtype.bits:
        return quantize(x)
    if m.graph.header.opset >= 12:
        low, high = (m.const(end, like=dtype) for end in (limits.output_low, limits.output_high))
        if has_kernel(clip := m.node("Clip", quantize(x), low, high)):
            return clip.output
    return quantize(_clamp(m, x, _without_blocks(limits, x)))


def _formula(m: Builder, node: Node) -> Value:
    x = node.operands[0]
    limits = _without_blocks(Limits.of(node), x)
    il, ih, ol, oh = limits.arrays
    last, empty = limits.levels - 1, il == ih

    def const(numbers: object) -> Value:
        return m.const(np.asarray(numbers), like=x.dtype)

    with m.activate():
        steps = (_clamp(m, x, limits) - const(il)) * const(last / np.where(empty, 1, ih - il))
        level = m.op.Round(steps)
        if np.any(empty):
            level += m.op.Cast(m.op.Greater(x, const(il)), to=int(x.dtype)) * const(empty * last)
        y = level * const((oh - ol) / last) + const(ol)
    to = quantizer_type(node)
    return m.op.Cast(m.op.Round(y), to=int(to)) if to else y


def _clamp(m: Builder, x: Value, limits: Limits) -> Value:
    low, high = (m.const(end, like=x.dtype) for end in (limits.input_low, limits.input_high))
    return m.op.Min(m.op.Max(x, low), high)


def _without_blocks(limits: Limits, x: Value) -> Limits:
    if not limits.block_size:
        return limits
    size = x.shape[limits.block_axis] if x.shape else None
    if not isinstance(size, int):
        raise NotExpressible("blocks lie on a dynamic axis")
    return limits.map(lambda end: expand_blocks(end, limits.block_axis, limits.block_size, size))
