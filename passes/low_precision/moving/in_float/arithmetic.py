"""Moves through elementwise arithmetic."""

import numpy as np
from numpy.typing import ArrayLike

from graphmill.ir import Const, Node, Value
from graphmill.passes import Decline, Match, op, p, rule
from graphmill.passes.framework.match import Floats
from graphmill.passes.low_precision.moving.conditions import (
    ACTIVATION,
    constant_of,
    increasing,
    is_activation,
    keep_pairs_apart,
)
from graphmill.passes.low_precision.moving.in_float.units import float_view
from graphmill.passes.low_precision.moving.monotone import clip_levels
from graphmill.passes.low_precision.toolkit.attributes import is_disabled
from graphmill.passes.low_precision.toolkit.constants import is_zero, varying_axes, with_rank
from graphmill.passes.low_precision.toolkit.dequantization import (
    Dequantization,
    get_dequantization,
    make_dequantization,
)
from graphmill.passes.low_precision.toolkit.moves import (
    insert_dequantization_after,
    levels_in_float,
    move_dequantization_after,
    optimize_multiplies_after,
    swap_multiply_and_add,
    with_parameters,
)

_OTHER = p.y.where(is_activation)
_NO_ACTIVATION = p.c.where(lambda c: not is_activation(c))


@rule(
    op["Add", "Sub", "Mul", "Div"](ACTIVATION, _NO_ACTIVATION) | (_NO_ACTIVATION - ACTIVATION),
    may_grow=True,
)
def constant_into_dequantization(m: Match, x: Value, c: Value) -> Value | Decline:
    """dequantize(q) + c, - c, * c, / c -> the zero point or the scale takes c"""
    node = m.root
    port = node.operands.index(x)
    view, constant = float_view(node, port), constant_of(m, c)
    if constant is None or x.shape is None or x.shape != node.output.shape:
        return Decline("the operand is no constant that fits into the data")
    constant = with_rank(constant, len(x.shape))
    if node.op in ("Mul", "Div"):
        scale = view.scale * constant if node.op == "Mul" else view.scale / constant
        return _replace_view(m, with_parameters(view, scale, view.zero_point))
    if node.op == "Sub" and port == 1:
        view = with_parameters(view, -view.scale, view.zero_point)
    return _replace_view(m, _plus(view, -constant if (node.op, port) == ("Sub", 0) else constant))


@rule(op.BatchNormalization(ACTIVATION, p.gamma, p.beta, p.mean, p.var), may_grow=True)
def batchnorm_into_dequantization(
    m: Match, x: Value, gamma: Const, beta: Const, mean: Const, var: Const
) -> Value | Decline:
    """BatchNormalization(dequantize(q)) -> the scale and the zero point take it"""
    if len(m.root.outputs) > 1 or m.root.attrs.int("training_mode", 0):
        return Decline("training mode")
    if x.rank is None or gamma.rank != 1:
        return Decline("statistics are not per channel")
    view, shape = float_view(m.root), (1, -1, *[1] * (x.rank - 2))
    k = gamma.f64() / np.sqrt(var.f64() + m.root.attrs.float("epsilon"))
    scaled = with_parameters(view, view.scale * k.reshape(shape), view.zero_point)
    return _replace_view(m, _plus(scaled, (beta.f64() - mean.f64() * k).reshape(shape)))


def _plus(view: Dequantization, addend: ArrayLike) -> Dequantization:
    if (moved := swap_multiply_and_add(view, addend)) is None:
        raise Decline("a scale is zero")
    return moved


def _replace_view(m: Match, view: Dequantization) -> Value:
    if len(varying_axes(view.scale, view.zero_point)) > 1:
        raise Decline("the parameters would vary along two axes")
    keep_pairs_apart(view, m.root.output.users)
    return insert_dequantization_after(m, view.data, view)


@rule(op["Add", "Sub"](ACTIVATION, _OTHER), proves_shape=True, may_grow=True)
def move_through_sum(m: Match) -> Value | Decline:
    """s1 * (q1 - z1) + s2 * (q2 - z2) -> s2 * (s1 / s2 * (q1 - z1 - z2 * s2 / s1) + q2)"""
    first, second = float_view(m.root), float_view(m.root, 1)
    scale = second.scale if m.root.op == "Add" else -second.scale
    if is_zero(np.abs(scale).min()):
        return Decline("a scale is zero")
    first = _plus(first, -second.zero_point * scale)
    total = _spelled_out(m, first, first.scale / scale) + levels_in_float(m, second)
    return make_dequantization(m, total, scale)


@rule(ACTIVATION * _OTHER, proves_shape=True, may_grow=True)
def move_through_product(m: Match, x: Value, y: Value) -> Value | Decline:
    """s1 * (q1 - z1) * (s2 * q2) -> s1 * s2 * (q1 - z1) * q2"""
    first, second = (float_view(m.root, m.root.operands.index(value)) for value in (x, y))
    if not is_zero(second.zero_point):
        return Decline("the zero point is not 0")
    return _spelled_out(m, first, first.scale * second.scale) * levels_in_float(m, second)


def _spelled_out(m: Match, view: Dequantization, scale: Floats) -> Value:
    return make_dequantization(m, view.data, scale, view.zero_point, spelled_out=True)


def _comes_from_levels(value: Value) -> bool:
    views = map(get_dequantization, value.producer.operands if value.producer else ())
    return any(view.is_spelled_out and view.is_low_precision for view in views)


@rule(op.Mul(p.x.where(_comes_from_levels), p.a).named("first").single_use() * p.b, may_grow=True)
def merge_scales(m: Match, first: Node, a: Const, b: Const) -> Value | Decline:
    """x * a * b -> x * (a * b), behind an operator that a scale has passed"""
    if is_disabled(first) or is_disabled(m.root):
        return Decline("the operator must read floats")
    return optimize_multiplies_after(m, first) or Decline("constant broadcasts")


@rule(op["PRelu", "LeakyRelu"](ACTIVATION, ...), may_grow=True)
def move_through_leaky_relu(m: Match) -> list[Value] | Decline:
    """PRelu and LeakyRelu run before the scale"""
    view = increasing(float_view(m.root))
    if not is_zero(view.zero_point):
        return Decline("the zero point is not 0")
    return move_dequantization_after(m, m.root, view, in_float=True)


@rule(op.Clip(ACTIVATION), may_grow=True)
def move_through_float_clip(m: Match) -> Value | Decline:
    """A Clip whose bounds lie between the levels runs before the scale"""
    view = increasing(float_view(m.root))
    low, high = np.clip(clip_levels(m.root, view), *view.output.dtype.limits).tolist()
    clipped = m.op.Clip(levels_in_float(m, view), min=low, max=high)
    return insert_dequantization_after(m, clipped, view)
