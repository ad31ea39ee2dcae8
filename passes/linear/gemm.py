"""Rules that make a Gemm."""

import numpy as np

from graphmill.ir import Const, Node, Tensor, Value
from graphmill.passes import Decline, Match, op, p, rule
from graphmill.passes.layout.transposes import permutation
from graphmill.passes.linear.projection import refuse_quantized
from graphmill.passes.patterns.constants import may_broadcast


@rule(op.MatMul(p.x, p.y).named("product").single_use() + p.z)
def matmul_add_to_gemm(m: Match, product: Value, x: Value, y: Value, z: Value) -> Value | Decline:
    """MatMul(x, y) + z -> Gemm(x, y, z)"""
    if x.rank != 2 or y.rank != 2:
        return Decline("operands are not matrices")
    if z is product or may_broadcast(z, product):
        return Decline("the bias broadcasts the product")
    refuse_quantized(x, y)
    return m.op.Gemm(x, y, z)


_TURNED = op.Transpose(p.x, perm=[1, 0]) | op.Transpose(p.x).where(
    lambda value: value.rank == 2 and not (value.producer and value.producer.has("perm"))
)
_PRODUCT = op["MatMul", "Gemm"]


@rule(_PRODUCT(_TURNED.named("turned"), ...) | _PRODUCT(p.first, _TURNED.named("turned"), ...))
def gemm_transpose(m: Match, turned: Value, x: Value) -> Value:
    """Gemm(Transpose(x), y) -> Gemm(x, y, transA=1), and likewise for y and for MatMul"""
    product = m.root
    _require_gemm(m, product)
    operands, attrs = product.operands, dict(product.attrs)
    for slot, flag in enumerate(("transA", "transB")):
        if operands[slot] is turned:
            operands[slot], attrs[flag] = x, None if attrs.get(flag) else 1
    refuse_quantized(x)
    return m.node("Gemm", *operands, **attrs).output


@rule(op.Transpose(_PRODUCT(p.x, p.y, p.z).named("product").single_use()))
def gemm_transpose_output(
    m: Match, product: Node, x: Value, y: Value, z: Value | None
) -> Value | Decline:
    """Transpose(Gemm(x, y, z)) -> Gemm(y, x, Transpose(z)) with the opposite flags"""
    _require_gemm(m, product)
    if permutation(m.root, 2) != (1, 0):
        return Decline("operands are not matrices")
    if isinstance(y, Const):
        return Decline("the runtime packs only second operands ahead of time")
    if isinstance(z, Const):
        z = m.const(Tensor.of(np.atleast_2d(z.array()).T), like=z)
    elif z is not None:
        return Decline("the summands are not both constant")
    attrs = dict(product.attrs)
    flags = {"transA": int(not attrs.get("transB")), "transB": int(not attrs.get("transA"))}
    return m.node("Gemm", y, x, z, **{**attrs, **flags}).output


def _require_gemm(m: Match, product: Node) -> None:
    x, y = product.operands[:2]
    if product.op == "MatMul" and (x.rank != 2 or y.rank != 2):
        raise Decline("operands are not matrices")
    if product.op == "MatMul" and m.opset < 11:
        raise Decline("needs opset 11")
    refuse_quantized(x, y)
