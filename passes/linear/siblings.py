"""Merging the projections of one value, as of queries, keys and values, into a wide one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from graphmill.ir import Array, Const, DType, Node, Value
from graphmill.ir.tensor import byte_size
from graphmill.passes import Decline, Match, op, p, rule
from graphmill.passes.framework.matcher import Replacement
from graphmill.passes.layout.views import VIEW
from graphmill.passes.linear.projection import Projection, refuse_quantized
from graphmill.passes.linear.split_heads import replace_all, split_into
from graphmill.passes.linear.weights import is_unshared, join_columns, join_rows

# The runtime runs these in one kernel with the product or the bias before them.
_ACTIVATIONS = {"Relu", "LeakyRelu", "Clip", "Sigmoid", "HardSigmoid", "Tanh", "Gelu", "Elu"}
_SHARED = p.x.where(lambda value: len(value.uses) > 1)


@rule(op["MatMul", "Gemm"](_SHARED, p.w, ...), late=True)
def fuse_qkv(m: Match, x: Value, w: Const, *, max_bytes: int = 8 << 20) -> Replacement | Decline:
    """x @ w1 + b1, x @ w2 + b2, ... -> Split(x @ [w1 w2 ...] + [b1 b2 ...]); also Gemms"""
    refuse_quantized(x)
    found = (_projection(node, x) for node in _siblings(m) if _same_form(node, m.root))
    group = [projection for projection in found if projection]
    if not group or group[0].product is not m.root:
        return Decline("no sibling can merge")
    outputs = [projection.output for projection in group]
    adds = sum(projection.output is not projection.product.output for projection in group)
    _require_gain(outputs, len(group) - 2 + max(adds - 1, 0))
    # Beyond the processor's cache the Split's copy shows: a tenth of a speech decoder's time.
    sizes = ([dim for dim in value.shape or () if isinstance(dim, int)] for value in outputs)
    if sum(byte_size(w.dtype, known) for known in sizes) > max_bytes:
        return Decline("the merged result would be too large")
    join = join_rows if group[0].is_transposed else join_columns
    weight, bias = join(m, [projection.w for projection in group]), None
    widths = [projection.columns for projection in group]
    if like := next((projection.bias for projection in group if projection.bias), None):
        bias = m.const(_in_a_row([member.offset() for member in group], widths), like=like)
    return _hand_out(m, group[0].rebuild(m, x, weight, bias), -1, outputs, widths)


def _projection(product: Node, x: Value) -> Projection | None:
    add = product.output.only_user
    found = Projection.ending_in(add.output) if add and add.op == "Add" else None
    if not (found and found.product is product and _is_bias(found.bias, found.columns)):
        found = Projection.ending_in(product.output)
    if not found or found.w.rank != 2 or not is_unshared(found.w) or _is_activated(found.output):
        return None
    return found if _is_bias(found.bias, found.columns) else None


def _same_form(a: Node, b: Node) -> bool:
    return all(a.attrs.find(name) == b.attrs.find(name) for name in ("alpha", "transA", "transB"))


@rule(op.Conv(_SHARED, p.w, p.b), late=True)
def fuse_qkv_convs(m: Match, x: Value, w: Const) -> Replacement | Decline:
    """Conv(x, w1, b1), Conv(x, w2, b2), ... -> Split(Conv(x, w, b)), for pointwise 1-D Convs"""
    refuse_quantized(x)
    group = [conv for conv in _siblings(m) if _is_pointwise(conv)]
    if not group or group[0] is not m.root:
        return Decline("no sibling can merge")
    outputs = [conv.output for conv in group]
    _require_gain(outputs, len(group) - 2)
    weights = [own for conv in group if isinstance(own := conv.input(1), Const)]
    widths = [weight.shape[0] for weight in weights]
    biases = [b.f64() if isinstance(b := conv.input(2), Const) else 0 for conv in group]
    bias = m.const(_in_a_row(biases, widths), like=w.dtype)
    return _hand_out(m, m.op.Conv(x, join_rows(m, weights), bias), 1, outputs, widths)


def _is_pointwise(conv: Node) -> bool:
    """Only in 1-D: the runtime keeps images in a blocked layout, which a Split would interrupt."""
    w, attrs = conv.operands[1], conv.attrs
    if not (isinstance(w, Const) and w.shape[2:] == (1,) and w.size and is_unshared(w)):
        return False
    if attrs.int("group") > 1 or any(attrs.ints("pads", [])) or attrs.ints("strides", [1]) != (1,):
        return False
    return isinstance(conv.input(2), Const | None) and not _is_activated(conv.output)


@dataclass(frozen=True)
class _IntegerProjection:
    """Cast(MatMulInteger(x, w, x_zero, zero)) * (x_scale * scale) + bias"""

    w: Const
    zero: Const | None
    scale: Const
    bias: Const | None
    output: Value


@rule(op.MatMulInteger(op.DynamicQuantizeLinear(p.source).named("quantize"), ...), late=True)
def fuse_qkv_integer(m: Match, quantize: Node) -> Replacement | Decline:
    """The same for MatMulInteger, Cast, Mul and Add behind a DynamicQuantizeLinear, bit for bit"""
    x, x_scale, x_zero = quantize.outputs
    w = m.root.operands[1]
    siblings = [node for node in _siblings(m) if node.operands[1].dtype == w.dtype]
    found = (_integer_projection(node, x_scale) for node in siblings if node.input(2) is x_zero)
    group = [projection for projection in found if projection]
    if len(group) < 2 or group[0].w is not w:
        return Decline("no sibling can merge")
    widths = [member.w.shape[1] for member in group]
    zeros = _in_a_row([member.zero.array() if member.zero else 0 for member in group], widths)
    scales = _in_a_row([member.scale.array() for member in group], widths)
    # One zero point for all columns is the runtime's faster case.
    zero = m.const(zeros[0] if len(set(zeros)) == 1 else zeros, like=w.dtype)
    product = m.op.MatMulInteger(x, join_columns(m, [member.w for member in group]), x_zero, zero)
    wide = m.op.Cast(product, to=DType.FLOAT) * (x_scale * m.const(scales, like=group[0].scale))
    if like := next((member.bias for member in group if member.bias), None):
        biases = [member.bias.array() if member.bias else 0 for member in group]
        wide += m.const(_in_a_row(biases, widths), like=like)
    return _hand_out(m, wide, -1, [member.output for member in group], widths)


def _integer_projection(product: Node, x_scale: Value) -> _IntegerProjection | None:
    w, zero = product.operands[1], product.input(3)
    if not (isinstance(w, Const) and w.rank == 2 and w.size and is_unshared(w)):
        return None
    cast = product.output.only_user
    rescale = cast.output.only_user if cast and cast.op == "Cast" else None
    if cast is None or rescale is None or rescale.op != "Mul":
        return None
    scales = _partner(rescale, cast.output).produced_by("Mul")
    scale = _partner(scales, x_scale) if scales and x_scale in scales.inputs else None
    if not (isinstance(scale, Const) and isinstance(zero, Const | None)):
        return None
    if not (_is_bias(scale, w.shape[1]) and _is_bias(zero, w.shape[1])):
        return None
    add = rescale.output.only_user
    bias = _partner(add, rescale.output) if add and add.op == "Add" else None
    if add and isinstance(bias, Const) and _is_bias(bias, w.shape[1]):
        return _IntegerProjection(w, zero, scale, bias, add.output)
    return _IntegerProjection(w, zero, scale, None, rescale.output)


def _partner(node: Node, value: Value) -> Value:
    left, right = node.operands
    return right if left is value else left


def _siblings(m: Match) -> list[Node]:
    return [m.root, *(node for node in m.siblings() if node is not m.root)]


def _is_bias(constant: Const | None, columns: int) -> bool:
    return constant is None or constant.shape in ((), (1,), (columns,))


def _is_activated(value: Value) -> bool:
    return value.only_user is not None and value.only_user.op in _ACTIVATIONS


def _require_gain(outputs: Sequence[Value], saved: int) -> None:
    """Views of the parts are as good as saved: they move before the Split."""
    users = [value.only_user for value in outputs]
    if len(outputs) < 2:
        raise Decline("no sibling can merge")
    if saved < 1 and not all(user and user.op in VIEW.ops for user in users):
        raise Decline("it would save no node")


def _in_a_row(parts: Sequence[ArrayLike], widths: Sequence[int]) -> Array:
    pairs = zip(parts, widths, strict=True)
    return np.concatenate([np.broadcast_to(part, [width]) for part, width in pairs])


def _hand_out(
    m: Match, wide: Value, axis: int, outputs: Sequence[Value], widths: Sequence[int]
) -> Replacement:
    if axis < 0 and m.opset < 11:
        if wide.rank is None:
            raise Decline("rank is unknown")
        axis += wide.rank
    return replace_all(m, outputs, split_into(m, wide, axis, widths))
