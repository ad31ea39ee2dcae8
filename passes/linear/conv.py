"""Scaling and shifting channels, after or before a convolution."""

from __future__ import annotations

import numpy as np

from graphmill.ir import Const, Node, Value
from graphmill.passes import Decline, Match, op, p, rule
from graphmill.passes.framework.match import Floats
from graphmill.passes.layout.views import VIEW
from graphmill.passes.linear.affine import (
    affine_step,
    batchnorm_affine,
    per_channel,
    require_moderate,
)
from graphmill.passes.linear.projection import trace
from graphmill.passes.patterns.constants import may_broadcast
from graphmill.passes.runtime_fusions import protect_fusion

ANY_CONV = op["Conv", "ConvTranspose"]
CONV = ANY_CONV(p.x, p.w, p.b).named("conv").single_use()


@rule(op.BatchNormalization(CONV, ...))
def conv_batchnorm(m: Match, conv: Node, x: Value, w: Const, b: Const | None) -> Value:
    """BatchNormalization(Conv(x, w, b)) -> Conv(x, w * k, (b - mean) * k + beta)"""
    scale, shift = batchnorm_affine(m.root, _outputs(conv, w))
    bias = m.const(_bias(b) * scale + shift, like=b or w)
    return _rebuild(m, conv, x, _scale_outputs(m, conv, w, scale), bias)


@rule((CONV * p.c) | (CONV / p.c))
def conv_mul(m: Match, conv: Node, x: Value, w: Const, b: Const | None, c: Const) -> Value:
    """Conv(x, w, b) * c -> Conv(x, w * c, b * c), and likewise for Div"""
    scale = per_channel(c, rank=w.rank, channels=_outputs(conv, w))
    if m.root.op == "Div":
        scale = 1 / scale
    bias = b and m.const(b.f64() * scale, like=b)
    return _rebuild(m, conv, x, _scale_outputs(m, conv, w, scale), bias)


@rule((CONV + p.c) | (CONV - p.c) | (p.c - CONV))
def conv_add(m: Match, conv: Node, x: Value, w: Const, b: Const | None, c: Const) -> Value:
    """Conv(x, w, b) + c -> Conv(x, w, b + c), and likewise for Sub in either order"""
    shift = per_channel(c, rank=w.rank, channels=_outputs(conv, w))
    require_moderate(shift, c.dtype)
    if m.root.op == "Sub" and m.root.inputs[0] is c:
        negated = m.map_rows(w, lambda piece, _: -piece)
        return _rebuild(m, conv, x, negated, m.const(shift - _bias(b), like=b or w))
    bias = _bias(b) + (shift if m.root.op == "Add" else -shift)
    return _rebuild(m, conv, x, w, m.const(bias, like=b or w))


_MOVED = op[("Transpose", *VIEW.ops)](...).named("moved").single_use()


@rule(op["Mul", "Div", "Add", "Sub"](_MOVED, p.c))
def conv_affine_across(m: Match, moved: Value, c: Const) -> Value | Decline:
    """Views and Transposes of Conv(x, w, b), then Mul, Div, Add or Sub c -> other w and b"""
    if may_broadcast(c, moved):
        return Decline("constant broadcasts")
    if not (trail := trace(moved, c.shape, ["Conv"], through_products=False)):
        return Decline("no weights can take the constant")
    _, scale, shift = affine_step(m.root)
    require_moderate(shift, c.dtype)
    scale, shift = np.broadcast_arrays(scale, shift)
    return trail.mapped(m, scale, shift if shift.any() else None)


@rule(ANY_CONV(((p.x * p.c) | (p.x / p.c)).named("product").single_use(), p.w, p.b))
def mul_conv(m: Match, product: Node, x: Value, w: Const, b: Value | None, c: Const) -> Value:
    """Conv(x * c, w) -> Conv(x, w * c), and likewise for Div"""
    scale = _per_input_channel(m.root, product, x, w, c)
    scale = 1 / scale if product.op == "Div" else scale
    return _rebuild(m, m.root, x, _scale_inputs(m, m.root, w, scale), b)


SHIFTED = (p.x + p.c) | (p.x - p.c) | op.BatchNormalization(p.x, ...)


@rule(op.Conv(SHIFTED.named("shifted").single_use(), p.w, p.b))
def add_conv(
    m: Match, shifted: Node, x: Value, w: Const, b: Const | None, c: Const | None
) -> Value | Decline:
    """Conv(x + c, w, b) -> Conv(x, w, b + sum(w * c)); also Sub and BatchNormalization"""
    conv = m.root
    # The padding is added after the shift, so the border would miss part of the new bias.
    same = conv.attrs.string("auto_pad").startswith("SAME") and max(w.shape[2:]) > 1
    if same or any(conv.attrs.ints("pads", [])):
        return Decline("the convolution pads")
    if c is None:
        scale, shift = batchnorm_affine(shifted, _inputs(conv, w))
        weight = _scale_inputs(m, conv, w, scale)
    else:
        shift = _per_input_channel(conv, shifted, x, w, c) * (1 if shifted.op == "Add" else -1)
        require_moderate(shift, c.dtype, of_input=True)
        weight = w
    grid = _by_group(conv, w, shift)
    window = tuple(range(1, w.rank))
    sums = [(piece * grid[rows]).sum(window) for rows, piece in w.tensor.rows()]
    return _rebuild(m, conv, x, weight, m.const(_bias(b) + np.concatenate(sums), like=b or w))


def _rebuild(m: Match, conv: Node, x: Value, w: Value, b: Value | None) -> Value:
    return m.node(conv.op, x, w, b, **conv.attrs).output


def _bias(b: Const | None) -> Floats:
    return np.zeros(()) if b is None else b.f64()


def _per_input_channel(conv: Node, before: Node, x: Value, w: Const, c: Const) -> Floats:
    protect_fusion(before.output)
    numbers = per_channel(c, rank=w.rank, channels=_inputs(conv, w))
    if may_broadcast(c, x):
        raise Decline("constant broadcasts")
    return numbers


# Conv's weights are [outputs, inputs / group, ...], ConvTranspose's [inputs, outputs / group, ...].


def _outputs(conv: Node, w: Const) -> int:
    return w.shape[0] if conv.op == "Conv" else w.shape[1] * conv.attrs.int("group")


def _inputs(conv: Node, w: Const) -> int:
    return w.shape[1] * conv.attrs.int("group") if conv.op == "Conv" else w.shape[0]


def _scale_outputs(m: Match, conv: Node, w: Const, scale: Floats) -> Const:
    grid = _by_row(w, scale) if conv.op == "Conv" else _by_group(conv, w, scale)
    return m.map_rows(w, lambda piece, rows: piece * grid[rows])


def _scale_inputs(m: Match, conv: Node, w: Const, scale: Floats) -> Const:
    grid = _by_group(conv, w, scale) if conv.op == "Conv" else _by_row(w, scale)
    return m.map_rows(w, lambda piece, rows: piece * grid[rows])


def _by_row(w: Const, numbers: Floats) -> Floats:
    """Numbers for the channels of axis 0, shaped to broadcast against the weights."""
    return numbers.reshape(-1, *[1] * (w.rank - 1))


def _by_group(conv: Node, w: Const, numbers: Floats) -> Floats:
    """The same for axis 1, where each group of rows has channels of its own."""
    groups = conv.attrs.int("group")
    rows = np.repeat(numbers.reshape(groups, w.shape[1]), w.shape[0] // groups, axis=0)
    return rows.reshape(*rows.shape, *[1] * (w.rank - 2))
