"""Constant arithmetic and clipping that a quantizer can do itself."""

import numpy as np

from graphmill.ir import Node, Value
from graphmill.ir.fake_quantize import FAKE_QUANTIZE
from graphmill.passes import Decline, Match, op, p, rule
from graphmill.passes.framework.match import Floats
from graphmill.passes.low_precision.matchers.neighbours import (
    DEQUANTIZERS,
    limits_of,
    refuse_second_pair,
    require_writable,
)
from graphmill.passes.low_precision.toolkit.constants import varying_axes
from graphmill.passes.low_precision.toolkit.dequantization import (
    are_quantize_and_dequantize_supported_for_multiply,
    linear_parameters,
    make_dequantization,
    normalize_dequantization,
)
from graphmill.passes.low_precision.toolkit.layers import QUANTIZERS, WEIGHTED_OPS
from graphmill.passes.low_precision.toolkit.limits import Limits, quantizer_type

_FQ = op[FAKE_QUANTIZE]


@rule(_FQ(op["Mul", "Div"](...).named("product").single_use(), ...))
def mul_fq(m: Match, product: Node) -> Value | Decline:
    """FakeQuantize(x * c) -> FakeQuantize(x) with the input limits / c"""
    if are_quantize_and_dequantize_supported_for_multiply(product):
        return Decline("the factor is the scale of a dequantization")
    (x, c), limits = _factor(product), _unblocked(m.root)
    return _read(m, x, limits.with_input(limits.input_low / c, limits.input_high / c))


@rule(_FQ(op["Add", "Sub"](...).named("total").single_use(), ...))
def add_fq(m: Match, total: Node) -> Value | Decline:
    """FakeQuantize(x + c) -> FakeQuantize(x) with the input limits - c"""
    (x, c), limits = _operands(total), _unblocked(m.root)
    if x.produced_by(*WEIGHTED_OPS):
        return Decline("the constant is a bias")
    c = -c if total.op == "Sub" else c
    return _read(m, x, limits.with_input(limits.input_low - c, limits.input_high - c))


_DEQUANTIZED = op[DEQUANTIZERS](p.x, ...).named("source").single_use()


@rule((_DEQUANTIZED * p.c) | (_DEQUANTIZED / p.c))
def fq_mul(m: Match, x: Value, source: Node) -> Value | Decline:
    """FakeQuantize(x) * c, DequantizeLinear(x) * c -> the output limits or the scale times c"""
    _, c = _factor(m.root)
    refuse_second_pair(source.output, m.root.output.users)
    if source.op == FAKE_QUANTIZE:
        limits = _unblocked(source)
        limits = limits.with_output(limits.output_low * c, limits.output_high * c)
        require_writable(source, limits)
        return limits.stage(m, x, like=source)
    if (view := linear_parameters(source)) is None:
        return Decline("parameters are not constant")
    if varying_axes(c) not in ([], [] if view.block_size else [view.axis]):
        return Decline("the constant varies along another axis")
    return make_dequantization(
        m,
        x,
        view.scale * c,
        view.zero_point,
        dtype=view.output.dtype,
        block_axis=view.block_axis,
        block_size=view.block_size,
    )


@rule(op[QUANTIZERS](op["Relu", "Clip"](p.x).named("clip"), ...))
def clip_quantize(m: Match, x: Value, clip: Node) -> Value | Decline:
    """Q(Clip(x)), Q(Relu(x)) -> Q(x) if Q saturates within the bounds, and likewise FakeQuantize"""
    low = (0.0,) if clip.op == "Relu" else clip.floats("min", [-np.inf])
    high = clip.floats("max", [np.inf])
    if low is None or high is None:
        return Decline("parameters are not constant")
    limits = limits_of(m.root)
    # A bound this near a limit rounds to it.
    slack = (limits.input_high - limits.input_low) / (limits.levels - 1) / 4
    if np.any(low[0] > limits.input_low + slack) or np.any(high[0] <= limits.input_high - slack):
        return Decline("the quantizer does not imply the bounds")
    refuse_second_pair(x, [m.root])
    node = m.node(m.root.op, x, *m.root.inputs[1:], **m.root.attrs)
    node.marks |= m.root.marks
    return node.output


def _operands(node: Node) -> tuple[Value, Floats]:
    if (operands := normalize_dequantization(node)) is None:
        raise Decline("no constant operand of the data's shape")
    return operands


def _factor(node: Node) -> tuple[Value, Floats]:
    x, c = _operands(node)
    if not np.all((c > 0) & np.isfinite(c)):
        raise Decline("the factor is not positive")
    return x, 1 / c if node.op == "Div" else c


def _unblocked(node: Node) -> Limits:
    if (limits := Limits.of(node)).block_size:
        raise Decline("the limits are blocked")
    return limits


def _read(m: Match, x: Value, limits: Limits) -> Value:
    require_writable(m.root, limits)
    refuse_second_pair(x, [m.root])
    return limits.stage(m, x, to=quantizer_type(m.root), like=m.root)
