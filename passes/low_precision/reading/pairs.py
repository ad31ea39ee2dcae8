"""QuantizeLinear and DequantizeLinear as FakeQuantize."""

from graphmill.ir import Node, Value
from graphmill.ir.fake_quantize import FAKE_QUANTIZE
from graphmill.passes import Decline, Match, op, p, rule
from graphmill.passes.low_precision.reading.users import hand_over_users
from graphmill.passes.low_precision.toolkit.dequantization import (
    get_dequantization,
    get_dequantization_below,
    linear_parameters,
    make_dequantization,
)
from graphmill.passes.low_precision.toolkit.limits import IMPORTED, Limits
from graphmill.passes.low_precision.toolkit.quantizers import (
    compose_fake_quantize,
    is_quantize_supported,
    limits_of_quantize_linear,
)


@rule(op.DequantizeLinear(op.QuantizeLinear(p.x, ...).named("quantize"), ...), may_grow=True)
def qdq_to_fq(m: Match, x: Value, quantize: Node) -> Value | Decline:
    """DequantizeLinear(QuantizeLinear(x)) -> FakeQuantize(x)"""
    limits, view = _limits(quantize), linear_parameters(m.root)
    if view is None:
        return Decline("parameters are not constant")
    if view.output.dtype is not x.dtype:
        return Decline("the float types differ")
    if not view.scale.all() or (composed := limits.behind(view)) is None:
        return Decline("the scales do not fit together")
    result = _imported(composed.stage(m, x))
    hand_over_users(m, quantize.output, view, result)
    return result


@rule(op.QuantizeLinear(p.x, ...), may_grow=True)
def read_quantizer(m: Match, x: Value) -> Value:
    """QuantizeLinear(x) -> FakeQuantize(x) with an integer result"""
    return _imported(_limits(m.root).stage(m, x, to=m.root.output.dtype))


def _is_scaled(q: Value) -> bool:
    view = get_dequantization_below(q, cast_required=True)
    return view.is_spelled_out and view.nodes[-1].op == "Mul"


@rule(op[FAKE_QUANTIZE](...).where(_is_scaled), may_grow=True)
def compose_quantizer(m: Match) -> list[Value] | Decline:
    """A quantizer and the Cast, Sub and Mul that dequantize it -> FakeQuantize"""
    composed = compose_fake_quantize(m, m.root)
    node = composed[0].producer if composed else None
    if composed is None or node is None or not is_quantize_supported(node):
        return Decline("the limits would leave the grid")
    if Limits.of(node).axis != Limits.of(m.root).axis:
        return Decline("the constant varies along another axis")
    for output in composed[1]:
        m.replace(output, node.output)
    return []


def _repeats_parameters(output: Value) -> bool:
    node = output.produced_by("DequantizeLinear")
    view = linear_parameters(node) if node and node.operands[1].rank else None
    return view is not None and view.axis is None


@rule(op.DequantizeLinear(p.q, ...).where(_repeats_parameters))
def collapse_equal_scales(m: Match, q: Value) -> Value:
    """DequantizeLinear with equal parameters along an axis -> the same for the whole tensor"""
    view = get_dequantization(m.root.output)
    return make_dequantization(m, q, view.scale, view.zero_point, dtype=view.output.dtype)


def _limits(quantize: Node) -> Limits:
    if (limits := limits_of_quantize_linear(quantize)) is None:
        raise Decline("not a constant, positive scale of an integer type")
    return limits


def _imported(result: Value) -> Value:
    assert result.producer
    result.producer.marks[IMPORTED] = True
    return result
