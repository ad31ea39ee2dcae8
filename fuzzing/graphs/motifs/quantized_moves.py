"""The operators that a dequantization moves through, in either direction."""

from fuzzing.graphs.builder import FIXED, Builder
from fuzzing.graphs.motifs import motif, sinking
from fuzzing.graphs.motifs.layout import transposed, view
from fuzzing.graphs.motifs.quantizers import (
    activation,
    any_grid,
    choose_passes,
    clipped,
    dequantize,
    grid,
    pair,
    perhaps_quantized,
    quantize,
    real,
)
from fuzzing.graphs.values import Value

_IMAGE = [None, FIXED, None, None]


def _split(g: Builder, x: Value) -> Value:
    axis = g.axis(x)
    return g.read_some(g.Split(x, axis=axis, split=[1, x.size(axis) - 1], outputs=2))


def _extremum(g: Builder, x: Value) -> Value:
    op = g.pick("ReduceMax", "ReduceMin")
    return g.node(op, x, axes=g.near(g.axes(x)[:2], None), keepdims=g.pick(None, 0))


def _padded(g: Builder, x: Value) -> Value:
    pads = [g.pick(0, 0, 1) for _ in range(2 * x.rank)]
    return g.Pad(x, pads=pads, constant_value=g.pick(None, 0, 1, 0.3))


def _moved(g: Builder, x: Value) -> Value:
    if not x.rank:
        return view(g, x)
    steps = view, transposed, sinking.selection, sinking.growth, _split, _extremum, _padded
    return g.pick(*steps)(g, x)


def _window(g: Builder) -> dict[str, object]:
    pads, strides = g.pick(None, [1, 0, 1, 1]), g.pick(None, [2, 1])
    return {"kernel_shape": [2, 2], "pads": pads, "strides": strides, "ceil_mode": g.near(None, 1)}


@motif(since=10, weight=6)
def exact_moves(g: Builder) -> Value:
    choose_passes(g, "propagate-qdq")
    y, on = activation(g)
    for _ in range(g.integer(1, 3)):
        y = clipped(g, y, on) if g.chance(0.2) else _moved(g, y)
    if g.chance(0.15):
        g.tap(g.node(g.pick("Shape", "Size"), y))
    return perhaps_quantized(g, y, on if on.axis is None else None)


@motif(since=10, weight=2)
def exact_moves_of_images(g: Builder) -> Value:
    choose_passes(g, "propagate-qdq")
    y, on = activation(g, [None, 4, g.pick(2, 4), g.pick(2, 4)])
    op = g.pick("MaxPool", "GlobalMaxPool", "DepthToSpace", "SpaceToDepth")
    if op == "MaxPool":
        y = g.read_some(g.MaxPool(y, outputs=g.near(1, 2), **_window(g)))
    else:
        y = g.node(op, y, blocksize=None if op == "GlobalMaxPool" else 2)
    return perhaps_quantized(g, y, on if on.axis is None else None)


@motif(since=10)
def rows_of_a_table(g: Builder) -> Value:
    choose_passes(g)
    like = real(g, [FIXED, FIXED])
    on, axis = any_grid(g, like), g.axis(like)
    table = dequantize(g, g.const(g.array(like.shape, on.zero.dtype, -128, 127)), on)
    size = like.size(axis)
    return g.Gather(table, g.input("int64", [None] * g.integer(0, 2), -size, size - 1), axis=axis)


@motif(since=10, weight=2)
def concatenation(g: Builder) -> Value:
    choose_passes(g)
    first, on = activation(g)
    other = g.value(first.dtype, shape=first.shape)
    second = pair(g, other, g.pick(on, any_grid(g, other, on.zero.dtype.name), None))
    y = g.Concat(first, second, *g.near([], [first]), axis=g.axis(first))
    return perhaps_quantized(g, _moved(g, y) if g.chance(0.3) else y)


@motif(since=10, weight=3)
def moves_of_integers(g: Builder) -> Value:
    choose_passes(g)
    x = real(g)
    on = grid(g, x)
    q = quantize(g, x, on)
    for _ in range(g.integer(1, 2)):
        op = g.pick("move", "move", "Max", "Concat", "Where", "Clip", "Relu")
        if op == "move":
            q = _moved(g, q)
        elif op in ("Clip", "Relu"):
            q = g.Relu(q) if op == "Relu" else g.Clip(q, min=g.pick(3, None), max=g.pick(99, 2))
        else:
            other = g.pick(g.weights(q, q.shape, -99, 99), g.value(q.dtype, shape=q.shape))
            first = [g.value("bool", shape=q.shape)] if op == "Where" else []
            q = g.node(op, *first, q, other, axis=0 if op == "Concat" else None)
    return dequantize(g, q, g.near(on, any_grid(g, g.input(x.dtype, q.shape), q.dtype.name)))


@motif(since=10, weight=4)
def arithmetic_in_float(g: Builder) -> Value:
    choose_passes(g, in_float=True)
    y, on = activation(g)
    for _ in range(g.integer(1, 2)):
        op = g.pick("Add", "Sub", "Mul", "Div", "Clip", "LeakyRelu", "PRelu")
        if op in ("Clip", "LeakyRelu"):
            y = clipped(g, y, on) if op == "Clip" else g.LeakyRelu(y, alpha=g.pick(None, -2))
        elif g.chance(0.4):
            y = g.node(op, y, g.near(activation(g, y.shape)[0], y))
        else:
            y = g.node(op, *[y, g.weights(y)][:: g.near(1, -1)])
    return perhaps_quantized(g, y * g.weights(y) if g.chance(0.3) else y)


@motif(since=10, weight=3)
def sums_in_float(g: Builder) -> Value:
    choose_passes(g, in_float=True)
    y, _ = activation(g, _IMAGE)
    op = g.pick("AveragePool", "GlobalAveragePool", "ReduceMean", "ReduceSum", "Resize")
    if op == "AveragePool":
        y = g.AveragePool(y, count_include_pad=g.pick(None, 1), **_window(g))
    elif op == "Resize":
        y = sinking.resized(g, y, g.pick(2, 3), "scales", sinking.resize_settings(g))
    elif op == "GlobalAveragePool":
        y = g.GlobalAveragePool(y)
    else:
        y = g.node(op, y, axes=g.near(g.axes(y), None), keepdims=g.pick(None, 0))
    return perhaps_quantized(g, y * g.weights(y) if g.chance(0.3) else y)


@motif(since=10, weight=2)
def normalization_in_float(g: Builder) -> Value:
    choose_passes(g, in_float=True)
    y, _ = activation(g, [None, FIXED, FIXED])
    kind = g.pick("Batch", "Batch", "Instance", "Lp", *["Layer"] * (g.opset >= 17))
    count = {"Batch": 3, "Instance": 2, "Layer": 1, "Lp": 0}[kind]
    parameters = [g.weights(y, [y.size(2 if kind == "Layer" else 1)]) for _ in range(count)]
    parameters += [g.weights(y, [y.size(1)], low=0.25)] if kind == "Batch" else []
    epsilon = None if kind == "Lp" else g.pick(None, 0.1)
    return perhaps_quantized(g, g.node(f"{kind}Normalization", y, *parameters, epsilon=epsilon))
