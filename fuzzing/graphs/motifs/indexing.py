"""Slices, Splits, Gathers and Concats of each other, grids of indices, masks and reductions."""

from itertools import pairwise

import numpy as np

from fuzzing.graphs.builder import FIXED, Builder
from fuzzing.graphs.motifs import motif
from fuzzing.graphs.motifs.sizes import entries_of, size_of, vector
from fuzzing.graphs.values import ANY, FLOATS, NUMBERS, Value, onnx_type

END = 2**63 - 1


def _data(g: Builder, least: int = 1) -> tuple[Value, int]:
    """A value, and one of its axes that is static and has at least so many elements."""
    rank = g.integer(1, 4)
    axis = g.integer(0, rank - 1)
    size = g.integer(least, 5)
    x = g.value(g.near(FLOATS, ANY), shape=[size if at == axis else None for at in range(rank)])
    return x, axis - g.pick(0, rank) * (g.opset >= 11)


def _cut(g: Builder, x: Value, axis: int, start: int, end: int, step: int = 1) -> Value:
    return g.Slice(x, starts=[start], ends=[end], axes=[axis], steps=[step] if step != 1 else None)


def _any_cut(g: Builder, x: Value, axis: int) -> Value:
    step = g.pick(1, 1, 1, 2, -1, -2) if g.opset >= 10 else 1
    first, last = (0, 1, 2, -2, -9), (END, 2, 3, -1, 9)
    if step < 0:
        first, last = (-1, 2, 9, -2), (-END, 0, -9, -3, END)
    return _cut(g, x, axis, g.pick(*first), g.pick(*last), step)


def _borders(g: Builder, size: int) -> list[int]:
    return [0, *sorted(g.some(range(1, size), least=min(1, size - 1))), size]


def _pieces(g: Builder, x: Value, axis: int, borders: list[int]) -> list[Value]:
    if g.chance():
        sizes = np.diff(borders).tolist()
        return g.Split(x, split=sizes, axis=axis, outputs=len(sizes))
    return [_cut(g, x, axis, a, g.near(b, b + 1, END)) for a, b in pairwise(borders)]


def _element(g: Builder, x: Value, axis: int, index: int) -> Value:
    """Without the axis."""
    if g.chance():
        return g.Gather(x, index, axis=axis)
    return g.Squeeze(_cut(g, x, axis, index, index + 1 or END), axes=[axis])


def _places(g: Builder, size: int, shape: list[int]) -> Value:
    return g.const(g.array(shape, "int64", -size * (g.opset >= 11), size - 1))


@motif(weight=3)
def slices_in_a_row(g: Builder) -> Value:
    x = g.value(ANY, rank=range(1, 4))
    axis = g.axis(x)
    return _any_cut(g, _any_cut(g, x, axis), g.near(axis, g.axis(x)))


@motif(weight=2)
def equal_slices(g: Builder) -> Value:
    x, axis = _data(g, 2)
    size = x.size(axis)
    start = g.integer(0, size - 1)
    g.tap(_cut(g, x, axis, start, size))
    return _cut(g, x, axis, g.pick(start, start - size), g.near(END, size - 1))


@motif(weight=3)
def parts_rejoined(g: Builder) -> Value:
    x, axis = _data(g, 2)
    parts = _pieces(g, x, axis, _borders(g, x.size(axis)))
    parts = g.pick(parts, parts, parts[1:], [*parts, x], g.shuffled(parts))
    return g.Concat(*parts, axis=g.near(axis, g.axis(x)))


@motif(weight=2)
def halves_rejoined(g: Builder) -> Value:
    """The axis may be dynamic, and shorter than the place of the cut."""
    x = g.value(ANY, rank=range(1, 4))
    axis, middle = g.axis(x), g.pick(1, 2, 3, -1, -2, 0)
    left = _cut(g, x, axis, g.near(0, 1, -2), middle)
    right = _cut(g, x, axis, g.near(middle, middle + 1), g.near(END, 3, -1))
    return g.Concat(left, right, axis=axis)


@motif(weight=3)
def part_of_a_concat(g: Builder) -> Value:
    x, axis = _data(g)
    shape = [None if at == axis % x.rank else dim for at, dim in enumerate(x.shape)]
    parts = g.shuffled([x, g.value(x.dtype, shape=shape)])
    if g.chance(0.3):
        parts[0] = g.Concat(parts[0], x, axis=axis)
    joined = g.Concat(*parts, axis=axis)
    size = joined.size(axis)
    return g.pick(
        lambda: _any_cut(g, joined, axis),
        lambda: _cut(g, joined, axis, *g.pick((0, x.size(axis)), (-x.size(axis), END))),
        lambda: g.Gather(joined, _places(g, size, g.pick([], [1], [2])), axis=axis),
        lambda: g.read_some(_pieces(g, joined, axis, [0, parts[0].size(axis), size])),
    )()


@motif(weight=2)
def restacked(g: Builder) -> Value:
    x, axis = _data(g, 2)
    order = list(range(x.size(axis)))
    target = g.integer(0, x.rank - 1)
    parts = [_element(g, x, axis, index) for index in g.near(order, order[::-1], order[1:])]
    return g.Concat(*(g.Unsqueeze(part, axes=[target]) for part in parts), axis=target)


@motif(weight=2)
def elements(g: Builder) -> Value:
    x, axis = _data(g)
    size = x.size(axis)
    indices = g.near(range(size), range(-size, 0), [0])
    parts = [g.Gather(x, g.pick(index, [index]), axis=axis) for index in indices]
    return [g.tap(g.pick(g.Flatten, g.Identity)(part)) for part in parts][-1]


@motif()
def one_element(g: Builder) -> Value:
    x = g.value(ANY, rank=range(1, 4))
    axis = g.axis(x)
    index = g.integer(-x.size(axis), x.size(axis) - 1)
    cut = _cut(g, x, axis, index, g.near(index + 1 or END, END))
    return g.Squeeze(cut, axes=[g.near(axis, g.axis(x))])


@motif(weight=2)
def gathers(g: Builder) -> Value:
    x, axis = _data(g)
    size, shape = x.size(axis), g.pick([2], [3], [2, 2])
    first = g.Gather(x, _places(g, size, shape), axis=axis)
    along = g.near(axis % x.rank + g.integer(0, len(shape) - 1), g.axis(first))
    if g.chance():
        return g.Concat(first, g.Gather(x, _places(g, size, shape), axis=axis), axis=along)
    return g.Gather(first, _places(g, first.size(along), g.pick([], [3], [1, 2])), axis=along)


@motif(since=11, weight=2)
def whole_rows(g: Builder) -> Value:
    """General indexing, with one vector of indices repeated along the other axes."""
    x = g.value(NUMBERS, shape=[FIXED] * g.integer(1, 3))
    axis = g.pick(0, g.integer(0, x.rank - 1))
    rows = np.array(g.some(range(x.size(axis)))) - g.pick(0, x.size(axis))
    shape = [len(rows) if at == axis else dim for at, dim in enumerate(x.shape)]
    column = rows.reshape([-1 if at == axis else 1 for at in range(x.rank)])
    table = g.pick(lambda: g.const(np.broadcast_to(column, shape)), lambda: g.Expand(column, shape))
    return g.pick(
        lambda: g.GatherElements(x, table(), axis=axis),
        lambda: g.ScatterElements(x, table(), g.value(x.dtype, shape=shape), axis=axis),
        lambda: g.GatherND(x, g.Unsqueeze(g.input("int64", [None], 0, x.size(0) - 1), axes=[1])),
    )()


def _counting(g: Builder, x: Value, axis: int) -> Value:
    start, limit = g.near(0, 1), g.near(size_of(g, x, axis), x.size(axis))
    return g.Range(g.const(start, "int64"), limit, g.near(1, 2))


@motif(since=11, weight=3)
def gather_of_a_range(g: Builder) -> Value:
    x = g.value(ANY, rank=range(2, 4))
    if g.chance():
        return g.Gather(x, _counting(g, x, axis := g.axis(x)), axis=axis)
    rows, columns = g.Unsqueeze(_counting(g, x, 0), axes=[1]), _counting(g, x, 1)
    if g.chance():
        return g.Gather(g.Flatten(x, axis=2), rows * g.near(size_of(g, x, 1), 1) + columns)
    shape = g.Shape(rows + columns)
    entries = [g.Unsqueeze(g.Expand(grid, shape), axes=[2]) for grid in (rows, columns)]
    return g.GatherND(x, g.Concat(*g.near(entries, entries[::-1]), axis=2))


@motif(since=11, weight=3)
def assignment(g: Builder) -> Value:
    """x[:, a:b] = updates, once or twice."""
    x = g.value(NUMBERS, shape=[None, g.integer(2, 5)])
    number = g.pick(None, 1, 2)
    for _ in range(g.integer(1, 2)):
        start = g.integer(0, x.size(1) - 1)
        columns = np.arange(start, g.pick(start + 1, x.size(1)), g.near(1, 2))
        rows = g.Unsqueeze(_counting(g, x, 0), axes=[1])
        shape = g.Shape(rows + columns)
        grids = rows, g.const(columns - g.near(0, x.size(1)))
        entries = [g.Unsqueeze(g.Expand(grid, shape), axes=[2]) for grid in grids]
        source = g.const(number, x.dtype) if number else g.value(x.dtype, shape=[len(columns)])
        x = g.ScatterND(x, g.Concat(*entries, axis=2), g.Expand(source, shape))
    return x


@motif(since=11)
def overwritten(g: Builder) -> Value:
    x = g.value(NUMBERS, rank=range(1, 4))
    order = np.arange(x.size(0))
    rows = g.pick(_counting(g, x, 0), g.const(g.near(order, order[::-1], order[:0])))
    updates = g.value(x.dtype, shape=[*rows.shape, *x.shape[1:]])
    reduction = g.near(None, "add") if g.opset >= 16 else None
    return g.ScatterND(x, g.Unsqueeze(rows, axes=[1]), updates, reduction=reduction)


@motif(since=9)
def nested_selections(g: Builder) -> Value:
    x = g.value(("float32", "float32", "int64"))
    same = g.value(x.dtype, shape=x.shape) if g.chance() else None
    for _ in range(2):
        x = g.Where(g.array(g.broadcastable(x), "bool"), same or g.weights(x), x)
    return x


@motif(since=12)
def range_check(g: Builder) -> Value:
    g.options["disable"] = ["uniform-values-neutral"]  # Or that would come first.
    mask = g.value("bool", shape=[g.near(1, None), None])
    rows = g.value(shape=[g.dim_of((2, 3)) if mask.shape[0] == 1 else mask.shape[0], None])
    grid = g.Unsqueeze(_counting(g, rows, 0), axes=[1])
    grid = grid * g.near(g.pick(1, 2), -1) + g.integer(0, 1)
    return g.And(g.GreaterOrEqual(grid, g.near(0, 1, 2)), mask)


@motif(weight=3)
def masked_twice(g: Builder) -> Value:
    x = g.value(shape=[None, FIXED, None])
    flags = g.value(g.near("bool", "int32"), shape=[x.shape[0], g.near(1, x.shape[1]), x.shape[2]])
    mask = g.Cast(flags, to=onnx_type(x.dtype))
    y = x * mask
    for _ in range(g.pick(1, 1, 2, 0)):
        y = _between_masks(g, x, y)
    return y * mask


def _between_masks(g: Builder, x: Value, y: Value) -> Value:
    channels, kernel = y.size(1), g.near(1, 3)
    filters = [channels, channels, kernel]
    return g.pick(
        lambda: g.node(g.pick("Neg", "Relu", "Tanh", "Abs", "Sigmoid"), y),
        lambda: g.node(g.pick("Add", "Sub", "Mul"), y, g.pick(x, x, y)),
        lambda: g.Concat(y, g.near(y, x), axis=1),
        lambda: g.Conv(y, g.weights(y, filters), g.weights(y, [channels]), pads=[kernel // 2] * 2),
    )()


@motif(weight=3)
def reductions_in_a_row(g: Builder) -> Value:
    x = g.value(g.pick(FLOATS, ("int32", "int64")), rank=range(2, 5))
    op = "Reduce" + g.pick("Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "LogSumExp")
    axes, keepdims = g.axes(x)[:-1] or [0], g.pick(0, 1)
    y = g.node(op, x, axes=axes, keepdims=keepdims)
    if g.chance(0.3):
        return g.node("Squeeze" if keepdims else "Unsqueeze", y, axes=g.near(axes, [0]))
    return g.node(g.near(op, "ReduceSum"), y, axes=g.axes(y), keepdims=g.near(keepdims, 0, 1))


@motif(since=12)
def extreme_of_a_stack(g: Builder) -> Value:
    x = g.value(("int32", "int64", "uint8", "float32"))
    axis = g.integer(0, x.rank)
    items = [x, *(g.value(x.dtype, shape=x.shape) for _ in range(g.integer(1, 2)))]
    stack = g.Concat(*(g.Unsqueeze(item, axes=[axis]) for item in items), axis=axis)
    op = g.pick("ReduceMax", "ReduceMin")
    return g.node(op, stack, axes=[g.near(axis, g.axis(stack))], keepdims=g.pick(0, 1))


@motif(weight=2)
def shuffled_rows(g: Builder) -> Value:
    """The rolls and windows of an image."""
    y = g.value("float32", shape=[None, 4, 4, g.near(32, 8)])
    batch, *_, row = entries_of(g, y)
    for _ in range(g.integer(1, 3)):
        axis, shift = g.near(g.pick(1, 2), 0, 3), g.pick(1, 2, -1)
        if g.chance():
            y = g.Concat(_cut(g, y, axis, shift, END), _cut(g, y, axis, 0, shift), axis=axis)
        else:
            windows = g.Reshape(y, vector(g, [batch, 2, 2, 2, 2, row]))
            order = g.near([0, *g.shuffled([1, 2, 3, 4]), 5], g.shuffled(range(6)))
            y = g.Reshape(g.Transpose(windows, perm=order), vector(g, [batch, 4, 4, row]))
    return y


@motif(since=10)
def reversed_elements(g: Builder) -> Value:
    x, axis = _data(g, 2)
    flipped = _cut(g, x, axis, -1, g.near(-END, 0), -1)
    size = flipped.size(axis)
    return g.read_some(g.Split(flipped, split=[1] * size, axis=axis, outputs=size))


@motif(weight=2)
def parts_of_parts(g: Builder) -> Value:
    x = g.value(ANY, shape=[g.near(1, 2), 6, FIXED])
    sizes = g.pick([2, 4], [3, 3], [2, 2, 2])
    first, *others = g.Split(x, split=sizes, axis=1, outputs=len(sizes))
    if g.chance():
        return [g.tap(g.Reshape(part, [-1])) for part in (*others, first)][-1]
    axis = g.near(1, 2)
    return g.read_some(g.Split(first, split=[1, first.size(axis) - 1], axis=axis, outputs=2))


@motif(since=9)
def places_of_a_cast(g: Builder) -> Value:
    x = g.value(("float32", "int32", "int64", "uint8", "bool"), rank=range(1, 4))
    return g.NonZero(g.Cast(x, to=onnx_type(g.pick("bool", "float32", "int64", "uint8"))))
