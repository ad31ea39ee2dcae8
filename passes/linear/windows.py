"""Moving what thins out or crops an image into the windows of a convolution."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import product
from math import prod

from graphmill.ir import Const, Dim, Node, Shape, Value
from graphmill.ir.dims import exact_quotient, static
from graphmill.passes import Decline, Match, op, p, rule
from graphmill.passes.framework.matcher import Replacement
from graphmill.passes.layout.rearrangement import Rearrangement, combine, inverse, permuted
from graphmill.passes.layout.transposes import permutation
from graphmill.passes.layout.views import VIEW
from graphmill.passes.linear.padding import pads_of
from graphmill.passes.patterns.constants import may_broadcast

_MOVING = ("Transpose", *VIEW.ops)
_MAX_STEPS = 6
_POINTWISE = {
    *("Relu", "LeakyRelu", "PRelu", "Elu", "Selu", "Clip", "Sigmoid", "HardSigmoid", "HardSwish"),
    *("Tanh", "Gelu", "Mish", "Softplus", "Abs", "Neg", "Add", "Sub", "Mul", "Div", "Min", "Max"),
}


@rule(op.Conv(op[_MOVING](op[_MOVING](...), ...).named("blocks"), p.w, p.b))
def dilated_conv(m: Match, blocks: Value, w: Value, b: Value | None) -> Replacement | Decline:
    """Space to batch, Conv, batch to space -> Conv with `dilations`, in either layout of images"""
    conv = m.root
    plain = _has_unit(conv, "strides") and _has_unit(conv, "dilations")
    if not (plain and blocks.shape and conv.output.shape and w.shape):
        return Decline("the convolution is strided or dilated")
    rank = len(blocks.shape)
    layouts = [tuple(range(rank)), (0, rank - 1, *range(1, rank - 1))]
    for (x, before), layout, batch_first in product(_sources(blocks), layouts, (False, True)):
        if x.shape is None or len(x.shape) != rank:
            continue
        pairs = zip(permuted(x.shape, layout)[2:], blocks.shape[2:], strict=True)
        rates = static(exact_quotient(whole, part) if part else None for whole, part in pairs)
        if not rates or prod(rates) < 2 or permuted(x.shape, layout)[1] != blocks.shape[1]:
            continue
        if before != _space_to_batch(x.shape[0], blocks.shape, rates, layout, batch_first):
            continue
        sizes = [size * rate for size, rate in zip(conv.output.shape[2:], rates, strict=True)]
        for (y, after), final in product(_results(conv.output), layouts):
            shape = permuted((x.shape[0], conv.output.shape[1], *sizes), inverse(final))
            wanted = _space_to_batch(x.shape[0], conv.output.shape, rates, final, batch_first)
            if y.shape == shape and after.undone() == wanted:
                pads = [a * r for a, r in zip(pads_of(conv, w.shape[2:]), rates * 2, strict=True)]
                attrs = {**conv.attrs, "auto_pad": None, "pads": pads, "dilations": rates}
                dilated = m.node("Conv", _turn(m, x, layout), w, b, **attrs).output
                m.replace(y, _turn(m, dilated, inverse(final)))
                return []
    return Decline("not between space-to-batch and batch-to-space")


def _space_to_batch(
    batch: Dim, blocks: Shape, rates: Sequence[int], layout: Sequence[int], batch_first: bool
) -> Rearrangement | None:
    """What takes images in this layout to blocks of this shape, with their channels first."""
    spatial = range(2, len(blocks))
    sizes = {("size", axis): size for axis, size in enumerate((batch, *blocks[1:]))}
    phases = {("phase", axis): rate for axis, rate in zip(spatial, rates, strict=True)}
    first, *rest = sizes
    order = [first, *phases, *rest] if batch_first else [*phases, first, *rest]
    keys = [(kind, axis) for axis in inverse(layout) for kind in ("size", "phase")]
    source = [key for key in keys if key in order]
    shape = tuple({**sizes, **phases}[key] for key in source)
    return combine(((shape, tuple(map(source.index, order))),))


def _sources(value: Value) -> Iterator[tuple[Value, Rearrangement]]:
    """The values that views and Transposes turn into this one, each with what they do to it."""
    nodes: list[Node] = []
    while len(nodes) < _MAX_STEPS and value.only_user and (node := value.produced_by(*_MOVING)):
        nodes.insert(0, node)
        value = node.operands[0]
        if whole := _combined(nodes):
            yield value, whole


def _results(value: Value) -> Iterator[tuple[Value, Rearrangement]]:
    nodes: list[Node] = []
    while len(nodes) < _MAX_STEPS and (node := value.only_user) and node.op in _MOVING:
        nodes.append(node)
        value = node.output
        if whole := _combined(nodes):
            yield value, whole


def _combined(nodes: Sequence[Node]) -> Rearrangement | None:
    transposes = [node for node in nodes if node.op == "Transpose"]
    steps = tuple((s, permutation(node)) for node in transposes if (s := node.operands[0].shape))
    return combine(steps) if steps and len(steps) == len(transposes) else None


def _turn(m: Match, x: Value, perm: Sequence[int]) -> Value:
    return x if list(perm) == sorted(perm) else m.op.Transpose(x, perm=list(perm))


@rule(op.Slice(op.Conv(p.x, p.w, p.b).named("conv").single_use(), ...), proves_shape=True)
def dilated_conv_crop(m: Match, conv: Node, x: Value, w: Const, b: Value | None) -> Value | Decline:
    """Slice(Conv(x)) -> Conv(x) with narrower `pads`, where it drops only what they added"""
    crop, pads = m.root, pads_of(conv, w.shape[2:])
    starts, ends, steps = crop.ints("starts"), crop.ints("ends"), crop.ints("steps", [1])
    axes = crop.ints("axes", range(len(starts or ())))
    shape, kept = static((conv.output.shape or ())[2:]), static((crop.output.shape or ())[2:])
    if not (starts and ends and axes and steps and shape and kept and all(kept)):
        return Decline("the Slice is not a crop of the padding")
    spatial = all(axis % w.rank > 1 for axis in axes)
    if not spatial or set(steps) != {1} or not _has_unit(conv, "strides"):
        return Decline("the Slice is not a crop of the padding")
    for axis, start, end in zip((axis % w.rank - 2 for axis in axes), starts, ends, strict=True):
        window = range(shape[axis])[start:end]
        pads[axis] -= window.start
        pads[axis + len(shape)] -= shape[axis] - window.stop
    if min(pads) < 0:
        return Decline("the Slice is not a crop of the padding")
    return m.node("Conv", x, w, b, **{**conv.attrs, "auto_pad": None, "pads": pads}).output


def _skips(value: Value) -> bool:
    return value.producer is not None and not _has_unit(value.producer, "strides")


@rule(op.Conv(p.x, p.w, p.b).where(_skips), proves_shape=True)
def strides_optimization(m: Match, x: Value, w: Const, b: Value | None) -> Value | Decline:
    """The stride of a 1x1 Conv -> the Conv before it, which then computes only what is read"""
    if max(w.shape[2:]) > 1 or any(m.root.attrs.ints("pads", [])):
        return Decline("not a pointwise convolution")
    between: list[tuple[Node, Value]] = []
    while len(between) < _MAX_STEPS and x.only_user and (node := x.producer):
        if (source := _pointwise_input(node, w.rank)) is None:
            break
        between.append((node, x := source))
    first = x.produced_by("Conv") if x.only_user else None
    if not (first and _has_unit(first, "strides") and (kernel := first.operands[1].shape)):
        return Decline("no convolution before it can take the stride")
    strides, pads = m.root.attrs.ints("strides"), pads_of(first, kernel[2:])
    attrs = {**first.attrs, "auto_pad": None, "pads": pads, "strides": strides}
    new = m.node("Conv", *first.inputs, **attrs).output
    for node, source in reversed(between):
        new = m.node(
            node.op, *(new if v is source else v for v in node.inputs), **node.attrs
        ).output
    return m.node("Conv", new, w, b, **{**m.root.attrs, "strides": None}).output


def _pointwise_input(node: Node, rank: int) -> Value | None:
    """The one input of a node that does the same at every place of an image."""
    computed = [value for value in node.operands if not isinstance(value, Const)]
    if node.op not in _POINTWISE or len(computed) != 1:
        return None
    constants = [value for value in node.operands if isinstance(value, Const)]
    if any(prod(c.shape[2 - rank :]) != 1 or may_broadcast(c, computed[0]) for c in constants):
        return None
    return computed[0]


def _has_unit(conv: Node, attribute: str) -> bool:
    return all(step == 1 for step in conv.attrs.ints(attribute, []))
