"""Chains of Relu, Clip, Min and Max. The runtime passes NaN through all four."""

from math import inf, isnan
from typing import NamedTuple

import numpy as np

from graphmill.ir import Const, DType, Node, Tensor, Value
from graphmill.passes import Decline, Match, Pattern, op, p, rule
from graphmill.passes.patterns.constants import may_broadcast


class _Range(NamedTuple):
    low: float
    high: float

    def clamp(self, number: float) -> float:
        return min(max(number, self.low), self.high)


def _clamp(x: Pattern, bound: Pattern) -> Pattern:
    return op["Relu", "Clip"](x) | op["Min", "Max"](x, bound)


@rule(_clamp(_clamp(p.x, p.a).named("inner"), p.b))
def merge_clips(
    m: Match, x: Value, inner: Node, a: Const | None, b: Const | None
) -> Value | Decline:
    """Two of Relu, Clip, Min(x, c) and Max(x, c) -> one of them

    Disjoint ranges give Clip(x, c, c), which unlike a constant keeps NaN.
    """
    outer = m.root
    if not x.dtype:
        return Decline("element type is unknown")
    if a and b and inner.op == outer.op and not (may_broadcast(a, b) and may_broadcast(b, a)):
        extreme = np.minimum if outer.op == "Min" else np.maximum
        return m.node(outer.op, x, m.const(Tensor.of(extreme(a.array(), b.array())))).output

    first, second = _range_of(inner, a, x), _range_of(outer, b, x)
    merged = _Range(second.clamp(first.low), second.clamp(first.high))
    if merged == first:
        return inner.output
    if merged == second:
        inputs = [x if value is inner.output else value for value in outer.inputs]
        return m.node(outer.op, *inputs, **outer.attrs).output
    low, high = (m.const(Tensor.of(bound, x.dtype)) for bound in merged)
    return m.op.Clip(x, min=low, max=high)


def _range_of(node: Node, bound: Const | None, x: Value) -> _Range:
    bottom, top = (-inf, inf) if x.dtype.is_float else x.dtype.limits
    if node.op == "Clip":
        low, high = _clip_bounds(node, x.dtype)
    elif bound is None:
        low, high = 0, top
    elif (number := bound.fill()) is None or may_broadcast(bound, x):
        raise Decline("Clip needs scalars")
    else:
        low, high = (bottom, number) if node.op == "Min" else (number, top)
    if isnan(low) or isnan(high):
        raise Decline("a bound is NaN")
    return _Range(min(low, high), high)  # Where Clip's bounds cross, the upper one wins.


def _clip_bounds(clip: Node, dtype: DType) -> tuple[float, float]:
    """An absent bound is the type's last finite value, so it clamps infinity."""
    # Before opset 12 the runtime clips float16 in float32, whose limits round to infinity.
    computed = DType.FLOAT if dtype is DType.FLOAT16 and clip.opset < 12 else dtype
    lowest, highest = computed.limits
    lows, highs = clip.floats("min", [lowest]), clip.floats("max", [highest])
    if not lows or not highs:
        raise Decline("a bound is not constant")
    low, high = np.array([lows[0], highs[0]], dtype.numpy).tolist()
    return low, high
