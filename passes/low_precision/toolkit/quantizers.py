"""Placing, splitting and evaluating FakeQuantize. A function that cannot apply returns None."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from graphmill.ir import Array, Const, DType, Node, Tensor, Value
from graphmill.ir.builder import Builder, NotExpressible
from graphmill.passes.framework.match import Floats
from graphmill.passes.low_precision.toolkit.constants import (
    SMALLEST_SCALE,
    check_constant_value_precision,
    expand_blocks,
    local_const,
    to_scalar_if_possible,
)
from graphmill.passes.low_precision.toolkit.dequantization import (
    Dequantization,
    get_dequantization,
    get_dequantization_below,
    linear_parameters,
    make_dequantization,
    normalize_dequantization_shape,
)
from graphmill.passes.low_precision.toolkit.limits import (
    QUANTIZED_TYPES,
    Limits,
    first_opset,
    integer_range,
    quantizer_type,
    snap,
    types_for,
)

Interval = tuple[float, float]


@dataclass(frozen=True)
class Levels:
    """An interval on the grid of a wider one: the integers from `low` to `high`."""

    scale: float
    zero_point: int
    low: int
    high: int

    @property
    def count(self) -> int:
        return self.high - self.low + 1


def fake_quantize(
    m: Builder,
    x: Value,
    scale: ArrayLike,
    zero_point: ArrayLike,
    dtype: DType,
    *,
    axis: int | None = None,
    levels: int | None = None,
) -> Value:
    """Stage the FakeQuantize that equals QuantizeLinear and DequantizeLinear with these parameters.

    They are scalars, or vectors along `axis`. `levels` takes fewer integers than the type has.
    """
    if axis is not None and not x.rank:
        raise NotExpressible("rank is unknown")
    s, z = (
        normalize_dequantization_shape(np.asarray(constant, np.float64), x.rank or 0, axis)
        for constant in (np.asarray(scale).astype(x.dtype.numpy), zero_point)
    )
    qmin, qmax = integer_range(dtype, levels)
    low, high = np.asarray((qmin - z) * s), np.asarray((qmax - z) * s)
    return Limits(low, high, low, high, qmax - qmin + 1).stage(m, x)


def limits_of_quantize_linear(node: Node) -> Limits | None:
    """Those of the quantizer that equals a QuantizeLinear, if there is one."""
    view, x = linear_parameters(node), node.operands[0]
    plain = x.dtype is node.operands[1].dtype and not node.attrs.int("precision", 0)
    return limits_of_integers(view, node.output.dtype) if view and plain else None


def limits_of_integers(view: Dequantization, dtype: DType) -> Limits | None:
    """Those of the quantizer to this type that inverts a view. It needs a positive scale."""
    usual = (view.scale >= SMALLEST_SCALE) & (view.scale <= 1 / SMALLEST_SCALE)
    if dtype not in QUANTIZED_TYPES or not usual.all():
        return None
    qmin, qmax = (np.asarray(end, np.float64) for end in integer_range(dtype))
    limits = Limits(qmin, qmax, qmin, qmax, 2**dtype.bits, view.block_axis, view.block_size)
    return limits.with_input(*((end - view.zero_point) * view.scale for end in (qmin, qmax)))


def is_quantize_supported(node: Node, limits: Limits | None = None) -> bool:
    """Whether this opset's QuantizeLinear and DequantizeLinear can say the FakeQuantize.

    With `limits`, whether they could if it had those.
    """
    limits = limits or Limits.of(node)
    to = quantizer_type(node)
    return any(
        fits_linear(node, limits, dtype) for dtype in ([to] if to else types_for(limits.levels))
    )


def fits_linear(node: Node, limits: Limits, dtype: DType) -> bool:
    """The same for one integer type."""
    x, per_axis = node.operands[0], limits.axis is not None
    first = first_opset(
        dtype, x.dtype, per_axis=per_axis, blocked=per_axis and limits.block_size > 0
    )
    if first is None or node.graph.header.opset < first or (per_axis and x.rank is None):
        return False
    if quantizer_type(node):
        low, high = limits.output_low, limits.output_high
        counts = not low.ndim and not high.ndim and high - low == limits.levels - 1
        ordered = np.isfinite(limits.input_high - limits.input_low) & (
            limits.input_low < limits.input_high
        )
        return bool(counts and ordered.all()) and limits.input_grid(low).fits(dtype)
    if isinstance(x, Const):  # It is folded, so a channel may have an empty interval.
        empty = limits.output_low == limits.output_high
        il, ih, ol, oh = limits.arrays
        limits = limits.with_input(np.where(empty, 0, il), np.where(empty, 1, ih))
        limits = limits.with_output(np.where(empty, 0, ol), np.where(empty, 1, oh))
    return limits.is_on_grid(dtype)


def calculate_levels(integers: tuple[int, int], hull: Interval, interval: Interval) -> Levels:
    """Where an interval lies when these integers span the hull."""
    qmin, qmax = integers
    scale = (hull[1] - hull[0]) / (qmax - qmin) or 1.0
    zero_point = round(qmin - hull[0] / scale)
    low, high = (min(max(round(limit / scale) + zero_point, qmin), qmax) for limit in interval)
    return Levels(scale, zero_point, low, high)


def create_dequantization_from_fake_quantize(
    node: Node, dtype: DType, *, hull: Interval | None = None
) -> Dequantization:
    """The parameters that decomposition gives. The view has no nodes, and the result as its data.

    With `hull`, they are those of that wider interval.
    """
    limits, scale, zero_point = _split(Limits.of(node), dtype, hull)
    return Dequantization(node.output, scale, zero_point, (), limits.block_axis, limits.block_size)


def update_fake_quantize(
    m: Builder, node: Node, dtype: DType, *, hull: Interval | None = None
) -> Value:
    """Stage the quantizer of a FakeQuantize. With `hull`, its limits snap to that one's grid."""
    limits = _split(Limits.of(node), dtype, hull)[0]
    return limits.stage(m, node.operands[0], to=dtype, like=node)


def decompose_fake_quantize(
    m: Builder, node: Node, dtype: DType, *, hull: Interval | None = None
) -> tuple[Value, Dequantization] | None:
    """Stage a quantizer and a view, whose `output` replaces the FakeQuantize's.

    The quantizer of a constant is folded to integers.
    """
    if quantizer_type(node) or node.attrs.int("levels") > 2**dtype.bits:
        return None
    integers = update_fake_quantize(m, node, dtype, hull=hull)
    if integers.producer and (folded := fold_fake_quantize(m, integers.producer)):
        integers = folded
    view = create_dequantization_from_fake_quantize(node, dtype, hull=hull)
    output = make_dequantization(
        m,
        integers,
        view.scale,
        view.zero_point,
        dtype=node.output.dtype,
        block_axis=view.block_axis,
        block_size=view.block_size,
    )
    return integers, get_dequantization(output)


def compose_fake_quantize(m: Builder, node: Node) -> tuple[Value, list[Value]] | None:
    """Stage the FakeQuantize of a quantizer whose consumers are all equal views.

    Returns it, and the outputs of those views, which it replaces.
    """
    q, limits = node.output, Limits.of(node)
    views = [get_dequantization_below(q)]
    if len(q.users) > 1:
        views = [get_dequantization(user.output) for user in q.users if user.outputs]
    first = views[0]
    if q.is_output or not quantizer_type(node) or not all(_reads(node, v, first) for v in views):
        return None
    if (composed := limits.behind(first)) is None:
        return None
    return composed.stage(m, node.operands[0], like=node), [view.output for view in views]


def fold_fake_quantize(m: Builder, node: Node) -> Const | None:
    """Stage the result of a FakeQuantize of a constant: floats, or a quantizer's integers."""
    x, limits = node.operands[0], Limits.of(node)
    if not isinstance(x, Const):
        return None
    result = np.empty(x.shape, node.output.dtype.numpy)
    for rows, piece in x.tensor.rows():
        values = _evaluate(piece, _for_rows(limits, rows, x.shape))
        result[rows if x.shape else ...] = np.rint(values) if quantizer_type(node) else values
    return local_const(m, Tensor.of(result), x)


def fuse_convert(m: Builder, node: Node) -> Value | None:
    """Stage the quantizer that replaces a FakeQuantize's only consumer, a Cast to integers."""
    cast, limits = node.output.only_user, Limits.of(node)
    if cast is None or cast.op != "Cast" or not (dtype := cast.output.dtype).is_integer:
        return None
    low, high = snap(limits.output_low), snap(limits.output_high)
    whole = not np.any((high - low) % (limits.levels - 1))
    if dtype.bits > 32 or not whole:
        return None
    if not all(check_constant_value_precision(limit, dtype) for limit in (low, high)):
        return None
    return limits.with_output(low, high).stage(m, node.operands[0], to=dtype, like=node)


def _reads(node: Node, view: Dequantization, first: Dequantization) -> bool:
    return (
        not view.is_empty
        and view.data is node.output
        and view.output.dtype is node.operands[0].dtype
        and view.has_parameters_of(first)
    )


def _split(limits: Limits, dtype: DType, hull: Interval | None) -> tuple[Limits, Floats, Floats]:
    """The quantizer's limits, and the scale and zero point of the view behind it."""
    qmin, qmax = integer_range(dtype, limits.levels)
    il, ih, ol, oh = limits.arrays
    if hull is not None:
        on = calculate_levels((qmin, qmax), hull, (float(ol), float(oh)))
        ends = [(end - on.zero_point) * on.scale for end in (on.low, on.high)]
        low, high = (il + (end - ol) * (ih - il) / (oh - ol) for end in ends)
        aligned = replace(limits, levels=on.count).with_input(low, high)
        parameters = np.asarray(on.scale, np.float64), np.asarray(on.zero_point, np.float64)
        return aligned.with_output(on.low, on.high), *parameters
    grid = limits.output_grid(qmin)
    if not (empty := np.asarray(ol == oh)).any():
        return limits.with_output(qmin, qmax), grid.scale, grid.zero_point
    # A channel of zeros takes another's zero point, so that one scalar may serve all.
    others = np.broadcast_to(grid.zero_point, empty.shape)[~empty]
    spare = others[0] if others.size and check_constant_value_precision(others[0], dtype) else 0
    stored = np.where(ol == 0, spare, 1)
    scale = np.where(empty, np.where(ol == 0, 1, ol), grid.scale)
    zero_point = np.where(empty, np.where(ol == 0, spare, 0), grid.zero_point)
    quantizer = limits.with_output(np.where(empty, stored, qmin), np.where(empty, stored, qmax))
    return quantizer, to_scalar_if_possible(scale), to_scalar_if_possible(zero_point)


def _for_rows(limits: Limits, rows: slice, shape: tuple[int, ...]) -> Limits:
    """The limits of a piece along axis 0, without blocks."""

    def cut(limit: Floats) -> Floats:
        if not limit.ndim:
            return limit
        axis, size = limits.block_axis, limits.block_size
        if size and axis == 0:
            return limit[np.arange(shape[0])[rows] // size]
        limit = limit[rows] if len(limit) > 1 else limit
        return expand_blocks(limit, axis, size, shape[axis]) if size else limit

    return replace(limits.map(cut), block_size=0)


def _evaluate(x: Array, limits: Limits) -> Array:
    il, ih, ol, oh = limits.arrays
    last, grid = limits.levels - 1, limits.input_grid(0)
    real = np.promote_types(x.dtype, np.float32)
    with np.errstate(all="ignore"):
        # On the grid, QuantizeLinear is the definition: it rounds before it adds the zero point.
        steps = x.astype(real, copy=False) / grid.scale.astype(real)
        whole = np.floor(grid.zero_point)
        level = np.clip(np.rint(steps + (grid.zero_point - whole)) + whole, 0, last)
    if np.any(il == ih):
        level = np.where(il == ih, (x > il) * last, level)
    output = limits.output_grid(0)
    return np.where(ol == oh, ol, (level - output.zero_point) * output.scale.astype(real))
