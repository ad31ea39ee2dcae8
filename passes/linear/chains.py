"""Runs of arithmetic with constants, and the operators that can take them in."""

from __future__ import annotations

import numpy as np

from graphmill.ir import Const, Node, Value
from graphmill.passes import Decline, Match, Pattern, op, p, rule
from graphmill.passes.framework.match import Floats
from graphmill.passes.linear.affine import Affine, affine_step, per_channel, require_moderate
from graphmill.passes.runtime_fusions import protect_fusion

_ARITHMETIC = ("Add", "Sub", "Mul", "Div")
_MAX_STEPS = 8
_EXACT_INTEGERS = 2.0**24
# One unit of rounding before these is a whole step after them.
_STEPPING = {"Floor", "Ceil", "Round", "Cast", "Equal", "Sign"}


def _with_constant(inner: Pattern) -> Pattern:
    constant = p.c.where(lambda value: isinstance(value, Const))
    return op[_ARITHMETIC](inner, constant) | op.Sub(constant, inner)


def _has_constant(value: Value) -> bool:
    node = value.produced_by(*_ARITHMETIC)
    return node is not None and any(isinstance(operand, Const) for operand in node.inputs)


@rule(_with_constant(p.inner.where(_has_constant).single_use()))
def linear_chain(m: Match, c: Const) -> Value | Decline:
    """A run of Add, Sub, Mul and Div by constants -> at most x * a + b"""
    if c.dtype.is_float and any(user.op in _STEPPING for user in m.root.output.users):
        return Decline("the rounding must stay")
    limit = c.dtype.epsilon**-0.5 if c.dtype.is_float else _EXACT_INTEGERS
    run = affine_step(m.root)
    for count in range(2, _MAX_STEPS):
        if not (run.x.only_user and run.x.producer and _has_constant(run.x)):
            break
        protect_fusion(run.x)
        run = _compose(affine_step(run.x.producer), run, limit)
        scales, shifts = (run.scale != 1).any(), run.shift.any()
        if shifts and (run.scale == -1).all():
            return m.const(run.shift, like=c.dtype) - run.x
        if int(scales) + int(shifts) < count:
            scaled = run.x * m.const(run.scale, like=c.dtype) if scales else run.x
            return scaled + m.const(run.shift, like=c.dtype) if shifts else scaled
    return Decline("it would save no node")


def _compose(first: Affine, second: Affine, limit: float) -> Affine:
    """Extreme constants are there for their rounding: an epsilon, a mask, (x + 2**23) - 2**23."""
    scale, carried = first.scale * second.scale, first.shift * second.scale
    shift = carried + second.shift
    if max(scale.size, shift.size) > max(part.size for part in (*first[1:], *second[1:])):
        raise Decline("the constants would grow")
    factors = [np.abs(factor) for factor in (first.scale, second.scale, scale)]
    small, large = (pick(abs(carried), abs(second.shift)) for pick in (np.minimum, np.maximum))
    moderate = all(((1 / limit <= factor) & (factor <= limit)).all() for factor in factors)
    if not (moderate and ((large <= limit) & ((small == 0) | (large <= small * limit**1.5))).all()):
        raise Decline("a constant is extreme")
    return Affine(first.x, scale, shift)


_PER_CHANNEL = ("BatchNormalization", "InstanceNormalization", "GroupNormalization")
_NORM = op[(*_PER_CHANNEL, "LayerNormalization", "RMSNormalization")](p.x, p.gamma, p.beta, ...)


@rule(_with_constant(_NORM.named("norm").single_use()))
def norm_affine(
    m: Match, norm: Node, x: Value, gamma: Const, beta: Const | None, c: Const
) -> Value | Decline:
    """Normalization(x, gamma, beta) * c + d -> Normalization(x, gamma * c, beta * c + d)"""
    _, scale, shift = affine_step(m.root)
    require_moderate(shift, c.dtype)
    if len(norm.outputs) > 1:
        return Decline("another output is used")
    if shift.any() and norm.op == "RMSNormalization":
        return Decline("RMSNormalization has no bias")
    # GroupNormalization had a scale for each group before opset 21.
    if norm.op in _PER_CHANNEL:
        if c.size > 1 and (not x.shape or gamma.shape != x.shape[1:2]):
            return Decline("constant is not per channel")
        per_channel(c, rank=x.rank or 2, channels=gamma.size)
        scale, shift = scale.ravel(), shift.ravel()
    elif np.broadcast(np.empty(c.shape), np.empty(gamma.shape)).size != gamma.size:
        return Decline("constant is not per channel")

    def like_gamma(numbers: Floats, like: Const) -> Const:
        return m.const(numbers.reshape(gamma.shape), like=like)

    if beta is not None and beta.shape != gamma.shape:
        return Decline("constant is not per channel")
    offset = (np.zeros(gamma.shape) if beta is None else beta.f64()) * scale + shift
    bias = like_gamma(offset, beta or gamma) if beta or offset.any() else None
    weight = like_gamma(gamma.f64() * scale, gamma)
    return m.node(norm.op, x, weight, bias, *norm.inputs[3:], **norm.attrs).output


_UNIFORM = op["RandomUniform", "RandomUniformLike"](...).named("uniform").single_use()


@rule(_with_constant(_UNIFORM), enabled=False)
def random_uniform_fusion(m: Match, uniform: Node, c: Const) -> Value | Decline:
    """RandomUniform(low, high) * a + b -> RandomUniform(low * a + b, high * a + b)"""
    _, scale, shift = affine_step(m.root)
    bounds = [uniform.attrs.float(name) * scale + shift for name in ("low", "high")]
    if c.size != 1 or scale.item() <= 0 or not np.isfinite(np.array(bounds, np.float32)).all():
        return Decline("the map does not give an interval")
    attrs = {**uniform.attrs, "low": bounds[0].item(), "high": bounds[1].item()}
    return m.node(uniform.op, *uniform.inputs, **attrs).output
