"""Scaling and shifting columns, after or before a product with constant weights."""

from __future__ import annotations

import numpy as np

from graphmill.ir import Const, Node, Value
from graphmill.passes import Decline, Match, op, p, rule
from graphmill.passes.framework.match import Floats
from graphmill.passes.linear.affine import batchnorm_affine, per_channel, require_moderate
from graphmill.passes.linear.projection import refuse_quantized, trace
from graphmill.passes.linear.weights import require_unshared
from graphmill.passes.patterns.constants import may_broadcast
from graphmill.passes.runtime_fusions import protect_fusion

CONSTANT = p.c.where(lambda value: isinstance(value, Const) and value.dtype.is_float)
SCALED = ((p.x * CONSTANT) | (p.x / CONSTANT)).named("scaled")


@rule(SCALED)
def matmul_mul(m: Match, x: Value, c: Const) -> Value | Decline:
    """(x @ w + b) * c -> x @ (w * c) + b * c, and likewise for Div and Gemm

    Views, Transposes and a Split may lie between, and for a scalar also other MatMuls. That is how
    attention's scale gets into the weights of its queries.
    """
    if may_broadcast(c, x):
        return Decline("constant broadcasts")
    if not (trail := trace(x, c.shape, through_products=True)):
        return Decline("no weights can take the constant")
    return trail.mapped(m, _factor(m.root, x, c))


@rule(op.MatMul(SCALED.single_use(), p.other) | op.MatMul(p.other, SCALED.single_use()))
def matmul_mul_across(m: Match, scaled: Node, x: Value, c: Const, other: Value) -> Value | Decline:
    """(q @ w) @ (k * c) -> (q @ (w * c)) @ k, for a scalar c, as where keys come from a cache"""
    if c.size != 1 or other is scaled.output:
        return Decline("the factor is not a scalar")
    if not (trail := trace(other, (), through_products=True)):
        return Decline("no weights can take the constant")
    protect_fusion(scaled.output)
    moved = trail.mapped(m, _factor(scaled, x, c))
    return m.op.MatMul(moved, x) if m.root.inputs[0] is other else m.op.MatMul(x, moved)


@rule(op["MatMul", "Gemm"](SCALED.single_use(), p.w, ...))
def matmul_mul_input(m: Match, scaled: Node, x: Value, c: Const, w: Const) -> Value | Decline:
    """(x * c) @ w -> x @ (c * w), and likewise for Div and Gemm"""
    product = m.root
    if w.rank < 2:
        return Decline("the weights are a vector")
    protect_fusion(scaled.output)
    by_column = product.attrs.int("transB", 0)
    depth, rank = w.shape[-1 if by_column else -2], max(c.rank, 2)
    axis = rank - 1 - product.attrs.int("transA", 0)
    numbers = per_channel(c, rank=rank, channels=depth, axis=axis)
    scale = np.broadcast_to(_factor(scaled, x, c).ravel(), numbers.shape)
    require_unshared(m, w)
    grid = np.broadcast_to(scale if by_column else scale[:, None], w.shape)
    weight = m.map_rows(w, lambda piece, rows: piece * grid[rows])
    return m.node(product.op, x, weight, *product.inputs[2:], **product.attrs).output


@rule(op.BatchNormalization(p.x, p.gamma, ...))
def gemm_batchnorm(m: Match, x: Value, gamma: Const) -> Value | Decline:
    """BatchNormalization(x @ w + b) -> x @ (w * k) + (b - mean) * k + beta, also across views"""
    shape = (gamma.size, *[1] * ((x.rank or 0) - 2))
    if (x.rank or 0) < 2 or not (trail := trace(x, shape, through_products=False)):
        return Decline("no weights can take the constant")
    return trail.mapped(m, *batchnorm_affine(m.root, gamma.size))


GEMM = op.Gemm(p.x, p.w, p.b).named("gemm").single_use()


@rule(op["Add", "Sum"](GEMM, p.z) | (GEMM - p.z))
def gemm_add(
    m: Match, gemm: Node, x: Value, w: Value, b: Value | None, z: Value
) -> Value | Decline:
    """Gemm(x, w) + z -> Gemm(x, w, z); Gemm(x, w, b) + c -> Gemm(x, w, b + c); likewise for Sub"""
    if z is gemm.output or may_broadcast(z, gemm.output):
        return Decline("the bias broadcasts the product")
    refuse_quantized(x, w)
    sign = -1.0 if m.root.op == "Sub" else 1.0
    if b is None:
        return m.node("Gemm", x, w, z, **{**gemm.attrs, "beta": sign if sign < 0 else None}).output
    if not (isinstance(b, Const) and isinstance(z, Const)):
        return Decline("the summands are not both constant")
    require_moderate(z.f64(), z.dtype)
    bias = m.const(b.f64() * gemm.attrs.float("beta") + sign * z.f64(), like=b)
    return m.node("Gemm", x, w, bias, **{**gemm.attrs, "beta": None}).output


@rule(op.Gemm((p.x + CONSTANT).named("shifted").single_use(), p.w, p.b, transA=0))
def gemm_add_input(
    m: Match, shifted: Value, x: Value, c: Const, w: Const, b: Const | None
) -> Value | Decline:
    """Gemm(x + c, w, b) -> Gemm(x, w, b + c @ w)"""
    protect_fusion(shifted)
    if may_broadcast(c, x):
        return Decline("constant broadcasts")
    attrs = m.root.attrs
    shift = per_channel(c, rank=2, channels=w.shape[attrs.int("transB")])
    require_moderate(shift, c.dtype, of_input=True)
    if attrs.int("transB"):
        product = np.concatenate([piece @ shift for _, piece in w.tensor.rows()])
    else:
        product = np.sum([shift[rows] @ piece for rows, piece in w.tensor.rows()], axis=0)
    bias = product * attrs.float("alpha") + (b.f64() * attrs.float("beta") if b else 0)
    return m.node("Gemm", x, w, m.const(bias, like=b or w.dtype), **{**attrs, "beta": None}).output


def _factor(scaled: Node, x: Value, c: Const) -> Floats:
    if may_broadcast(c, x):
        raise Decline("constant broadcasts")
    if "keep_precision" in scaled.marks:
        raise Decline("the rounding must stay")
    return 1 / c.f64() if scaled.op == "Div" else c.f64()
