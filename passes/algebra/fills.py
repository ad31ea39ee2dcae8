"""Staging tensors that have the shape of another value."""

from graphmill.ir import DType, Value
from graphmill.ir.dims import static
from graphmill.passes import Match


def shape_of(m: Match, x: Value) -> Value:
    """A constant where it can be, so that x may die."""
    sizes = static(x.shape)
    return m.op.Shape(x) if sizes is None else m.const(sizes, like=DType.INT64)


def full_like(m: Match, x: Value, number: float, dtype: DType) -> Value:
    return m.op.ConstantOfShape(shape_of(m, x), value=m.const([number], like=dtype).tensor)
