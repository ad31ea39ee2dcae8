"""Writing out products and quotients, and a Pad as a convolution."""

from __future__ import annotations

import numpy as np

from graphmill.ir import Const, Value
from graphmill.ir.inference import is_never_empty
from graphmill.passes import Decline, Match, op, p, rule
from graphmill.passes.linear.einsum import write_out_einsum
from graphmill.passes.linear.padding import fill_of, spatial_widths


@rule(op.Einsum(...), enabled=False, proves_shape=True)
def decompose_einsum(m: Match) -> Value:
    """Einsum -> Transpose, Unsqueeze, MatMul, Mul and ReduceSum

    A dynamic size that is summed over no longer broadcasts where it turns out to be 1.
    """
    return write_out_einsum(m)


@rule(
    op.Gemm(p.x, p.y, p.z),
    enabled=False,
    proves_shape=True,
    undoes=("matmul-add-to-gemm", "gemm-transpose", "gemm-transpose-output", "batched-gemm"),
)
def decompose_gemm(m: Match, x: Value, y: Value, z: Value | None) -> Value:
    """Gemm(x, y, z) -> MatMul(x, y) * alpha + z * beta, with Transposes for its flags"""
    attrs = m.root.attrs
    x = m.op.Transpose(x, perm=[1, 0]) if attrs.int("transA") else x
    y = m.op.Transpose(y, perm=[1, 0]) if attrs.int("transB") else y
    alpha, beta = attrs.float("alpha"), attrs.float("beta")
    product = m.op.MatMul(x, y) if alpha == 1 else m.op.MatMul(x, y) * alpha
    # The runtime does not read z then, so its NaN must not get through.
    if z is None or beta == 0:
        return product
    return product + (z if beta == 1 else z * beta)


@rule(p.x / p.c, enabled=False)
def decompose_div(m: Match, x: Value, c: Const) -> Value | Decline:
    """x / c -> x * (1 / c)"""
    if not c.dtype.is_float:
        return Decline("not a float type")
    if "keep_precision" in m.root.marks:
        return Decline("the rounding must stay")
    return x * m.const(1 / c.f64(), like=c)


@rule(op.Pad(p.x), enabled=False, proves_shape=True, undoes=("pad-conv",))
def pad_to_conv(m: Match, x: Value) -> Value | Decline:
    """Pad(x) with zeros -> a depthwise Conv with weights of 1 and those `pads`"""
    if fill_of(m.root) != 0:
        return Decline("the padding is not zero")
    if x.shape is None or len(x.shape) < 3 or not isinstance(channels := x.shape[1], int):
        return Decline("the channels are unknown")
    if not all(is_never_empty(size, m.graph.header) for size in x.shape[2:]):
        return Decline("the input may be empty")
    pads = spatial_widths(m.root, len(x.shape))
    ones = m.const(np.ones([channels, *[1] * (len(x.shape) - 1)]), like=x.dtype)
    return m.op.Conv(x, ones, group=channels, pads=pads)
