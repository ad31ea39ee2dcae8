"""Regions of operators that work in any layout, between Transposes that may cancel."""

import numpy as np

from fuzzing.graphs.builder import Builder
from fuzzing.graphs.motifs import motif
from fuzzing.graphs.motifs.general import REDUCTIONS, partner
from fuzzing.graphs.motifs.layout import END, resize_settings, resized, transposed
from fuzzing.graphs.values import FLOATS, NUMBERS, Value


def _sibling(g: Builder, x: Value) -> Value:
    """Another value of this shape, which also comes from a Transpose."""
    perm = g.shuffled(range(x.rank))
    other = g.value(x.dtype, shape=[x.shape[axis] for axis in np.argsort(perm)])
    return g.Transpose(other, perm=perm or None)


def _listed(g: Builder, entries: list[int]) -> Value | list[int]:
    """Now and then known only at run time."""
    return g.input_of(*[np.array(entries, "int64")] * 2) if g.chance(0.15) else entries


def elementwise(g: Builder, x: Value) -> Value:
    if g.chance(0.3):
        return g.node(g.pick("Abs", "Relu", "Sigmoid", "Neg"), x)
    other = g.pick(partner, partner, _sibling)(g, x)
    if g.opset >= 9 and g.chance(0.2):
        return g.Where(g.Less(x, other), x, partner(g, x))
    return g.node(g.pick("Add", "Sub", "Mul", "Max", "PRelu"), x, other)


def reduction(g: Builder, x: Value) -> Value:
    op, keepdims = "Reduce" + g.pick(*REDUCTIONS.split()), g.pick(None, None, 0)
    if g.opset >= 18 and g.chance(0.15):
        return g.node(op, x, keepdims=keepdims, noop_with_empty_axes=1)
    return g.node(op, x, axes=g.near(g.axes(x)[:2], None), keepdims=keepdims)


def along_an_axis(g: Builder, x: Value) -> Value:
    op, axis = g.pick("Softmax", "LogSoftmax", "Hardmax", "ArgMax", "TopK"), g.near(g.axis(x), None)
    if op == "TopK":
        return g.pick(*g.TopK(x, K=[g.pick(1, 2)], axis=axis, outputs=2))
    return g.node(op, x, axis=axis, keepdims=g.pick(None, 0) if op == "ArgMax" else None)


def normalization(g: Builder, x: Value) -> Value:
    axis = g.near(-1, g.axis(x))
    scale = g.weights(x, [x.size(a) for a in range(x.rank)[axis:]][g.near(0, 1) :])
    return g.LayerNormalization(x, scale, axis=axis) if g.opset >= 17 else x * scale


def join_or_split(g: Builder, x: Value) -> Value:
    axis = g.axis(x)
    if g.chance():
        return g.Concat(x, g.pick(_sibling, elementwise)(g, x), axis=axis)
    return g.pick(*g.Split(x, axis=axis, split=[1, x.size(axis) - 1], outputs=2))


def selection(g: Builder, x: Value) -> Value:
    if g.chance(0.4):
        return g.Gather(x, g.pick(0, -1, [0, -1], [0], [[0, -1]]), axis=g.axis(x))
    axes = g.axes(x)[:2]
    starts, ends = ([g.pick(*bounds) for _ in axes] for bounds in ((0, 1, -1), (END, 2, -1)))
    return g.Slice(x, starts=_listed(g, starts), ends=ends, axes=g.near(axes, None))


def single_axes(g: Builder, x: Value) -> Value:
    if 1 in x.shape and g.chance():
        return g.Squeeze(x, axes=g.near([x.shape.index(1) - g.pick(0, x.rank)], None))
    return g.Unsqueeze(x, axes=[g.integer(-x.rank - 1, x.rank)])


def growth(g: Builder, x: Value) -> Value:
    kind = g.pick("Pad", "Pad", "Tile", "Expand", "Resize")
    if kind == "Pad":
        axes = g.axes(x) if g.opset >= 18 and g.chance(0.3) else None
        pads = [g.pick(0, 0, 1, 2) for _ in range(2 * len(axes or x.shape))]
        return g.Pad(x, pads=_listed(g, pads), axes=axes, mode=g.pick(None, "edge", "reflect"))
    if kind == "Resize":
        axis = g.near(x.rank - 1, *range(x.rank))
        return resized(g, x, axis, g.pick("scales", "sizes"), resize_settings(g))
    counts = [g.pick(1, 2) if kind == "Tile" or dim == 1 else 1 for dim in x.shape]
    return g.node(kind, x, _listed(g, counts))


def quantization(g: Builder, x: Value) -> Value:
    axis = g.axis(x) if g.opset >= 13 and g.chance() else None
    shape, dtype = [] if axis is None else [x.size(axis)], g.pick("uint8", "int8")
    scale = g.const(g.array(shape, "float32", 0.02, 0.1), x.dtype)
    zero = g.const(g.array(shape, dtype, 0, 99))
    if g.chance(0.3):
        stored = g.const(g.array([x.size(a) for a in range(x.rank)], dtype, 0, 99))
        return x + g.DequantizeLinear(stored, scale, zero, axis=axis)
    return g.DequantizeLinear(g.QuantizeLinear(x, scale, zero, axis=axis), scale, zero, axis=axis)


_STEPS = (elementwise,) * 3 + (reduction, along_an_axis, normalization, join_or_split)
_STEPS += (selection, single_axes, growth, growth, quantization)


@motif(weight=8)
def region(g: Builder) -> Value:
    x = g.value(g.near(FLOATS, NUMBERS), rank=range(2, 6))
    perm = g.shuffled(range(x.rank))
    y = g.Transpose(x, perm=perm)
    for _ in range(g.integer(1, 4)):
        y = g.pick(*_STEPS)(g, y)
        if g.chance(0.15):
            g.tap(transposed(g, y))
    return transposed(g, y, np.argsort(perm).tolist() if y.rank == x.rank else None)
