"""Arithmetic, comparisons and choices, in terms of fewer operators."""

from graphmill.ir import DType, Value
from graphmill.passes import Decline, Match, op, p, rule

_ARITHMETIC = op["Sub", "Min", "Mod"](p.x, p.y) | op.Neg(p.x) | op.Pow(p.x, 2)


@rule(
    _ARITHMETIC,
    enabled=False,
    undoes=("subtract-fusion", "linear-chain", "negate-difference", "subtract-negative"),
)
def decompose_arithmetic(m: Match, x: Value, y: Value | None) -> Value | Decline:
    """x - y -> x + y * -1; -x -> x * -1; Min -> Max; Mod -> Div, Mul, Sub; Pow(x, 2) -> x * x"""
    if m.root.op == "Pow":
        return x * x if x.dtype.is_float else Decline("not floats")
    if not x.dtype.is_signed:
        return Decline("not a signed type")
    if y is None:
        return x * -1
    if m.root.op == "Sub":
        return x + y * -1
    if m.root.op == "Mod":
        return _remainder(m, x, y) if x.dtype.is_integer else Decline("not integers")
    if x.dtype.is_float:
        return m.op.Max(x * -1, y * -1) * -1
    # The lowest integer has no negative, but -1 - x reverses the order of them all.
    return m.op.Max(x * -1 + -1, y * -1 + -1) * -1 + -1


def _remainder(m: Match, x: Value, y: Value) -> Value:
    """Div truncates, which leaves the sign of x. Without `fmod` the result has that of y."""
    rest = x - x / y * y
    if m.root.attrs.int("fmod"):
        return rest
    opposed = m.op.Less(m.op.Cast(rest, to=DType.FLOAT) * m.op.Cast(y, to=DType.FLOAT), 0)
    return rest + m.op.Cast(opposed, to=x.dtype) * y


@rule(op["GreaterOrEqual", "LessOrEqual"](p.x, p.y), enabled=False)
def decompose_compare(m: Match, x: Value, y: Value) -> Value:
    """x >= y -> x > y or x == y, and likewise x <= y

    Not(x < y) would be true for NaN.
    """
    strict = m.node(m.root.op.removesuffix("OrEqual"), x, y).output
    return m.op.Or(strict, m.op.Equal(x, y))


@rule(op.Where(p.condition, p.x, p.y), enabled=False)
def decompose_where(m: Match, condition: Value, x: Value, y: Value) -> Value | Decline:
    """Where(c, x, y) -> (c and x) or (not c and y), for booleans"""
    if x.dtype is not DType.BOOL:
        return Decline("not booleans")
    return m.op.Or(m.op.And(condition, x), m.op.And(m.op.Not(condition), y))


@rule(op["ArgMax", "ArgMin"](p.x, select_last_index=1), enabled=False, proves_shape=True)
def decompose_last_index(m: Match, x: Value) -> Value:
    """ArgMax(x, select_last_index) -> n - 1 - ArgMax(x reversed), and likewise ArgMin"""
    axis, keepdims = m.root.attrs.int("axis"), m.root.attrs.int("keepdims")
    backwards = m.op.Slice(x, starts=[-1], ends=[-(2**63)], axes=[axis], steps=[-1])
    first = m.node(m.root.op, backwards, axis=axis, keepdims=keepdims).output
    if x.shape is not None and isinstance(size := x.shape[axis], int):
        return size - 1 - first
    return m.op.Gather(m.op.Shape(x), axis) - 1 - first
