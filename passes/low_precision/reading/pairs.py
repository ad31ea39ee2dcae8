"""QuantizeLinear and DequantizeLinear as FakeQuantize."""

from graphmill.ir import Const, Node, Value
from graphmill.passes import Decline, Match, op, p, rule
from graphmill.passes.low_precision.toolkit.dequantization import (
    linear_parameters,
    make_dequantization,
)
from graphmill.passes.low_precision.toolkit.limits import IMPORTED, Limits
from graphmill.passes.low_precision.toolkit.quantizers import limits_of_quantize_linear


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
    for twin in quantize.output.users:
        if twin.op == m.root.op and twin is not m.root and twin.graph is m.graph:
            other = linear_parameters(twin)
            if other and other.has_parameters_of(view) and twin.output.dtype is x.dtype:
                m.replace(twin.output, result)
    return result


@rule(op.QuantizeLinear(p.x, ...), may_grow=True)
def read_quantizer(m: Match, x: Value) -> Value:
    """QuantizeLinear(x) -> FakeQuantize(x) with an integer result"""
    return _imported(_limits(m.root).stage(m, x, to=m.root.output.dtype))


@rule(op.DequantizeLinear(p.q, p.scale.where(lambda scale: bool(scale.rank)), ...))
def collapse_equal_scales(m: Match, q: Value, scale: Const) -> Value | Decline:
    """DequantizeLinear with equal parameters along an axis -> the same for the whole tensor"""
    view = linear_parameters(m.root)
    if view is None or view.axis is not None or m.root.attrs.int("block_size", 0):
        return Decline("parameters vary")
    return make_dequantization(m, q, view.scale, view.zero_point, dtype=view.output.dtype)


def _limits(quantize: Node) -> Limits:
    if (limits := limits_of_quantize_linear(quantize)) is None:
        raise Decline("not a constant, positive scale of an integer type")
    return limits


def _imported(result: Value) -> Value:
    assert result.producer
    result.producer.marks[IMPORTED] = True
    return result
