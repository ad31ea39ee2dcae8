"""Reductions as simpler ones, or as pooling."""

from __future__ import annotations

from graphmill.ir import Value
from graphmill.ir.dims import static
from graphmill.passes import Decline, Match, op, p, rule
from graphmill.passes.fusions.axes import reduced_axes


@rule(
    op["ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceLogSum", "ReduceLogSumExp"](p.x),
    enabled=False,
    undoes=("reduce-fusion", "lp-norm-fusion"),
)
def decompose_reduce(m: Match, x: Value) -> Value | Decline:
    """ReduceL1, L2, SumSquare, LogSum, LogSumExp -> ReduceSum and the steps around it"""
    if not x.dtype.is_float:
        return Decline("not a float")
    reduced_axes(m.root)
    axes, keepdims = m.root.ints("axes") or None, m.root.attrs.get("keepdims")

    def total(terms: Value) -> Value:
        return m.op.ReduceSum(terms, axes=axes, keepdims=keepdims)

    match m.root.op:
        case "ReduceL1":
            return total(m.op.Abs(x))
        case "ReduceL2":
            return m.op.Sqrt(total(x * x))
        case "ReduceSumSquare":
            return total(x * x)
        case "ReduceLogSum":
            return m.op.Log(total(x))
    # An infinite maximum is clamped, since x less that would be NaN.
    lowest, highest = x.dtype.limits
    peak = m.op.Clip(m.op.ReduceMax(x, axes=axes), min=lowest, max=highest)
    offset = m.op.Squeeze(peak, axes=axes) if keepdims == 0 else peak
    return m.op.Log(total(m.op.Exp(x - peak))) + offset


@rule(op["ReduceMean", "ReduceMax"](p.x), enabled=False)
def reduce_to_pool(m: Match, x: Value) -> Value | Decline:
    """ReduceMean, ReduceMax over spatial axes -> AveragePool, MaxPool or their global forms

    onnxruntime's pools do not pass NaN on as its ReduceMax does, and they reject empty inputs.
    """
    if not x.dtype.is_float:
        return Decline("not a float")
    shape = x.shape or ()
    axes = [axis + len(shape) for axis in reduced_axes(m.root)]
    if not 3 <= len(shape) <= 5 or min(axes) < 2:
        return Decline("the axes are not the spatial ones")
    if 0 in shape:
        return Decline("the input is empty")
    kind = "AveragePool" if m.root.op == "ReduceMean" else "MaxPool"
    if len(axes) == len(shape) - 2:
        pooled = m.node(f"Global{kind}", x).output
    else:
        kernel = static(shape[axis] if axis in axes else 1 for axis in range(2, len(shape)))
        if kernel is None:
            return Decline("the count is not fixed")
        pooled = m.node(kind, x, kernel_shape=kernel).output
    return pooled if m.root.attrs.int("keepdims") else m.op.Squeeze(pooled, axes=axes)
