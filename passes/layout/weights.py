"""Permutations that the weights of the next MatMul, Gemm or Conv can absorb."""

from __future__ import annotations

from math import prod

import numpy as np
from numpy.typing import NDArray

from graphmill.ir import Const, Node, Shape, Value
from graphmill.ir.dims import product, static
from graphmill.ir.tensor import CHUNK_BYTES
from graphmill.passes import Decline, Match, op, p, rule
from graphmill.passes.layout.rearrangement import Perm, inverse
from graphmill.passes.layout.transposes import permutation
from graphmill.passes.layout.views import VIEW, constant_target, view

_TRANSPOSE = op.Transpose(p.x).named("transpose").single_use()
_FLAT = op["Flatten", "Reshape"](_TRANSPOSE, ...).named("flatten").single_use()


@rule(op["MatMul", "Gemm"](_FLAT, p.w, ...))
def transpose_into_weights(
    m: Match, transpose: Node, flatten: Node, x: Value, w: Const
) -> Value | Decline:
    """Flatten(Transpose(x)) @ w -> Flatten(x) @ w, with the rows of w in x's order"""
    if x.shape is None or not absorbs(flatten, x.shape, perm := permutation(transpose)):
        return Decline("more than the rows of w would move")
    start = _first_moved(perm)
    sizes = static(x.shape[start:]) or ()
    inner = [axis - start for axis in perm[start:]]
    rows = np.arange(w.shape[axis := m.root.attrs.int("transB", 0)])
    blocks = rows.reshape(-1, *(sizes[axis] for axis in inner))
    index = blocks.transpose(0, *(axis + 1 for axis in inverse(inner))).ravel()
    if flatten.op == "Flatten":
        flat = m.op.Flatten(x, **flatten.attrs)
    else:
        flat = view(m, x, flatten.output.shape)
    weight = taken(m, w, index, axis)
    return m.node(m.root.op, flat, weight, *m.root.inputs[2:], **m.root.attrs).output


def absorbs(flatten: Node, shape: Shape, perm: Perm) -> bool:
    """Whether `transpose-into-weights` removes a Transpose of this shape before this node."""
    if flatten.op not in ("Flatten", "Reshape") or not (flat := flatten.output.shape):
        return False
    user = flatten.output.only_user
    if user is None or user.op not in ("MatMul", "Gemm") or user.attrs.int("transA", 0):
        return False
    data, w = user.operands[:2]
    if data is not flatten.output or not isinstance(w, Const) or w.rank != 2 or not w.only_user:
        return False
    sizes, width = static(shape[_first_moved(perm) :]), flat[-1]
    if not sizes or not w.size or 0 in sizes or not isinstance(width, int) or width % prod(sizes):
        return False
    if flatten.op == "Flatten":  # It must part the axes of x where it parted the transposed ones.
        return product(shape[flatten.attrs.int("axis") :]) == width
    return constant_target(shape, flat) is not None


def _first_moved(perm: Perm) -> int:
    return next((place for place, axis in enumerate(perm) if place != axis), len(perm))


_SPLIT = op.Transpose(VIEW(p.x, ...).single_use()).named("transpose").single_use()


@rule(op.Conv(VIEW(_SPLIT, ...).single_use(), p.w, ...))
def shuffle_channels(m: Match, transpose: Node, x: Value, w: Const) -> Value | Decline:
    """Conv(Reshape(Transpose(Reshape(x))), w) -> Conv(x, w), if that only permutes channels"""
    if m.root.attrs.int("group") != 1:
        return Decline("the Conv has groups")
    shape, split = x.shape, transpose.operands[0].shape
    if shape is None or split is None or shape != m.root.operands[0].shape:
        return Decline("not a shuffle of channels")
    perm = permutation(transpose)
    start = _first_moved(perm)
    stop = max((place + 1 for place, axis in enumerate(perm) if place != axis), default=start)
    sizes = static(split[start:stop])
    around = product(split[:start]), product(split[stop:])
    if sizes is None or prod(sizes) != w.shape[1] or around != (shape[0], product(shape[2:])):
        return Decline("not a shuffle of channels")
    sources = np.arange(w.shape[1]).reshape(sizes).transpose([a - start for a in perm[start:stop]])
    weight = taken(m, w, np.argsort(sources.ravel()), axis=1)
    return m.op.Conv(x, weight, *m.root.inputs[2:], **m.root.attrs)


def taken(m: Match, w: Const, index: NDArray[np.intp], axis: int) -> Const:
    """Stage the weight with one axis permuted, a piece at a time."""
    if axis:
        pieces = (piece.take(index, axis) for _, piece in w.tensor.rows())
    else:
        step = max(1, CHUNK_BYTES * len(index) // max(1, w.tensor.nbytes))
        pieces = (w.array()[index[row : row + step]] for row in range(0, len(index), step))
    return m.const(m.context.collect(w.dtype, w.shape, pieces), like=w)
