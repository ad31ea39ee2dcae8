"""convert-types: exact detours for the element types that an operator gained later."""

from graphmill.ir import DType, Value
from graphmill.passes.opsets.conversion import Conversion, Outcome, down

NAME = "convert-types"
_SMALL_INTEGERS = (DType.INT8, DType.UINT8, DType.INT16, DType.UINT16)


@down(NAME, 14, "Add", "Sub", "Mul", "Div")
def widen_small_integers(c: Conversion) -> Outcome:
    """Casting back wraps as the narrow arithmetic does."""
    return _computed_in(c, DType.INT32) if c.x.dtype in _SMALL_INTEGERS else None


@down(NAME, 12, "MaxPool")
def pool_floats(c: Conversion) -> Outcome:
    return _computed_in(c, DType.FLOAT) if c.x.dtype in _SMALL_INTEGERS else None


@down(NAME, 20, "ReduceMax", "ReduceMin")
def reduce_bytes(c: Conversion) -> Outcome:
    return _computed_in(c, DType.UINT8) if c.x.dtype is DType.BOOL else None


@down(NAME, 12, "Pow")
def match_exponent(c: Conversion) -> Outcome:
    """The runtime raises integers to a power in double too."""
    base, exponent = c.root.operands
    if base.dtype.is_integer:
        return _computed_in(c, DType.DOUBLE)
    if base.dtype and exponent.dtype and base.dtype is not exponent.dtype:
        return c.op.Pow(base, c.op.Cast(exponent, to=base.dtype))
    return None


@down(NAME, 14, "Relu")
def rectify_integers(c: Conversion) -> Outcome:
    return c.op.Max(c.x, 0) if c.x.dtype.is_integer else None


@down(NAME, 12, "Max", "Min")
def choose_integers(c: Conversion) -> Outcome:
    if not c.x.dtype.is_integer:
        return None
    best, *others = (_comparable(c, value) for value in c.root.operands)
    for other in others:
        best = _choose(c, c.root.op, best, other)
    return c.cast(best, c.x.dtype)


@down(NAME, 12, "Clip")
def clip_integers(c: Conversion) -> Outcome:
    if not c.x.dtype.is_integer:
        return None
    y = _comparable(c, c.x)
    for bound, op in (("min", "Max"), ("max", "Min")):
        if bound in c.settings:
            y = _choose(c, op, y, _comparable(c, c.settings[bound]))
    return c.cast(y, c.x.dtype)


@down(NAME, 11, "Equal")
def compare_floats(c: Conversion) -> Outcome:
    a, b = c.root.operands
    if not a.dtype.is_float:
        return _equal_integers(c, a, b) if a.dtype.is_integer else None
    apart = c.op.Or(c.op.Less(a, b), c.op.Less(b, a))
    return c.op.Not(c.op.Or(apart, c.op.Or(c.op.IsNaN(a), c.op.IsNaN(b))))


def _equal_integers(c: Conversion, a: Value, b: Value) -> Outcome:
    if a.dtype in (DType.INT32, DType.INT64):
        return None
    return c.op.Equal(c.cast(a, DType.INT64), c.cast(b, DType.INT64))


def _choose(c: Conversion, op: str, a: Value, b: Value) -> Value:
    return c.op.Where(c.op.Less(a, b) if op == "Min" else c.op.Less(b, a), a, b)


def _comparable(c: Conversion, value: Value) -> Value:
    """In a type for which the runtime has Less and Where."""
    narrow = value.dtype in _SMALL_INTEGERS or value.dtype is DType.UINT32
    return c.cast(value, DType.INT64) if narrow else value


def _computed_in(c: Conversion, dtype: DType) -> list[Value]:
    first, *others = c.again(*(c.cast(value, dtype) for value in c.operands if value)).outputs
    return [c.cast(first, c.x.dtype), *others]
