"""Identities of real numbers that floats break in rare cases. All are off by default."""

import numpy as np

from graphmill.ir import Const, Node, Value
from graphmill.passes import Decline, Match, op, p, rule
from graphmill.passes.algebra.fills import full_like, shape_of

_SOFTMAXES = ("Softmax", "LogSoftmax")


@rule(op[_SOFTMAXES](p.x), enabled=False)
def single_softmax(m: Match, x: Value) -> Value | Decline:
    """Softmax(x) of one element -> 1; LogSoftmax(x) -> 0

    The input must be finite: otherwise the original gives NaN.
    """
    if not x.shape or any(x.shape[axis] != 1 for axis in _normalized_axes(m.root, len(x.shape))):
        return Decline("an axis may not have size 1")
    return full_like(m, x, 1 if m.root.op == "Softmax" else 0, x.dtype)


@rule(op.ArgMax(op[("Exp", "Log", "Sqrt", *_SOFTMAXES)](p.x).named("rising")), enabled=False)
def monotone_argmax(m: Match, x: Value, rising: Node) -> Value | Decline:
    """ArgMax(f(x)) -> ArgMax(x) for Exp, Log, Sqrt, Softmax and LogSoftmax

    The input must lie in the function's domain. Values that it rounds to one no longer tie.
    """
    if rising.op in _SOFTMAXES and not (
        x.rank and m.root.attrs.int("axis") % x.rank in _normalized_axes(rising, x.rank)
    ):
        return Decline("the axes may differ")
    return m.op.ArgMax(x, **m.root.attrs)


_UNIFORM = op.RandomUniform(low=0, high=1) | op.RandomUniformLike(p.like, low=0, high=1)


@rule(op.Floor(_UNIFORM.named("noise") + p.c), enabled=False)
def random_dropout(m: Match, noise: Node, like: Value | None, c: Const) -> Value | Decline:
    """Floor(RandomUniform(0, 1) + c) -> c, for a whole c: dropout that keeps everything

    In the original, the sum may round up to c + 1.
    """
    if not np.array_equal(np.floor(c.f64()), c.f64()):
        return Decline("c is not whole")
    return m.op.Expand(c, noise.attrs.ints("shape") if like is None else shape_of(m, like))


def _normalized_axes(softmax: Node, rank: int) -> range:
    """Before opset 13, Softmax flattens everything from its axis on."""
    axis = softmax.attrs.int("axis") % rank
    return range(axis, rank if softmax.opset < 13 else axis + 1)
