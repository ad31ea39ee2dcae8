"""Identities of elementwise arithmetic."""

from functools import reduce
from math import isfinite
from operator import or_

from graphmill.ir import Value
from graphmill.passes import Decline, Match, Pattern, op, p, rule
from graphmill.passes.algebra.integers import survives_double


# Not x * 0 -> 0 or x - x -> 0: NaN and infinity must survive.
@rule(op["Add", "Sub", "Or"](p.x, 0) | op["Mul", "Div", "Pow", "And"](p.x, 1))
def eliminate_neutral(m: Match, x: Value) -> Value | Decline:
    """x + 0, x - 0, x * 1, x / 1, Pow(x, 1), And(x, true), Or(x, false) -> x"""
    if m.root.op == "Pow" and not survives_double(x):
        return Decline("the runtime rounds large integers")
    return x


_IDEMPOTENT = ("Relu", "Abs", "Ceil", "Floor", "Round", "Sign")
_SELF_INVERSE = ("Neg", "Not")  # Not Reciprocal, which rounds and overflows.


def _twice(name: str) -> Pattern:
    return op[name](op[name](p.x).named("once"))


@rule(reduce(or_, map(_twice, _IDEMPOTENT + _SELF_INVERSE)))
def eliminate_repeat(m: Match, x: Value, once: Value) -> Value:
    """f(f(x)) -> f(x) for Relu, Abs, Ceil, Floor, Round and Sign, and -> x for Neg and Not"""
    return once if m.root.op in _IDEMPOTENT else x


# Products with a shared reciprocal are cheaper than a division for each.
@rule(p.y * ((1 / p.x) | op.Reciprocal(p.x) | op.Pow(p.x, -1)).named("reciprocal").single_use())
def divide_fusion(m: Match, y: Value, x: Value) -> Value | Decline:
    """y * (1 / x), y * Reciprocal(x), y * Pow(x, -1) -> y / x"""
    if not x.dtype.is_float:
        return Decline("not a float type")
    if any("keep_precision" in node.marks for node in m.nodes):
        return Decline("the rounding must stay")
    return y / x


# Unsigned types have neither Neg nor a constant -1.
@rule(p.x + (op.Neg(p.y) | (p.y * -1)))
def subtract_fusion(m: Match, x: Value, y: Value) -> Value:
    """x + Neg(y), x + y * -1 -> x - y"""
    return x - y


@rule(
    op["Conv", "ConvTranspose", "Gemm"](p.x, p.w, 0)
    | op.QLinearConv(p.x, p.x_scale, p.x_zero, p.w, p.w_scale, p.w_zero, p.y_scale, p.y_zero, 0)
)
def eliminate_zero_bias(m: Match) -> Value | Decline:
    """Conv(x, w, 0) -> Conv(x, w), and so for ConvTranspose, QLinearConv and Gemm"""
    attrs = dict(m.root.attrs)
    if m.root.op == "Gemm" and m.opset < 11:
        return Decline("needs opset 11")
    if not isfinite(attrs.pop("beta", 1)):
        return Decline("beta is not finite")
    return m.node(m.root.op, *m.root.operands[:-1], **attrs).output
