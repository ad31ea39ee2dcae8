"""Casts that do nothing, or that another node can do."""

import numpy as np

from graphmill.ir import Const, DType, Node, Tensor, Value
from graphmill.passes import Decline, Match, Pattern, op, p, rule

_INNER_CAST = op.Cast(p.x).named("middle")


@rule(op.Cast(p.x) | op.CastLike(p.x, p.like))
def eliminate_cast(m: Match, x: Value) -> Value | Decline:
    """Cast(x) to the type of x -> x; CastLike(x, like) -> Cast(x)"""
    target = m.root.output.dtype
    if not target:
        return Decline("element type is unknown")
    if x.dtype is target:
        return x
    if m.root.op == "Cast":
        return Decline("the types differ")
    return m.op.Cast(x, to=target, **m.root.attrs)


@rule(op.Cast(_INNER_CAST))
def merge_casts(m: Match, x: Value, middle: Value) -> Value | Decline:
    """Cast(Cast(x)) -> Cast(x), or x, if the inner Cast is exact"""
    target = m.root.output.dtype
    if not _holds(middle.dtype, x.dtype):
        return Decline("the inner Cast may change values")
    if not _is_plain(target):
        return Decline("not a plain numeric type")
    # Out of range, an integer wraps around, but what a float does depends on the processor.
    via_float = x.dtype.is_integer and middle.dtype.is_float and target.is_integer
    if via_float and not _holds(target, x.dtype):
        return Decline("a value may be out of range")
    return x if target is x.dtype else m.op.Cast(x, **m.root.attrs)


@rule(op.NonZero(_INNER_CAST))
def merge_casts_nonzero(m: Match, x: Value, middle: Value) -> Value | Decline:
    """NonZero(Cast(x)) -> NonZero(x), if the Cast is exact or gives booleans"""
    tests_for_zero = middle.dtype is DType.BOOL and _is_plain(x.dtype)
    if not (tests_for_zero or _holds(middle.dtype, x.dtype)):
        return Decline("the inner Cast may change values")
    return m.op.NonZero(x)


@rule(op.Cast(op.ConstantOfShape(p.shape).named("source")))
def cast_constant_of_shape(m: Match, shape: Value, source: Node) -> Value | Decline:
    """Cast(ConstantOfShape(shape, c)) -> ConstantOfShape(shape, Cast(c))"""
    fill = source.attrs.tensor("value", Tensor.of([0], DType.FLOAT))
    target = m.root.output.dtype
    if not (_is_plain(fill.dtype) and _is_plain(target)):
        return Decline("not a plain numeric type")
    if fill.dtype.is_float and target.is_integer:
        lowest, highest = target.limits
        if not lowest <= np.trunc(fill.array().astype(np.float64)).item() <= highest:
            return Decline("a value may be out of range")
    return m.op.ConstantOfShape(shape, value=Tensor.of(fill.array().astype(target.numpy)))


def _is_not(dtype: DType) -> Pattern:
    return p.given.where(lambda value: isinstance(value, Const) and value.dtype is not dtype)


@rule(op.Pad(p.x, p.pads, p.fill, _is_not(DType.INT64)) | op.Resize(p.x, _is_not(DType.FLOAT), ...))
def cast_parameter(m: Match, given: Const) -> Value:
    """Constant `axes` of a Pad -> int64; a constant `roi` of a Resize -> float32

    onnxruntime takes the other types when they are computed, and does not load them once folded.
    """
    dtype = DType.INT64 if m.root.op == "Pad" else DType.FLOAT
    slot, inputs = 3 if m.root.op == "Pad" else 1, list(m.root.inputs)
    inputs[slot] = m.const(Tensor.of(given.array(), dtype), like=given)
    return m.node(m.root.op, *inputs, **m.root.attrs).output


@rule(op.Range(...))
def scalar_range_bounds(m: Match) -> Value | Decline:
    """Constant bounds of a Range that are vectors of one element -> scalars

    onnxruntime takes those, and so does ONNX's checker until they are folded.
    """
    bounds = [
        m.const(Tensor.of(bound.array().reshape(()), bound.dtype))
        if isinstance(bound, Const) and bound.shape == (1,)
        else bound
        for bound in m.root.operands
    ]
    return Decline("no bound is a vector") if bounds == m.root.operands else m.op.Range(*bounds)


def _is_plain(dtype: DType) -> bool:
    """Casts to strings and to the narrowest types format, round and saturate in their own ways."""
    return dtype is DType.BOOL or dtype.is_float or (dtype.is_integer and dtype.bits >= 8)


def _holds(wide: DType, narrow: DType) -> bool:
    """Whether every value of one type is also a value of the other."""
    if not (_is_plain(wide) and _is_plain(narrow)):
        return False
    (lowest, highest), (first, last) = wide.limits, narrow.limits
    if not lowest <= first <= last <= highest:
        return False
    if narrow.is_float:
        return wide.is_float and wide.epsilon <= narrow.epsilon
    return not wide.is_float or max(-first, last) <= 2 / wide.epsilon
