"""Operators whose form or meaning differs between opsets. Most graphs with one are converted."""

import numpy as np

from fuzzing.graphs.builder import FIXED, Builder
from fuzzing.graphs.motifs import motif
from fuzzing.graphs.motifs.general import partner
from fuzzing.graphs.values import ANY, FLOATS, INTEGERS, NUMBERS, Value


def indices(g: Builder, x: Value, axis: int, shape: list[int]) -> Value:
    """Constant or not, and from either end where the opset allows it."""
    size = x.size(axis)
    low, high, dtype = -size * (g.opset >= 11), max(size - 1, 0), g.pick("int64", "int32")
    return (
        g.input(dtype, shape, low, high)
        if g.chance()
        else g.const(g.array(shape, dtype, low, high))
    )


@motif(converts=True)
def flattening_softmax(g: Builder) -> Value:
    x = g.value(rank=range(1, 5))
    return g.node(g.pick("Softmax", "LogSoftmax", "Hardmax"), x, axis=g.near(g.axis(x), None))


@motif(converts=True)
def clip(g: Builder) -> Value:
    x = g.value(NUMBERS if g.opset >= 12 else FLOATS)
    low = g.value(x.dtype, rank=0) if g.opset >= 11 and g.chance(0.3) else g.pick(0, None, 2)
    return g.Clip(x, min=low, max=g.pick(1, None, 6))


@motif(converts=True)
def pad(g: Builder) -> Value:
    x = g.value(g.near(FLOATS, NUMBERS), rank=range(1, 5))
    axes = g.axes(x) if g.opset >= 18 and g.chance() else None
    pads = [g.near(g.integer(0, 1), -1, 2) for _ in range(2 * len(axes or x.shape))]
    mode = g.pick(None, None, "edge", "reflect", *["wrap"] * (g.opset >= 19))
    return g.Pad(x, pads=pads, constant_value=g.pick(None, 2), axes=axes, mode=mode)


@motif(converts=True)
def part(g: Builder) -> Value:
    x = g.value(ANY, rank=range(1, 5))
    axes = g.axes(x)
    starts, ends = ([g.pick(0, 1, -1, 2, -2, 9, -9, 2**63 - 1) for _ in axes] for _ in range(2))
    steps = [g.pick(1, 2, -1) for _ in axes] if g.opset >= 10 and g.chance() else None
    return g.Slice(x, starts=starts, ends=ends, axes=axes, steps=steps)


@motif(converts=True)
def squeeze(g: Builder) -> Value:
    x = g.value(ANY)
    axes = [axis - g.pick(0, x.rank + 2) for axis in g.shuffled(range(x.rank + 2))[:2]]
    return g.Squeeze(g.Unsqueeze(x, axes=axes), axes=g.near(axes[: g.integer(1, 2)], None))


@motif(converts=True)
def reduction_with_axes(g: Builder) -> Value:
    x = g.value(g.near(FLOATS, ANY))
    op = "Reduce" + g.pick("Sum", "Mean", "Max", "Min", "Prod", "L1", "SumSquare", "LogSumExp")
    axes = g.pick(None, [], g.axes(x), g.axes(x)) if x.rank else None
    keeps = g.pick(None, 1) if g.opset >= (13 if op == "ReduceSum" else 18) else None
    return g.node(op, x, axes=axes, keepdims=g.pick(None, 0), noop_with_empty_axes=keeps)


@motif(converts=True)
def top_k(g: Builder) -> Value:
    x = g.value(rank=range(1, 4))
    axis = g.axis(x)
    largest = g.pick(None, 0) if g.opset >= 11 else None
    return g.TopK(x, K=[g.integer(1, x.size(axis))], axis=axis, largest=largest, outputs=2)[0]


@motif(converts=True)
def gather(g: Builder) -> Value:
    x = g.value(ANY, rank=range(1, 4))
    axis = g.axis(x)
    return g.Gather(x, indices(g, x, axis, g.pick([], [2], [1, 2], [0])), axis=axis)


@motif(since=9, converts=True)
def scatter(g: Builder) -> Value:
    x = g.value(NUMBERS, shape=[FIXED] * g.integer(1, 3))
    axis, shape = g.axis(x), list(x.shape)
    shape[axis] = 1
    reduction = g.pick(None, "add", "mul", *["max"] * (g.opset >= 18)) if g.opset >= 16 else None
    operands = x, indices(g, x, axis, shape), g.value(x.dtype, shape=shape)
    op = "ScatterElements" if g.opset >= 11 else "Scatter"
    return g.node(op, *operands, axis=axis, reduction=reduction)


@motif(since=9, converts=True)
def one_hot(g: Builder) -> Value:
    places = g.input("int64", [None] * g.integer(1, 2), -4 * (g.opset >= 11), 4)
    axis = g.integer(-1, places.rank) if g.opset >= 11 else g.integer(0, places.rank)
    return g.OneHot(places, g.pick(3, [3]), np.array([0, 2], "float32"), axis=axis)


@motif(converts=True, weight=2)
def resize(g: Builder) -> Value:
    x, mode = g.value(g.near("float32", "uint8", "int32"), rank=4), g.pick("nearest", "linear")
    scales = [g.pick(2, 1, 1.5, 3, *[0.5, 0.75] * (g.opset >= 10)) for _ in range(2)]
    scales = np.array([1, 1, *scales], "float32")
    if g.opset < 11:
        return g.node("Resize" if g.opset == 10 else "Upsample", x, scales=scales, mode=mode)
    nothing = np.zeros(0, "float32") if g.opset < 13 else None
    target = g.pick(
        {"scales": scales},
        {"scales": scales[2:], "axes": [2, 3]} if g.opset >= 18 else {"scales": scales},
        {"scales": nothing, "sizes": [x.size(0), x.size(1), 4, 6]},
    )
    coordinates = g.pick(None, "asymmetric", "asymmetric", "align_corners", "pytorch_half_pixel")
    modes = {
        "coordinate_transformation_mode": coordinates,
        "nearest_mode": g.pick(None, "floor", "ceil"),
    }
    return g.Resize(x, nothing, mode=mode, **modes, **target)


@motif(converts=True, weight=2)
def pool(g: Builder) -> Value:
    op, rank = g.pick("MaxPool", "AveragePool", "LpPool"), g.pick(2, 1)
    x = g.value(shape=[None, None, *(g.pick(4, 5, g.dim_of((5, 3))) for _ in range(rank))])
    padding = g.pick(
        {}, {"pads": [g.pick(0, 1) for _ in range(2 * rank)]}, {"auto_pad": "SAME_UPPER"}
    )
    window = {"kernel_shape": [g.pick(2, 3)] * rank, "strides": [g.pick(1, 2, 3)] * rank}
    counts = g.pick(None, 1) if op == "AveragePool" else None
    rare = {"ceil_mode": g.pick(None, None, 1), "dilations": g.near(None, [2] * rank)}
    return g.node(op, x, count_include_pad=counts, **padding, **window, **rare)


@motif(since=14, converts=True)
def reshape_to_zero(g: Builder) -> Value:
    x = g.value(ANY, rank=range(1, 4))
    target = g.Shape(g.value(shape=g.shuffled(x.shape)), start=g.near(None, 0), end=g.near(None, 9))
    return g.Reshape(x, target, allowzero=g.near(1, 0))


@motif(since=12, converts=True, weight=2)
def newer_types(g: Builder) -> Value:
    x = g.value(INTEGERS)
    op = g.pick("Add", "Sub", "Mul", "Max", "Min", "Equal", "Less", "Relu", "Pow")
    if op in ("Relu", "Pow"):
        return g.Relu(x) if op == "Relu" else g.Pow(x, g.const(g.integer(0, 3), g.pick(*NUMBERS)))
    return g.node(op, x, partner(g, x))


@motif(since=8, converts=True)
def variadic(g: Builder) -> Value:
    x = g.value()
    others = [partner(g, x) for _ in range(g.integer(0, 2))]
    return g.node(g.pick("Sum", "Max", "Min", "Mean"), x, *others)


@motif(since=11, converts=True)
def newer_operators(g: Builder) -> Value:
    x = g.value(rank=range(1, 4))
    return g.pick(
        lambda: g.Equal(x, partner(g, x)),
        lambda: g.CumSum(x, g.axis(x), exclusive=g.pick(0, 1), reverse=g.pick(0, 1)),
        lambda: g.CastLike(x, g.value(NUMBERS)),
        lambda: g.IsInf(x, detect_negative=g.pick(None, 0)),
        lambda: g.Dropout(x, ratio=g.pick(None, 0.25), outputs=g.pick(1, 2))[0],
        lambda: g.Compress(x, [True], axis=g.axis(x)),
        lambda: g.Shrink(x, bias=0.5),
        lambda: g.ThresholdedRelu(x),
        lambda: g.Round(x),
    )()


@motif(since=16, converts=True)
def grid_sample(g: Builder) -> Value:
    x = g.value("float32", shape=[None, None, FIXED, FIXED])
    grid = g.input(x.dtype, [x.shape[0], 2, 3, 2], -1.25, 1.25)
    mode = g.pick(None, "nearest", "cubic" if g.opset >= 20 else "bicubic")
    return g.GridSample(x, grid, mode=mode, padding_mode=g.pick(None, "border"))
