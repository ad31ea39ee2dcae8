"""Moves through the operators that add elements up."""

import math

import numpy as np

from graphmill.ir import Const, Value
from graphmill.ir.dims import static
from graphmill.passes import Decline, Match, op, p, rule
from graphmill.passes.low_precision.moving.conditions import (
    ACTIVATION,
    check_axis,
    check_not_empty,
    check_resize,
    constant_of,
    is_dequantized,
    per_tensor,
    reduced_sizes,
    view_for,
)
from graphmill.passes.low_precision.moving.in_float.units import float_view
from graphmill.passes.low_precision.toolkit.attributes import AVERAGE_POOLS
from graphmill.passes.low_precision.toolkit.constants import is_zero
from graphmill.passes.low_precision.toolkit.dequantization import make_dequantization
from graphmill.passes.low_precision.toolkit.layers import get_groups_count, weight_axis
from graphmill.passes.low_precision.toolkit.moves import (
    levels_in_float,
    move_dequantization_after,
    with_parameters,
)


@rule(op[AVERAGE_POOLS](ACTIVATION), proves_shape=True, may_grow=True)
def move_through_average_pool(m: Match) -> list[Value]:
    """AveragePool and GlobalAveragePool run before the scale"""
    view = float_view(m.root)
    check_axis(view.axis in (None, 0, 1))
    # Padding that counts is 0 only after the zero point is subtracted.
    counts_padding = bool(m.root.attrs.int("count_include_pad", 0))
    return move_dequantization_after(m, m.root, view, in_float=True, keep_subtract=counts_padding)


@rule(op["ReduceMean", "ReduceSum"](ACTIVATION), proves_shape=True, may_grow=True)
def move_through_reduction(m: Match) -> list[Value] | Decline:
    """ReduceMean and ReduceSum run before the scale; a sum of n levels has the zero point n * z"""
    view = float_view(m.root)
    behind = view_for(m.root, view)
    if m.root.op == "ReduceSum" and not is_zero(view.zero_point):
        if (sizes := reduced_sizes(m.root)) is None or (fixed := static(sizes)) is None:
            return Decline("the number of terms is not static")
        behind = with_parameters(behind, behind.scale, math.prod(fixed) * behind.zero_point)
    elif not is_zero(view.zero_point):
        check_not_empty(m.root)
    return move_dequantization_after(m, m.root, view, behind=[behind], in_float=True)


@rule(
    op.Resize(ACTIVATION, ..., mode="linear") | op.Resize(ACTIVATION, ..., mode="cubic"),
    proves_shape=True,
    may_grow=True,
)
def move_through_interpolation(m: Match) -> list[Value]:
    """A linear or cubic Resize runs before the scale. On integers it would truncate"""
    view = float_view(m.root)
    check_resize(m.root, view)
    return move_dequantization_after(m, m.root, view, in_float=True)


@rule(
    op.ConvTranspose(ACTIVATION, p.w.where(is_dequantized), p.b), proves_shape=True, may_grow=True
)
def move_through_conv_transpose(m: Match, b: Value | None) -> Value | Decline:
    """ConvTranspose(sx * x, sw * w, b) -> ConvTranspose(x, w) * (sx * sw) + b"""
    node = m.root
    x, w = per_tensor(float_view(node)), float_view(node, 1)
    if not isinstance(w.data, Const):
        return Decline("the weights are not constant")
    if w.axis not in (None, weight_axis(node)):
        return Decline("the weights' parameters are not per output channel")
    bias = None if b is None else constant_of(m, b)
    if b is not None and bias is None:
        return Decline("the bias is no constant per channel")
    factors = [levels_in_float(m, view, centred=True) for view in (x, w)]
    shape = (1, -1, *[1] * (w.data.rank - 2))
    scale = np.tile(x.scale * w.scale.ravel(), get_groups_count(node)).reshape(shape)
    y = make_dequantization(m, m.node(node.op, *factors, **node.attrs).output, scale)
    return y if bias is None else y + m.const(bias.reshape(shape), like=y)
