"""Rules that make a Gemm."""

from graphmill.ir import Value
from graphmill.passes import Decline, Match, op, p, rule
from graphmill.passes.patterns.constants import may_broadcast


@rule(op.MatMul(p.x, p.y).named("product").single_use() + p.z)
def matmul_add_to_gemm(m: Match, product: Value, x: Value, y: Value, z: Value) -> Value | Decline:
    """MatMul(x, y) + z -> Gemm(x, y, z)"""
    if x.rank != 2 or y.rank != 2:
        return Decline("operands are not matrices")
    if z is product or may_broadcast(z, product):
        return Decline("the bias broadcasts the product")
    # The runtime runs such a MatMul on integers, and a Gemm with a float bias in float.
    if x.produced_by("DequantizeLinear") or y.produced_by("DequantizeLinear"):
        return Decline("the product is quantized")
    return m.op.Gemm(x, y, z)
