"""A plug-in whose rules are wrong, each in its own way."""

from graphmill.ir import Value
from graphmill.passes import Match, op, p, rule


@rule(op.Cosh(p.x))
def wrong_cosh(m: Match, x: Value) -> Value:
    """cosh(x) -> sinh(x)"""
    return m.op.Sinh(x)


@rule(op.Softsign(op.Softsign(p.x)))
def wrong_softsign(m: Match, x: Value) -> Value:
    """softsign(softsign(x)) -> x"""
    return x


@rule(op.Atan(op.Neg(p.x)))
def right_atan(m: Match, x: Value) -> Value:
    """atan(-x) -> -atan(x), which lets `wrong-negation` match."""
    return m.op.Neg(m.op.Atan(x))


@rule(op.Abs(op.Neg(op.Atan(p.x))))
def wrong_negation(m: Match, x: Value) -> Value:
    """|-atan(x)| -> atan(x)"""
    return m.op.Atan(x)


@rule(op.Asinh(p.x))
def wrong_crash(m: Match, x: Value) -> Value:
    """Raises an exception."""
    raise KeyError("oops")


@rule(op.Softplus(p.x))
def wrong_cycle(m: Match, x: Value) -> Value:
    """softplus(x) -> softplus(x)"""
    return m.op.Softplus(x)


@rule(op.Selu(p.x))
def wrong_graph(m: Match, x: Value) -> Value:
    """Leaves a node without an input."""
    m.root.output.users[0].set_inputs([])
    return m.op.Elu(x)
