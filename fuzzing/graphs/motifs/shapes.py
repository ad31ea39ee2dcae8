"""Arithmetic on sizes, the nodes that read it, and Expands and fills."""

import numpy as np

from fuzzing.graphs.builder import Builder
from fuzzing.graphs.motifs import motif
from fuzzing.graphs.motifs.general import partner
from fuzzing.graphs.motifs.sizes import (
    counted,
    entries_of,
    entry_of,
    filled,
    shape_of,
    size_of,
    vector,
)
from fuzzing.graphs.values import ANY, FLOATS, Value, onnx_type

_TYPES = (*FLOATS, "int32", "int64", "int64", "bool", "bool")


def _tensor(g: Builder) -> Value:
    """Most often with a dynamic size."""
    if g.chance(0.4):
        return g.value(rank=range(1, 4))
    dynamic = g.dim_of(g.pick((2, 3), (3, 1), (1, 4), (5, 2), (7, 4), (2, 0)))
    return g.input("float32", g.shuffled([dynamic, *[None] * g.integer(0, 2)]))


def _formula(g: Builder, x: Value, depth: int = 2) -> Value:
    """A vector of one element, computed from the sizes of x."""
    if not depth or g.chance(0.2):
        return entry_of(g, x, g.axis(x))
    a = _formula(g, x, depth - 1)
    b = _formula(g, x, depth - 1) if g.chance(0.3) else g.const([g.pick(1, 2, 3, -1, -2)])
    a, b = (b, a) if g.chance(0.3) else (a, b)
    op = g.pick("Add", "Sub", "Mul", "Div", "Mod", "Min", "Max", "Abs", "Where", "Cast")
    if op == "Where":
        return g.Where(g.node(g.pick("Less", "Equal", "Greater"), a, b), b, g.pick(a, 1))
    if op == "Cast":
        narrow = g.Cast(a, to=onnx_type(g.pick("int32", "float32", "bool", "uint8")))
        return g.Cast(narrow, to=onnx_type("int64"))
    if op == "Mod":
        return g.Mod(a, b, fmod=g.pick(None, 1))
    return g.Abs(a - b) if op == "Abs" else g.node(op, a, b)


@motif(since=12, weight=3)
def arithmetic(g: Builder) -> Value:
    x = _tensor(g)
    a, axis = _formula(g, x), g.axis(x)
    b = _formula(g, x, 1) if g.chance() else g.const([g.integer(-2, 3)])
    a, b = g.shuffled([a, b])
    step = g.pick(1, 1, 2, -1, -2)
    y = g.pick(
        lambda: g.Slice(x, a, b, [axis], [step]),
        lambda: g.Range(g.Squeeze(a), g.Squeeze(b), step),
        lambda: g.ConstantOfShape(vector(g, [g.Abs(a), g.Abs(b)])),
        lambda: g.Tile(x, vector(g, [g.Abs(a), *[1] * (x.rank - 1)])),
        lambda: g.Pad(x, vector(g, [a, *[0] * (2 * x.rank - 2), b])),
        lambda: g.node(g.pick("ReduceProd", "ReduceSum", "ReduceMax"), vector(g, [a, b])),
        lambda: vector(g, [a, 2, b, a]),
    )()
    return g.tap(g.Shape(g.tap(y))) if g.chance() else y


@motif(weight=3)
def computed_reshape(g: Builder) -> Value:
    x = _tensor(g)
    entries = entries_of(g, x)
    for _ in range(g.integer(0, 2)):
        at = g.integer(0, len(entries) - 1)
        change = g.pick("merge", "rest", "one", "swap", "part")
        if change == "merge" and at:
            entries[at - 1 : at + 1] = [entries[at - 1] * entries[at]]
        elif change == "part" and isinstance(size := entries[at], Value):
            entries[at : at + 1] = [size / 2, 2]
        elif change == "swap":
            entries.append(entries.pop(at))
        else:
            entries[at : at + (change == "rest")] = [-1 if change == "rest" else 1]
    allowzero = g.pick(None, 1) if g.opset >= 14 else None
    return g.Reshape(x, vector(g, entries), allowzero=allowzero)


def _expanded(g: Builder, like: Value) -> Value:
    """A smaller value, expanded to the shape of `like` or to a part of it."""
    small = [g.pick(1, dim) for dim in like.shape[g.integer(0, like.rank) :]]
    x = g.value(like.dtype, shape=small)
    entries = [g.near(entry, 1) for entry in entries_of(g, like)]
    if x.rank == like.rank and g.chance(0.3):
        repeats = [e if dim == 1 else g.near(1, 2) for e, dim in zip(entries, small, strict=True)]
        return g.Tile(x, vector(g, repeats))
    return g.Expand(x, vector(g, entries) if g.chance() else g.Shape(like))


def _elementwise(g: Builder, x: Value, other: Value) -> Value:
    if x.dtype.kind == "b":
        if g.chance(0.3):
            return g.Where(x, g.value("float32", shape=other.shape), 1)
        return g.node(g.pick("And", "Or", "Xor"), x, other)
    if g.chance(0.2):
        return g.pick(lambda: -x, lambda: g.Cast(x, to=onnx_type(g.pick(*_TYPES))))()
    op = g.pick("Add", "Mul", "Add", "Mul", "Sub", "Div", "Less", "Equal", "Max", "Pow")
    return g.node(op, *g.shuffled([x, other]))


@motif(since=9, weight=3)
def expands(g: Builder) -> Value:
    like = g.value(_TYPES, rank=range(1, 4))
    x = _expanded(g, like)
    if g.chance(0.25):
        return g.Expand(x, vector(g, [g.pick(1, 2, 0), *(g.pick(1, e) for e in entries_of(g, x))]))
    other = g.pick(lambda: like, lambda: partner(g, like), lambda: _expanded(g, like))()
    return _elementwise(g, x, other)


@motif(since=9, weight=3)
def fills(g: Builder) -> Value:
    like = g.value(_TYPES, rank=range(1, 4))
    x = filled(g, like, g.pick(0, 1, 0, 1, 2), like.dtype)
    x = g.pick(
        lambda: x,
        lambda: x,
        lambda: g.Reshape(x, g.pick([-1], shape_of(g, like))),
        lambda: g.Unsqueeze(x, axes=[0]),
        lambda: g.Transpose(x),
        lambda: g.Slice(x, starts=[0], ends=[1], axes=[g.axis(x)]),
        lambda: g.CumSum(x, g.axis(x)),
        lambda: _elementwise(g, x, g.weights(x, [])),
    )()
    return _elementwise(g, x, partner(g, x))


@motif(since=12)
def compared_ranges(g: Builder) -> Value:
    x = _tensor(g)
    a = counted(g, x, g.axis(x)) + g.integer(-1, 1)
    b = g.pick(lambda: g.integer(-1, 1), lambda: a + 1, lambda: g.Unsqueeze(a, axes=[1]))()
    y = g.node(g.pick("GreaterOrEqual", "Greater", "Less", "LessOrEqual", "Sub"), a, b)
    return _elementwise(g, y, partner(g, y))


@motif()
def leading_axes(g: Builder) -> Value:
    x = g.value(rank=range(1, 4))
    count = g.integer(1, 2)
    y = g.Unsqueeze(x, axes=g.near(list(range(count)), [1], [-1]))
    if g.chance(0.3):
        y = g.Transpose(y, perm=[*range(count), *g.shuffled(range(count, y.rank))])
    lead = [g.dim() for _ in range(g.near(count, count - 1, count + 1))]
    if g.chance(0.3):
        square = g.value(x.dtype, shape=[*lead, *y.shape[count:-2], y.shape[-1], y.shape[-2]])
        return g.MatMul(*g.shuffled([y, square]))
    return _elementwise(g, y, g.value(x.dtype, shape=[*lead, *y.shape[count:]]))


@motif(weight=2)
def shape_of_result(g: Builder) -> Value:
    x = _tensor(g)
    y = g.pick(
        lambda: _elementwise(g, x, partner(g, x)),
        lambda: g.Transpose(x, perm=g.near(g.shuffled(range(x.rank)), None)),
        lambda: g.Transpose(g.Compress(x, g.value("bool", rank=1), axis=0)),
        lambda: g.Softmax(x, axis=g.axis(x)),
    )()
    if g.opset >= 15 and g.chance():
        return g.Shape(y, start=g.integer(-4, 4), end=g.pick(None, g.integer(-4, 4)))
    return g.node(g.pick("Shape", "Shape", "Size"), y)


@motif()
def scalar_index(g: Builder) -> Value:
    x = g.value(ANY, rank=range(1, 4))
    axis = g.axis(x)
    other = g.near(axis, g.axis(x), axis - x.rank if axis >= 0 else axis + x.rank)
    index = g.near(g.pick(0, -1), [0], 1)
    if g.chance():
        return g.Unsqueeze(g.Gather(x, index, axis=axis), axes=[other])
    return g.Gather(g.Unsqueeze(x, axes=[axis]), index, axis=other)


@motif(since=11)
def torch_pads(g: Builder) -> Value:
    x = _tensor(g)
    widths = [g.pick(1, 0, entry_of(g, x, g.axis(x))) for _ in range(2 * x.rank)]
    pairs = g.Reshape(vector(g, widths), [-1, 2])
    flipped = g.Slice(pairs, [-1], [g.near(-(2**63) + 1, 2**63 - 1)], [g.near(0, 1)], [-1])
    pads = g.Reshape(g.Transpose(flipped, perm=[1, 0]), [-1])
    return g.Pad(x, pads) if g.chance() else pads


@motif()
def equal_squeezes(g: Builder) -> Value:
    x = g.value(ANY, shape=g.shuffled([1, *g.some([1, None, None], 0)]))
    op = g.pick("Squeeze", "Unsqueeze")
    axes = g.some([axis for axis, dim in enumerate(x.shape) if dim == 1 or op == "Unsqueeze"])
    rank = x.rank + len(axes) * (op == "Unsqueeze")
    for _ in range(2):
        written = [axis - g.pick(0, rank) for axis in g.shuffled(axes)]
        y = g.Flatten(g.node(op, x, axes=g.near(written, None, written[:1])), axis=0)
    return y


@motif(since=11)
def divided_size(g: Builder) -> Value:
    """The quotient is whole, and would not be as a product with the reciprocal."""
    x, divisor = _tensor(g), g.pick(41.0, 47.0, 3.0)
    size = g.Cast(size_of(g, x, g.axis(x)), to=onnx_type("float32")) * np.float32(divisor)
    return g.Range(0, g.Cast(g.Floor(size / divisor), to=onnx_type("int64")), 1)
