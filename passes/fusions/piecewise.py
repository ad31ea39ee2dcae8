"""Activations that are linear in pieces."""

from __future__ import annotations

import numpy as np

from graphmill.ir import Const, Value
from graphmill.passes import Decline, Match, Pattern, op, p, rule
from graphmill.passes.fusions.scalars import as_attribute, scalar_of
from graphmill.passes.patterns.constants import may_broadcast


@rule(op.Max(p.x, 0))
def relu_fusion(m: Match, x: Value) -> Value | Decline:
    """Max(x, 0) -> Relu(x)"""
    return m.op.Relu(x) if x.dtype.is_float else Decline("not a float")


POSITIVE = op["Greater", "GreaterOrEqual"](p.x, 0) | op["Less", "LessOrEqual"](0, p.x)
NEGATIVE = op["Less", "LessOrEqual"](p.x, 0) | op["Greater", "GreaterOrEqual"](0, p.x)
LEAK = p.x * p.a


@rule(op.Max(p.x, LEAK) | op.Where(POSITIVE, p.x, LEAK) | op.Where(NEGATIVE, LEAK, p.x))
def leaky_relu_fusion(m: Match, x: Value, a: Const) -> Value | Decline:
    """Max(x, a * x), Where(x > 0, x, a * x) -> LeakyRelu(x)"""
    alpha = as_attribute(scalar_of(a, x), x)
    if m.root.op == "Max" and not 0 < alpha <= 1:
        return Decline("the slope is not between 0 and 1")
    return m.op.LeakyRelu(x, alpha=alpha)


MIRRORED = op.Relu(op.Neg(p.x)).named("mirrored") * p.a
NEGATIVE_PART = MIRRORED | (op.Min(p.x, 0) * p.a)


@rule((op.Relu(p.x) - MIRRORED) | (op.Relu(p.x) + NEGATIVE_PART))
def prelu_fusion(m: Match, x: Value, a: Const, mirrored: Value | None) -> Value | Decline:
    """Relu(x) - a * Relu(-x), Relu(x) + a * Min(x, 0) -> PRelu(x, a)"""
    return _prelu(m, x, a, flips=mirrored is not None and m.root.op == "Add")


TWICE_LEAK = (p.x - op.Abs(p.x)) * p.a


@rule(op.Relu(p.x) + ((TWICE_LEAK * 0.5) | (TWICE_LEAK / 2)), enabled=False)
def prelu_fusion_abs(m: Match, x: Value, a: Const) -> Value | Decline:
    """Relu(x) + a * (x - |x|) / 2 -> PRelu(x, a)

    Off, because the written form gives NaN at x = infinity, where PRelu gives infinity.
    """
    return _prelu(m, x, a, flips=False)


def _prelu(m: Match, x: Value, a: Const, *, flips: bool) -> Value | Decline:
    if not x.dtype.is_float:
        return Decline("not a float")
    if may_broadcast(a, x):
        return Decline("constant broadcasts")
    if not np.isfinite(a.f64()).all():
        return Decline("the slope is not finite")
    return m.op.PRelu(x, m.const(-a.f64(), like=a) if flips else a)


def _clamped(inner: Pattern, top: float) -> Pattern:
    capped = op.Min(inner, top)
    return (
        op.Clip(inner, min=0, max=top)
        | op.Min(op.Relu(inner) | op.Max(inner, 0), top)
        | op.Relu(capped)
        | op.Max(capped, 0)
    )


RELU6 = _clamped(p.x + 3, 6)
SCALED = (p.x * p.a) | (p.x / p.divisor)


@rule((RELU6 / 6) | (RELU6 * (1 / 6)) | _clamped(SCALED + p.b, 1))
def hard_sigmoid_fusion(
    m: Match, x: Value, a: Const | None, divisor: Const | None, b: Const | None
) -> Value | Decline:
    """Clip(x + 3, 0, 6) / 6, Clip(a * x + b, 0, 1) -> HardSigmoid(x)"""
    if not x.dtype.is_float:
        return Decline("not a float")
    alpha, beta = 1 / 6, 0.5
    if b is not None and (slope := a or divisor) is not None:
        alpha, beta = scalar_of(slope, x), scalar_of(b, x)
        if alpha == 0:
            return Decline("the slope is 0")
        alpha = alpha if a else 1 / alpha
    return m.op.HardSigmoid(x, alpha=as_attribute(alpha, x), beta=as_attribute(beta, x))


GATE = op.HardSigmoid(p.x, beta=0.5).named("gate")


@rule(
    (p.x * RELU6 / 6)
    | (p.x * RELU6 * (1 / 6))
    | (p.x * (RELU6 / 6))
    | ((p.x / 6) * RELU6)
    | (p.x * GATE)
)
def hard_swish_fusion(m: Match, x: Value, gate: Value | None) -> Value | Decline:
    """x * Clip(x + 3, 0, 6) / 6 -> HardSwish(x), and before opset 14 x * HardSigmoid(x)"""
    if not x.dtype.is_float:
        return Decline("not a float")
    if gate and gate.producer and abs(6 * gate.producer.attrs.float("alpha") - 1) > 1e-5:
        return Decline("the slope is not 1/6")
    alpha = as_attribute(1 / 6, x)
    if gate or m.opset >= 14:
        return m.op.HardSwish(x)
    return x * m.op.HardSigmoid(x, alpha=alpha, beta=0.5)
