"""Moves through the operators that commute with a positive scale."""

import math

import numpy as np

from graphmill.ir import Node, Value
from graphmill.passes import Decline, Match, op, p, rule
from graphmill.passes.framework.match import Floats
from graphmill.passes.low_precision.moving.conditions import (
    ACTIVATION,
    check_axis,
    check_not_empty,
    constant_of,
    increasing,
    keep_pairs_apart,
    movable_view,
    per_tensor,
    view_for,
)
from graphmill.passes.low_precision.toolkit.constants import check_constant_value_precision
from graphmill.passes.low_precision.toolkit.dequantization import Dequantization
from graphmill.passes.low_precision.toolkit.limits import snap
from graphmill.passes.low_precision.toolkit.moves import (
    insert_dequantization_after,
    move_dequantization_after,
    with_parameters,
)


@rule(op["MaxPool", "GlobalMaxPool"](ACTIVATION), proves_shape=True, may_grow=True)
def move_through_max_pool(m: Match, x: Value) -> Value | list[Value] | Decline:
    """MaxPool runs on the integers, and GlobalMaxPool as a ReduceMax of them"""
    view = increasing(movable_view(m.root))
    check_axis(view.axis in (None, 0, 1))
    if m.root.op == "MaxPool":
        return move_dequantization_after(m, m.root, view)
    if x.rank is None:
        return Decline("rank is unknown")
    largest = m.op.ReduceMax(view.data, axes=list(range(2, x.rank)), keepdims=1)
    return insert_dequantization_after(m, largest, view)


@rule(op["ReduceMax", "ReduceMin"](ACTIVATION), proves_shape=True, may_grow=True)
def move_through_extremum(m: Match) -> list[Value]:
    """ReduceMax and ReduceMin run on the integers"""
    view = increasing(movable_view(m.root))
    check_not_empty(m.root)
    return move_dequantization_after(m, m.root, view, behind=[view_for(m.root, view)])


@rule(op["Relu", "Clip"](ACTIVATION), may_grow=True)
def move_through_clip(m: Match, x: Value) -> Value | Decline:
    """Relu or Clip -> a Clip of the integers, or nothing if their type implies it"""
    view = increasing(movable_view(m.root))
    dtype = view.data.dtype
    low, high = clip_levels(m.root, view)
    low, high = np.maximum(low, dtype.limits[0]), np.minimum(high, dtype.limits[1])
    if not check_constant_value_precision([low, high], dtype):
        return Decline("a bound is not one of the levels")
    if (float(low), float(high)) == dtype.limits:
        keep_pairs_apart(view, m.root.output.users)
        return x
    return insert_dequantization_after(m, clip_integers(m, view.data, low, high), view)


def clip_bounds(node: Node) -> tuple[float, float]:
    """Those of a Relu or Clip."""
    if node.op == "Relu":
        return 0, math.inf
    low, high = node.floats("min", [-math.inf]), node.floats("max", [math.inf])
    if not low or not high or math.isnan(low[0]) or math.isnan(high[0]):
        raise Decline("the bounds are not constant")
    return low[0], high[0]


def clip_levels(node: Node, view: Dequantization) -> tuple[Floats, Floats]:
    """The bounds of a Relu or Clip, in steps of the view."""
    if node.op == "Relu" and not view.zero_point.ndim:
        return view.zero_point, np.asarray(math.inf)
    low, high = (snap(c / per_tensor(view).scale + view.zero_point) for c in clip_bounds(node))
    return low, high


def clip_integers(m: Match, q: Value, low: Floats, high: Floats) -> Value:
    lowest, highest = q.dtype.limits
    return m.op.Clip(
        q, min=int(low) if low > lowest else None, max=int(high) if high < highest else None
    )


@rule((ACTIVATION * p.c) | (ACTIVATION / p.c), may_grow=True)
def factor_into_scale(m: Match, x: Value, c: Value) -> Value | Decline:
    """dequantize(q) * c, dequantize(q) / c -> the scale takes c, if that is a positive scalar"""
    factor = constant_of(m, c)
    if factor is None or factor.size != 1 or not 0 < factor.item() < math.inf:
        return Decline("the factor is no positive scalar")
    view = movable_view(m.root, m.root.operands.index(x))
    factor = factor.reshape(())
    scale = view.scale * factor if m.root.op == "Mul" else view.scale / factor
    moved = with_parameters(view, scale, view.zero_point)
    keep_pairs_apart(moved, m.root.output.users)
    return insert_dequantization_after(m, view.data, moved)
