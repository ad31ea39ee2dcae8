"""Getting Conv, Gemm and MatMul ready for integer kernels. Lowering then makes the move."""

from collections.abc import Callable

import numpy as np

from graphmill.ir import Const, DType, Node, Value
from graphmill.passes import Decline, Match, Pattern, op, p, rule
from graphmill.passes.framework.match import Floats
from graphmill.passes.low_precision.moving.conditions import (
    ACTIVATION,
    constant_of,
    is_dequantized,
    movable_view,
    per_tensor,
)
from graphmill.passes.low_precision.toolkit.constants import (
    local_const,
    round_constant,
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
_WIDEST_STEP = 255


def weighted_views(node: Node) -> tuple[Dequantization, Dequantization]:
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
        for value, view in zip(m.root.operands, weighted_views(m.root), strict=False)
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


def _has_factors(node: Node) -> bool:
    return node.op == "Gemm" and (node.attrs.float("alpha"), node.attrs.float("beta")) != (1, 1)


@rule(_where(_has_factors), may_grow=True)
def gemm_factors_into_scales(m: Match, w: Value) -> Value | Decline:
    """Gemm's alpha goes into the scale of its weights, and its beta into the bias"""
    gemm, (_, view) = m.root, weighted_views(m.root)
    alpha, beta = gemm.attrs.float("alpha"), gemm.attrs.float("beta")
    inputs = [gemm.operands[0], w if alpha == 1 else _scaled(m, view, np.asarray(alpha))]
    if (c := gemm.input(2)) is not None and beta != 1:
        inputs.append(m.const(_bias(m, gemm, c) * beta, like=DType.FLOAT))
    return rebuild(m, gemm, inputs, alpha=None, beta=None).output


def _lacks_integer_bias(node: Node, bias: Value | None) -> bool:
    if bias is None:
        return False
    x, w, b = map(get_dequantization, (*node.operands[:2], bias))
    is_ready = b.data.dtype is DType.INT32 and not b.zero_point.any() and x.axis is None
    scale = _product_scale(x, w) if is_ready else None
    return not (
        scale is not None
        and b.scale.size in (1, scale.size)
        and b.data.shape == (get_output_channels_count(node),)
        and np.all(b.scale.ravel() == scale)
    )


def _has_float_bias(node: Node) -> bool:
    return not _has_factors(node) and _lacks_integer_bias(node, node.input(2))


@rule(_where(_has_float_bias), may_grow=True)
def bias_to_int32(m: Match) -> Value | Decline:
    """The bias of a quantized Conv or Gemm -> int32, with the scale of the product"""
    x, w, bias = m.root.operands
    return rebuild(m, m.root, [x, w, _integer_bias(m, m.root, bias)]).output


def _adds_float_bias(y: Value) -> bool:
    operands = y.producer.operands if y.producer else []
    return any(
        (matmul := product.produced_by("MatMul"))
        and isinstance(get_dequantization(bias).data, Const)
        and isinstance(get_dequantization(matmul.operands[1]).data, Const)
        and _lacks_integer_bias(matmul, bias)
        for product, bias in zip(operands, operands[::-1], strict=True)
    )


_MATMUL = op.MatMul(ACTIVATION, p.w.where(is_dequantized)).named("matmul").single_use()


@rule((_MATMUL + p.bias).where(_adds_float_bias), may_grow=True)
def matmul_bias_to_int32(m: Match, matmul: Node, bias: Value) -> Value:
    """The constant that is added to a quantized MatMul -> int32, with the scale of the product"""
    return matmul.output + _integer_bias(m, matmul, bias)


def _scaled(m: Match, view: Dequantization, factor: Floats) -> Value:
    scale = view.scale * factor
    return make_dequantization(m, view.data, scale, view.zero_point, dtype=view.output.dtype)


def _product_scale(x: Dequantization, w: Dequantization) -> Floats:
    """onnxruntime fuses a bias only if its scale is this product, as float32 rounds it."""
    product = x.scale.astype(np.float32) * w.scale.astype(np.float32)
    return np.asarray(product, np.float64).ravel()


def _bias(m: Match, node: Node, value: Value) -> Floats:
    bias, channels = constant_of(m, value), get_output_channels_count(node)
    if bias is None or not channels or bias.shape[-1:] not in ((), (1,), (channels,)):
        raise Decline("the bias is no constant per channel")
    if bias.ndim and bias.size != bias.shape[-1]:
        raise Decline("the bias is no constant per channel")
    return np.broadcast_to(bias.ravel(), channels)


def _integer_bias(m: Match, node: Node, value: Value) -> Value:
    x, w = weighted_views(node)
    scale = _product_scale(x, w)
    steps = _bias(m, node, value) / scale
    if not np.all(_WIDEST_STEP * _magnitudes(node, w) + np.abs(steps) < DType.INT32.limits[1]):
        raise Decline("the sums could overflow int32")
    source = get_dequantization(value).data
    integers = local_const(m, round_constant(steps, DType.INT32))
    integers.name = source.name
    return make_dequantization(m, integers, scale)


def _magnitudes(node: Node, w: Dequantization) -> Floats:
    """For each output channel, the sum of `|w - z|`. For an activation it is a bound."""
    axis, shape = weight_axis(node) or 0, w.data.shape or ()
    if not isinstance(w.data, Const):
        depth = shape[1 - axis] if shape else None
        return np.asarray(_WIDEST_STEP * depth if isinstance(depth, int) else 0, np.float64)
    sums = np.zeros(w.data.shape[axis])
    others = tuple(other for other in range(len(shape)) if other != axis)
    for rows, piece in w.data.tensor.rows():
        z = w.zero_point[rows] if axis == 0 and w.zero_point.ndim else w.zero_point
        steps = np.abs(piece.astype(np.int16) - z.astype(np.int16))
        sums[rows if axis == 0 else ...] += steps.sum(others)
    return sums
