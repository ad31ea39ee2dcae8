"""The reductions that are a ReduceSum with a step before or after it."""

from __future__ import annotations

from graphmill.ir import Const, Node, Value
from graphmill.ir.dims import product
from graphmill.passes import Decline, Match, op, p, rule
from graphmill.passes.fusions.axes import reduced_axes
from graphmill.passes.patterns.constants import is_number, may_broadcast

SQUARES = (p.x * p.x) | op.Pow(p.x, 2)


@rule(
    op.ReduceSum((SQUARES | op.Abs(p.x)).named("inner").single_use())
    | op.Sqrt(op.ReduceSumSquare(p.x).named("inner").single_use())
)
def reduce_fusion(m: Match, x: Value, inner: Node) -> Value | Decline:
    """ReduceSum(x * x), ReduceSum(|x|), Sqrt(ReduceSumSquare(x)) -> ReduceSumSquare, L1, L2"""
    if not x.dtype.is_float:
        return Decline("not a float")
    if m.root.op == "Sqrt":
        return _reduce(m, "ReduceL2", x, inner)
    return _reduce(m, "ReduceL1" if inner.op == "Abs" else "ReduceSumSquare", x, m.root)


TOTAL = op.ReduceSum(p.x).named("total").single_use()


@rule((TOTAL / p.c) | (TOTAL * p.c))
def reduce_fusion_mean(m: Match, x: Value, total: Node, c: Const) -> Value | Decline:
    """ReduceSum(x) / n, over n elements -> ReduceMean(x)"""
    if not x.dtype.is_float:
        return Decline("not a float")
    count = x.shape and product(x.shape[axis] for axis in reduced_axes(total))
    if not isinstance(count, int) or count == 0 or may_broadcast(c, total.output):
        return Decline("the count is not fixed")
    if not is_number(c, count if m.root.op == "Div" else 1 / count):
        return Decline("constant is not the count")
    return _reduce(m, "ReduceMean", x, total)


@rule(p.x / op["ReduceL1", "ReduceL2"](p.x, keepdims=1).named("norm"), enabled=False)
def lp_norm_fusion(m: Match, x: Value, norm: Node) -> Value | Decline:
    """x / ReduceL2(x), x / ReduceL1(x) -> LpNormalization(x)

    Off, because a vector of zeros then gives 0 and not NaN.
    """
    axes = reduced_axes(norm)
    if len(axes) != 1:
        return Decline("more than one axis")
    return m.op.LpNormalization(x, axis=axes[0], p=1 if norm.op == "ReduceL1" else 2)


def _reduce(m: Match, kind: str, x: Value, like: Node) -> Value:
    reduced_axes(like)
    axes = like.ints("axes") or None
    return m.node(kind, x, axes=axes, keepdims=like.attrs.get("keepdims")).output
