"""Cancelling, merging and copying quantizers."""

from dataclasses import dataclass, replace

import numpy as np

from graphmill.ir import Const, Graph, Node, Value, editing
from graphmill.ir.builder import Builder
from graphmill.ir.fake_quantize import FAKE_QUANTIZE
from graphmill.ir.schemas import VIEW_OPS
from graphmill.passes import Decline, Match, ModelPass, op, p, register, rule
from graphmill.passes.low_precision.matchers.neighbours import DEQUANTIZERS, limits_of
from graphmill.passes.low_precision.toolkit.constants import (
    local_const,
    split_constants_before_concat,
)
from graphmill.passes.low_precision.toolkit.dequantization import (
    linear_parameters,
    make_dequantization,
    stage_linear,
)
from graphmill.passes.low_precision.toolkit.layers import QUANTIZERS
from graphmill.passes.low_precision.toolkit.limits import Limits, quantizer_type
from graphmill.passes.low_precision.toolkit.quantizers import limits_of_integers

_FQ = op[FAKE_QUANTIZE]
_QUANTIZED = p.q.where(lambda q: q.produced_by("QuantizeLinear") is not None)
_MOVING = (*VIEW_OPS, "Transpose", "Slice", "MaxPool")


@rule(op[QUANTIZERS](op.DequantizeLinear(p.q, ...).named("source"), ...))
def eliminate_dq_q(m: Match, q: Value, source: Node) -> Value | Decline:
    """QuantizeLinear(DequantizeLinear(q)) -> q, and likewise for FakeQuantize"""
    view, limits = linear_parameters(source), limits_of(m.root)
    own = limits_of_integers(view, q.dtype) if view else None
    if own is not None and _survives(own, source.output):
        if m.root.output.dtype is q.dtype and limits.equals(own):
            return q
        if m.root.output.dtype.is_float and limits.equals(own.with_output(*own.arrays[:2])):
            return source.output
    return Decline("the parameters differ")


_PAIR = op.DequantizeLinear(op.QuantizeLinear(p.first, ...), ...)


@rule(
    _FQ(_FQ(...).named("earlier"), ...)
    | op.DequantizeLinear(op.QuantizeLinear(_PAIR.named("earlier"), ...), ...)
)
def merge_qdq(m: Match, earlier: Node) -> Value | Decline:
    """Two equal Q/DQ pairs or FakeQuantize in a row -> the first"""
    first, second = _pair_limits(earlier), _pair_limits(m.root)
    # The second changes nothing if it reads and writes the levels that the first writes.
    idle = first and first.with_input(first.output_low, first.output_high)
    if not idle or not second or not second.equals(idle) or not _survives(idle, earlier.output):
        return Decline("the parameters differ")
    return earlier.output


@rule(
    _FQ(op.Relu(op.Concat(...).named("concat").single_use()).optional().single_use(), ...),
    may_grow=True,
)
def move_fake_quantize(m: Match, concat: Node) -> Value | Decline:
    """FakeQuantize(Concat(a, b)) -> Concat(FakeQuantize(a), FakeQuantize(b)), with a Relu too"""
    limits, relu = Limits.of(m.root), m.root.operands[0].produced_by("Relu")
    if any(map(_is_quantized, concat.operands)):
        return Decline("a branch is quantized")
    parts = split_constants_before_concat(concat, limits.arrays)
    if parts is None or limits.block_size:
        return Decline("the limits cannot be cut")
    branches = [
        limits.with_input(il, ih)
        .with_output(ol, oh)
        .stage(m, m.op.Relu(x) if relu else x, to=quantizer_type(m.root), like=m.root)
        for x, (il, ih, ol, oh) in zip(concat.operands, parts, strict=True)
    ]
    return m.op.Concat(*branches, **concat.attrs)


@rule(
    op[_MOVING](op.DequantizeLinear(_QUANTIZED, ...).named("known"), ...)
    | op.QuantizeLinear(op[_MOVING](...).single_use(), ...).named("known"),
    enabled=False,
)
def propagate_qdq(m: Match, known: Node) -> Value | Decline:
    """Copy a Q/DQ pair to the other side of a view, Transpose, Slice or MaxPool"""
    view = linear_parameters(known)
    if view is None or view.axis is not None or view.scale <= 0:
        return Decline("not one positive scale")
    forward = known is not m.root
    inner = m.root if forward else known.operands[0].producer
    assert inner
    x, users = inner.operands[0], inner.output.users
    taken = any(u.op in QUANTIZERS for u in users) if forward else x.produced_by(*DEQUANTIZERS)
    if taken or len(inner.outputs) > 1:
        return Decline("the other side is quantized")

    def paired(value: Value) -> Value:
        integer = view.data.dtype if forward else known.output.dtype
        q = stage_linear(m, "QuantizeLinear", replace(view, data=value), integer, x.dtype)
        return make_dequantization(m, q, view.scale, view.zero_point, dtype=x.dtype)

    y = m.node(inner.op, x if forward else paired(x), *inner.inputs[1:], **inner.attrs).output
    return paired(y) if forward else m.node(known.op, y, *known.inputs[1:], **known.attrs).output


_BRANCH = op.DequantizeLinear(...).named("branch")
_SCALAR = p.c.where(lambda value: isinstance(value, Const) and value.size == 1)
_WHERE = op.Where(p.condition, _BRANCH, _SCALAR) | op.Where(p.condition, _SCALAR, _BRANCH)


@rule(op.QuantizeLinear(_WHERE.named("where").single_use(), ...), enabled=False)
def quantize_where(m: Match, where: Node, branch: Node, c: Const) -> Value | Decline:
    """Q(Where(condition, DQ(x), c)) -> the same with c as DequantizeLinear of a constant"""
    view, number = linear_parameters(branch), c.f64().item()
    if view is None or view.axis is not None or not view.is_low_precision:
        return Decline("not one positive scale")
    if not np.isfinite(number):
        return Decline("the constant is not finite")
    # One step above or below the zero point is exact, whatever the number.
    stored = local_const(m, np.full(c.shape, int(number > 0)), view.data.dtype)
    constant = make_dequantization(m, stored, abs(number) or 1, int(number < 0), dtype=c.dtype)
    y = m.op.Where(*(constant if value is c else value for value in where.operands))
    return m.node(m.root.op, y, *m.root.inputs[1:], **m.root.attrs).output


@register
@dataclass(kw_only=True)
class UniqueDq(ModelPass):
    """Give each user of a DequantizeLinear its own, as onnxruntime does when it loads a model."""

    def run_on_model(self, model: Graph) -> bool:
        changed = False
        for node in [node for node in model.walk() if node.op == "DequantizeLinear"]:
            if self.transformation_callback(node):
                continue
            value = node.output
            uses = [(user, slot) for user, slot in value.uses if user.graph is node.graph]
            stays = value.is_output or len(uses) < len(value.uses)
            for user, slot in uses if stays else uses[1:]:
                builder = Builder(node.graph)
                copy = builder.node(node.op, *node.inputs, **node.attrs)
                builder.commit([copy.output], before=user, hint=value.name)
                editing.inherit(copy, [node], self.name)
                user.set_input(slot, copy.output)
                self.context.recorder.fire(self.name)
                changed = True
        return changed


def _pair_limits(node: Node) -> Limits | None:
    if node.op == FAKE_QUANTIZE:
        return None if quantizer_type(node) else Limits.of(node)
    quantize, view = node.operands[0].producer, linear_parameters(node)
    return limits_of(quantize).behind(view) if quantize and view else None


def _survives(limits: Limits, value: Value) -> bool:
    """Whether the float type tells all levels apart, which float16 cannot do for 16 bits."""
    return value.dtype.is_float and limits.levels * value.dtype.epsilon <= 0.5


def _is_quantized(x: Value) -> bool:
    while node := x.produced_by(*_MOVING, "Relu", "Concat"):
        x = node.operands[0]
    return x.produced_by(*DEQUANTIZERS) is not None
