"""Getting Conv, Gemm and MatMul ready for integer kernels. Lowering does the bias and the move."""

from collections.abc import Callable

import numpy as np

from graphmill.ir import Const, DType, Node, Value
from graphmill.passes import Decline, Match, Pattern, op, p, rule
from graphmill.passes.framework.match import Floats
from graphmill.passes.low_precision.moving.conditions import (
    ACTIVATION,
    is_dequantized,
    movable_view,
    per_tensor,
)
from graphmill.passes.low_precision.toolkit.constants import (
    varying_axes,
)
from graphmill.passes.low_precision.toolkit.dequantization import (
    Dequantization,
    check_zero_point,
    get_dequantization,
    make_dequantization,
)
from graphmill.passes.low_precision.toolkit.layers import (
    get_groups_count,
    get_input_channels_count,
    get_output_channels_count,
    weight_axis,
)
from graphmill.passes.low_precision.toolkit.moves import rebuild, separate_in_standalone_branch

_PRODUCT = op["Conv", "Gemm", "MatMul"](ACTIVATION, p.w.where(is_dequantized), ...)


def _views(node: Node) -> tuple[Dequantization, Dequantization]:
    """The views of both factors, if the scale of their product can go behind it."""
    x, w = per_tensor(movable_view(node)), _weights(node)
    if x.output.dtype is not DType.FLOAT or {x.data.dtype.bits, w.data.dtype.bits} != {8}:
        raise Decline("integer kernels take 8 bits and give float32")
    if not check_zero_point(x) or not check_zero_point(w):
        raise Decline("a zero point is no integer of its type")
    return x, w


def _weights(node: Node) -> Dequantization:
    w = movable_view(node, 1)
    if not isinstance(w.data, Const):
        if node.op not in ("Gemm", "MatMul"):
            raise Decline("the weights are not constant")
        return per_tensor(w)
    if varying_axes(w.scale, w.zero_point) not in ([], [weight_axis(node)]):
        raise Decline("the weights' parameters are not per output channel")
    return w


def _where(condition: Callable[[Node], bool]) -> Pattern:
    return _PRODUCT.where(lambda y: y.producer is not None and condition(y.producer))


def _reads_outer_view(node: Node) -> bool:
    return any(v.graph is not node.graph and is_dequantized(v) for v in node.operands[:2])


@rule(_where(_reads_outer_view), may_grow=True)
def dequantize_inside_body(m: Match) -> Value:
    """A product in a body gets its own copy of a dequantization that lies outside"""
    factors = [
        value if value.graph is m.graph else separate_in_standalone_branch(m, view)
        for value, view in zip(m.root.operands, _views(m.root), strict=False)
    ]
    return rebuild(m, m.root, factors).output


def _has_scales_per_channel(node: Node) -> bool:
    return node.op == "Conv" and get_dequantization(node.operands[0]).axis == 1


@rule(_where(_has_scales_per_channel), may_grow=True)
def group_scales_into_weights(m: Match) -> Value | Decline:
    """Conv(q * sx, w * sw) -> Conv(q, w * (sx * sw)), where each group has one sx"""
    x, w = movable_view(m.root), _weights(m.root)
    groups, channels = get_groups_count(m.root), get_output_channels_count(m.root)
    if x.zero_point.ndim or not channels or x.scale.size != get_input_channels_count(m.root):
        return Decline("the parameters are not per tensor")
    scales = x.scale.reshape(groups, -1)
    if np.any(scales != scales[:, :1]):
        return Decline("the scales differ within a group")
    factor = np.repeat(scales[:, 0], channels // groups).reshape(-1, *[1] * (x.scale.ndim - 1))
    levels = make_dequantization(m, x.data, 1, x.zero_point, dtype=x.output.dtype)
    return rebuild(m, m.root, [levels, _scaled(m, w, factor)]).output


def _scaled(m: Match, view: Dequantization, factor: Floats) -> Value:
    scale = view.scale * factor
    return make_dequantization(m, view.data, scale, view.zero_point, dtype=view.output.dtype)
