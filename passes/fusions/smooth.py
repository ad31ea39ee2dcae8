"""Activations that are built on Exp, Tanh and Erf."""

from __future__ import annotations

from math import pi, sqrt

from graphmill.ir import Const, Value
from graphmill.passes import Decline, Match, op, p, rule
from graphmill.passes.fusions.scalars import as_attribute, scalar_of

DENOMINATOR = 1 + op.Exp(op.Neg(p.x) | op.Neg(p.x * p.a) | (p.x * p.minus_a))


@rule((1 / DENOMINATOR) | op.Reciprocal(DENOMINATOR) | (p.x / DENOMINATOR), enabled=False)
def sigmoid_fusion(m: Match, x: Value, a: Const | None, minus_a: Const | None) -> Value:
    """1 / (1 + Exp(-x)) -> Sigmoid(x); x / (1 + Exp(-a * x)) -> x * Sigmoid(a * x)

    Off, because onnxruntime's Sigmoid gives 0 below -18, which a Log or Div makes infinite.
    """
    factor = scalar_of(a, x) if a else -scalar_of(minus_a, x) if minus_a else 1
    gate = m.op.Sigmoid(x if factor == 1 else x * factor)
    return x * gate if m.root.inputs[0] is x else gate


@rule(p.x * op.Sigmoid(p.x | (p.x * p.a)), enabled=False)
def swish_fusion(m: Match, x: Value, a: Const | None) -> Value:
    """x * Sigmoid(a * x) -> Swish(x)

    Off, because onnxruntime fuses the written form and not this one.
    """
    return m.op.Swish(x, alpha=a and as_attribute(scalar_of(a, x), x))


@rule(op.Log(op.Exp(p.x) + 1), enabled=False)
def softplus_fusion(m: Match, x: Value) -> Value:
    """Log(Exp(x) + 1) -> Softplus(x)

    Off, because the written form overflows to infinity above 88.
    """
    return m.op.Softplus(x)


@rule(p.x * op.Tanh(op.Softplus(p.x)))
def mish_fusion(m: Match, x: Value) -> Value:
    """x * Tanh(Softplus(x)) -> Mish(x)"""
    return m.op.Mish(x)


ROOT, CUBIC = sqrt(2 / pi), 0.044715
CUBE = (CUBIC * op.Pow(p.x, 3)) | (CUBIC * p.x * p.x * p.x)
SQUARE = (CUBIC * op.Pow(p.x, 2)) | (CUBIC * p.x * p.x)
SIGN = op.Erf((p.x / sqrt(2)) | (p.x * sqrt(0.5))) | op.Tanh(
    (ROOT * (p.x + CUBE)) | (ROOT * p.x * (1 + SQUARE))
).named("tanh")


@rule((0.5 * p.x * (1 + SIGN)) | (p.x * (1 + SIGN) / 2) | (p.x * (0.5 + 0.5 * SIGN)))
def gelu_fusion(m: Match, x: Value, tanh: Value | None) -> Value | Decline:
    """0.5 * x * (1 + Erf(x / sqrt(2))) -> Gelu(x), and the form with Tanh to its approximation"""
    if not x.dtype.is_float:
        return Decline("not a float")
    return m.op.Gelu(x, approximate="tanh" if tanh else None)
