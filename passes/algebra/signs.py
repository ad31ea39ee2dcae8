"""Negations that a neighbour can do, or that make no difference to it."""

from graphmill.ir import Value
from graphmill.passes import Match, op, p, rule


@rule(op.Neg((p.x - p.y).single_use()))
def negate_difference(m: Match, x: Value, y: Value) -> Value:
    """Neg(x - y) -> y - x"""
    return y - x


@rule(p.x - op.Neg(p.y))
def subtract_negative(m: Match, x: Value, y: Value) -> Value:
    """x - Neg(y) -> x + y"""
    return x + y


@rule(op["Abs", "Cos", "Cosh"](op.Neg(p.x)))
def even_of_negative(m: Match, x: Value) -> Value:
    """f(Neg(x)) -> f(x) for Abs, Cos and Cosh"""
    return m.node(m.root.op, x).output
