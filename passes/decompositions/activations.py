"""Activations and Softmax as their formulas."""

from __future__ import annotations

from math import pi, sqrt

from graphmill.ir import Value
from graphmill.passes import Decline, Match, op, p, rule


@rule(
    op["Gelu", "HardSwish", "HardSigmoid", "Mish", "Swish", "Softsign", "Celu"](p.x),
    enabled=False,
    undoes=(
        "gelu-fusion",
        "hard-swish-fusion",
        "hard-sigmoid-fusion",
        "mish-fusion",
        "swish-fusion",
    ),
)
def decompose_activation(m: Match, x: Value) -> Value:
    """Gelu, HardSwish, HardSigmoid, Mish, Swish, Softsign, Celu -> their formulas"""
    attrs = m.root.attrs
    match m.root.op:
        # Both are in the order that onnxruntime fuses again.
        case "Gelu" if attrs.string("approximate") == "tanh":
            inner = (x + m.op.Pow(x, 3.0) * 0.044715) * sqrt(2 / pi)
            return (x * 0.5) * (m.op.Tanh(inner) + 1)
        case "Gelu":
            return x * (m.op.Erf(x / sqrt(2)) + 1) * 0.5
        case "HardSwish":
            return x * m.op.HardSigmoid(x, alpha=1 / 6, beta=0.5)
        case "HardSigmoid":
            return m.op.Clip(x * attrs.float("alpha") + attrs.float("beta"), min=0.0, max=1.0)
        case "Mish":
            return x * m.op.Tanh(m.op.Softplus(x))
        case "Swish":
            alpha = attrs.float("alpha")
            return x * m.op.Sigmoid(x if alpha == 1 else x * alpha)
        case "Softsign":
            return x / (m.op.Abs(x) + 1)
    alpha = attrs.float("alpha")
    return m.op.Relu(x) + m.op.Clip((m.op.Exp(x / alpha) - 1) * alpha, max=0.0)


@rule(op.Softplus(p.x), enabled=False, undoes=("softplus-fusion",))
def decompose_softplus(m: Match, x: Value) -> Value:
    """Softplus(x) -> Relu(x) + Log(1 + Exp(-|x|)), which does not overflow"""
    return m.op.Relu(x) + m.op.Log(m.op.Exp(m.op.Neg(m.op.Abs(x))) + 1)


@rule(
    op["Softmax", "LogSoftmax"](p.x), enabled=False, undoes=("softmax-fusion", "log-softmax-fusion")
)
def decompose_softmax(m: Match, x: Value) -> Value | Decline:
    """Softmax, LogSoftmax -> Exp and reductions, less the maximum"""
    axis = m.root.attrs.int("axis")
    axes = [axis]
    if m.opset < 13:  # These cover all axes from their own on.
        if x.rank is None:
            return Decline("rank is unknown")
        axes = list(range(axis % x.rank, x.rank))
    shifted = x - m.op.ReduceMax(x, axes=axes)
    powers = m.op.Exp(shifted)
    total = m.op.ReduceSum(powers, axes=axes)
    return powers / total if m.root.op == "Softmax" else shifted - m.op.Log(total)
