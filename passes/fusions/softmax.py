"""Softmax from its parts."""

from __future__ import annotations

from graphmill.ir import Node, Value
from graphmill.passes import Decline, Match, op, p, rule
from graphmill.passes.fusions.axes import reduced_axes

# Some exporters start the maximum at -infinity.
PEAK = op.ReduceMax(p.x, keepdims=1).named("peak")
SHIFTED = p.x - (PEAK | op.Max(PEAK, float("-inf")))
POWERS = op.Exp(SHIFTED)


@rule((POWERS / op.ReduceSum(POWERS, keepdims=1).named("total")) | op.Softmax(SHIFTED))
def softmax_fusion(m: Match, x: Value, peak: Node, total: Node | None) -> Value | Decline:
    """Exp(x - max) / ReduceSum(Exp(x - max)), Softmax(x - max) -> Softmax(x)

    Without the maximum the written form overflows, so that form stays.
    """
    axes = reduced_axes(peak, *([total] if total else []))
    # Before opset 13, Softmax covers all axes from its own on.
    if len(axes) != 1 or (m.opset < 13 and axes != [-1]):
        return Decline("Softmax cannot take these axes")
    if total is None:
        if m.root.attrs.int("axis") not in (axes[0], axes[0] + (x.rank or 0)):
            return Decline("the reductions have different axes")
        return m.op.Softmax(x, **m.root.attrs)
    if m.opset < 11 and x.rank is None:
        return Decline("rank is unknown")
    return m.op.Softmax(x, axis=axes[0] + (x.rank or 0))


@rule(op.Log(op.Softmax(p.x).named("softmax")), enabled=False)
def log_softmax_fusion(m: Match, x: Value, softmax: Node) -> Value:
    """Log(Softmax(x)) -> LogSoftmax(x)

    Off, because the written form gives -infinity where a probability rounds to 0.
    """
    return m.op.LogSoftmax(x, **softmax.attrs)
