"""Identities of arithmetic, Casts, clamps and choices, and nodes that only copy."""

from itertools import pairwise

import numpy as np

from fuzzing.graphs.builder import FIXED, Builder
from fuzzing.graphs.motifs import motif
from fuzzing.graphs.motifs.general import REDUCTIONS, partner
from fuzzing.graphs.motifs.sizes import filled, shape_of
from fuzzing.graphs.values import ANY, FLOATS, NUMBERS, Value, onnx_type

_CAST_TYPES = (*dict.fromkeys(ANY), "bfloat16")
_EDGES = (0, 1, -1, 0.5, -0.75, 127, 128, 255, 256, 2049, 65504, 70000, 2**24 + 1, 2**53 + 1)


def _numbers(g: Builder) -> Value:
    return g.value(NUMBERS if g.opset >= 14 else (*FLOATS, "int32", "int64"))


@motif()
def neutral(g: Builder) -> Value:
    op = g.pick("Add", "Sub", "Mul", "Div", "Pow", "And", "Or")
    x = g.value("bool") if op in ("And", "Or") else _numbers(g)
    number = int(op not in ("Add", "Sub", "Or"))
    return g.node(op, x, g.near(number, 1 - number, -number))


@motif()
def repeat(g: Builder) -> Value:
    ops = ("Relu", "Abs", "Ceil", "Floor", "Sign", "Neg", "Reciprocal", "Round", "Not")
    op = g.pick(*ops)
    x = g.value("bool" if op == "Not" else g.near(FLOATS, NUMBERS))
    return g.node(g.near(op, *ops), g.node(op, x))


@motif()
def reciprocal(g: Builder) -> Value:
    x = g.value(g.near(FLOATS, ("int32", "int64")))
    inverse = g.pick(lambda: 1 / x, lambda: g.Reciprocal(x), lambda: x**-1)()
    return partner(g, x) * inverse


@motif(weight=2)
def signs(g: Builder) -> Value:
    x = g.value(g.near(FLOATS, ("int32", "int64", "int8")))
    y = partner(g, x)
    return g.pick(
        lambda: y + -x,
        lambda: y + x * -1,
        lambda: y - -x,
        lambda: -(x - y),
        lambda: g.node(g.near(g.pick("Abs", "Cos", "Cosh"), "Sin", "Relu"), -x),
    )()


@motif()
def zero_bias(g: Builder) -> Value:
    op, channels = g.pick("Conv", "ConvTranspose", "Gemm"), g.integer(1, 3)
    x = g.value(shape=[None, FIXED] if op == "Gemm" else [None, FIXED, FIXED])
    bias = g.near(np.zeros(channels), np.arange(channels))
    if op == "Gemm":
        beta = g.near(None, 0, 2, np.inf)
        return g.Gemm(x, g.weights(x, [x.size(1), channels]), bias, beta=beta)
    sizes = [channels, x.size(1)] if op == "Conv" else [x.size(1), channels]
    return g.node(op, x, g.weights(x, [*sizes, 1]), bias)


def _edges(g: Builder, dtype: str) -> Value:
    """Numbers at which some type rounds or overflows."""
    return g.input_of(*(g.rng.choice(np.array(_EDGES, object), 6).astype(dtype) for _ in g.feeds))


@motif(weight=2)
def casts(g: Builder) -> Value:
    x = _edges(g, g.pick("int64", "float32", "float64")) if g.chance(0.3) else g.value(ANY)
    first = x
    for _ in range(g.integer(1, 3)):
        if g.opset >= 15 and g.chance(0.2):
            x = g.CastLike(x, g.value(ANY))
        else:
            x = g.Cast(x, to=onnx_type(g.pick(first.dtype, g.pick(*_CAST_TYPES), "float64")))
    return g.NonZero(x) if g.chance(0.2) else x


@motif(since=9)
def cast_of_fill(g: Builder) -> Value:
    fill = np.array([g.pick(*_EDGES)]).astype(g.pick(*NUMBERS, "bool"))
    x = g.ConstantOfShape(g.Shape(g.input("float32", [None, None])), value=g.near(fill, None))
    return g.Cast(x, to=onnx_type(g.pick(*_CAST_TYPES)))


@motif(since=11)
def computed_parameter(g: Builder) -> Value:
    """Folding makes a constant of it, in a type that the runtime takes only from a node."""
    x = g.value(rank=2)
    if g.opset >= 18 and g.chance():
        return g.Pad(x, [g.integer(0, 2), 1], None, g.Cast([g.axis(x)], to=onnx_type("int32")))
    roi = g.Cast([0, 0.25, 1, 0.75], to=onnx_type(g.pick("float64", "float16")))
    mode = g.pick("tf_crop_and_resize", None)
    return g.Resize(x, roi, [1.0, 2.0], coordinate_transformation_mode=mode)


def _bound(g: Builder, x: Value) -> float:
    odd = (np.inf, -np.inf, np.nan, 0.1) if x.dtype.kind == "f" else (0, 100)
    return g.near(g.integer(0 if x.dtype.kind == "u" else -2, 2), *odd)


@motif(weight=2)
def clamps(g: Builder) -> Value:
    x = g.value(NUMBERS if g.opset >= 12 else FLOATS)
    for _ in range(g.integer(2, 3)):
        op = g.pick("Clip", "Min", "Max", "Relu")
        if op == "Clip":
            x = g.Clip(x, min=g.near(_bound(g, x), None), max=g.near(_bound(g, x), None))
        else:
            x = g.Relu(x) if op == "Relu" else g.node(op, x, g.near(_bound(g, x), g.weights(x)))
    return x


@motif()
def dropout(g: Builder) -> Value:
    settings = {"training_mode": g.pick(None, False)} if g.opset >= 12 else {}
    ratio = g.pick(None, 0.0, 0.5)
    return g.Dropout(g.value(), ratio=ratio, outputs=g.pick(1, 2), **settings)[0]


@motif(weight=2)
def same_view(g: Builder) -> Value:
    x = g.value(ANY, rank=range(1, 5))
    ones = [g.near(1, 2) for _ in x.shape]
    return g.pick(
        lambda: g.Reshape(x, shape_of(g, x)),
        lambda: g.Expand(x, ones[g.integer(0, x.rank) :]),
        lambda: g.Tile(x, ones),
        lambda: g.Flatten(x, axis=g.near(1, 0, -1)),
        lambda: g.Squeeze(x),
        lambda: g.Transpose(x, perm=g.near(list(range(x.rank)), None)),
        lambda: g.Identity(x),
    )()


@motif()
def same_resize(g: Builder) -> Value:
    x = g.value(g.near(FLOATS, ("uint8", "int32")), rank=g.pick(4, 2))
    scales = [1.0] * (x.rank - 1) + [g.near(1.0, 1.1, 2.0)]
    if g.opset < 11:
        op = "Resize" if g.opset == 10 else "Upsample"
        return g.node(op, x, scales=scales, mode=g.pick("nearest", "linear"))
    modes = "half_pixel asymmetric align_corners pytorch_half_pixel tf_crop_and_resize"
    by_sizes = g.chance()
    return g.Resize(
        x,
        np.array([0.25] * x.rank + [1] * x.rank, "float32"),
        np.zeros(0, "float32") if by_sizes and g.opset < 13 else None if by_sizes else scales,
        shape_of(g, x) if by_sizes else None,
        mode=g.pick("nearest", "linear", "cubic"),
        nearest_mode=g.pick(None, "ceil", "floor"),
        coordinate_transformation_mode=g.pick(*modes.split()),
    )


@motif()
def idle_window(g: Builder) -> Value:
    op = g.pick("Pad", "MaxPool", "AveragePool")
    x = g.value(NUMBERS if op == "Pad" else (*FLOATS, "float64", "uint8"), rank=3)
    if op == "Pad":
        pads = [0, 0, g.near(0, 1), 0, 0, g.near(0, -1)]
        return g.Pad(x, pads=pads, mode=g.pick(None, "edge", "reflect"))
    auto_pad = g.pick(None, "SAME_UPPER", "VALID")
    return g.node(op, x, kernel_shape=[g.near(1, 2)], strides=[g.near(1, 2)], auto_pad=auto_pad)


@motif()
def single_operand(g: Builder) -> Value:
    op = g.pick("Concat", "Concat", "Split", "Sum", "Min", "Max", "Mean")
    x = g.value(ANY if op in ("Concat", "Split") else FLOATS, rank=range(1, 4))
    axis = g.axis(x)
    if op != "Concat":
        return g.Split(x, axis=axis, outputs=1)[0] if op == "Split" else g.node(op, x)
    shape = [g.near(dim, 2) for dim in x.shape]
    shape[axis] = 0
    empty = [g.input(x.dtype, shape) for _ in range(g.integer(0, 2))]
    return g.Concat(*g.shuffled([x] * g.pick(1, 1, 2, 0) + empty), axis=axis)


@motif()
def idle_reduction(g: Builder) -> Value:
    x = g.value((*FLOATS, "int32", "int64"), shape=g.shuffled([1, *g.some([1, None, None], 0)]))
    op = "Reduce" + g.near(g.pick("Sum", "Mean", "Min", "Max", "Prod"), *REDUCTIONS.split())
    if g.opset >= 18 and g.chance(0.2):
        return g.node(op, x, axes=g.pick(None, []), noop_with_empty_axes=g.pick(1, 0))
    axes = [axis - g.pick(0, x.rank) for axis in range(x.rank) if x.size(axis) == 1]
    return g.node(op, x, axes=g.near(g.some(axes), None), keepdims=g.pick(None, 0))


@motif(since=9, weight=2)
def idle_where(g: Builder) -> Value:
    x = g.value((*FLOATS, "int32", "int64", "uint8"))
    varying = g.value("bool", shape=[g.pick(dim, 1) for dim in x.shape])
    condition = g.pick(
        lambda: g.const(np.full(g.broadcastable(x), g.chance())),
        lambda: filled(g, x, g.chance(), "bool"),
        lambda: g.Not(varying),
        lambda: varying,
    )()
    return g.Where(condition, *g.shuffled([x, x if condition is varying else partner(g, x)]))


@motif(since=9)
def zero_state(g: Builder) -> Value:
    op, gates = g.pick(("LSTM", 4), ("GRU", 3), ("RNN", 1))
    x = g.value("float32", shape=[FIXED, FIXED, FIXED])
    w, r = g.weights(x, [1, 2 * gates, x.size(2)]), g.weights(x, [1, 2 * gates, 2])
    like = g.input(x.dtype, [1, x.size(1), 2])
    states = [filled(g, like, g.near(0, 1), x.dtype) for _ in range(1 + (op == "LSTM"))]
    lengths = g.const(g.array([x.size(1)], "int32", 0, x.size(0))) if g.chance(0.3) else None
    return g.node(op, x, w, r, None, lengths, *states, hidden_size=2, outputs=g.integer(1, 2))[0]


@motif(since=11)
def label_encoders(g: Builder) -> Value:
    labels = {"int64": [0, 1, 2, -1], "float": [0.0, 1.0, 2.5, np.nan], "string": ["a", "b", "1"]}
    kinds = [g.pick(*labels) for _ in range(3)]
    x = g.value({"float": "float32", "string": "object"}.get(kinds[0], "int64"))
    for source, target in pairwise(kinds):
        keys = g.some(labels[source]) + g.near([], labels[source][:1])
        table = {
            f"keys_{source}s": keys,
            f"values_{target}s": [g.pick(*labels[target]) for _ in keys],
            f"default_{target}": g.pick(None, *labels[target]),
        }
        x = g.LabelEncoder(x, domain="ai.onnx.ml", **table)
    return x


# The rules below ask for moderate numbers, so these motifs make their own inputs.


@motif(enable=["single-softmax"])
def softmax_of_one(g: Builder) -> Value:
    x = g.input(g.pick(*FLOATS), g.shuffled([1, *g.some([1, None], 0)]), -2, 2)
    return g.node(g.pick("Softmax", "LogSoftmax"), x, axis=g.axis(x))


@motif(enable=["monotone-argmax"])
def argmax_of_rising(g: Builder) -> Value:
    x = g.input("float32", [None] * g.integer(1, 3), 0.25, 3)
    op, axis = g.near(g.pick("Exp", "Log", "Sqrt", "Softmax", "LogSoftmax"), "Neg"), g.axis(x)
    y = g.node(op, x, axis=g.near(axis, g.axis(x)) if "Softmax" in op else None)
    last = g.pick(None, 1) if g.opset >= 12 else None
    return g.ArgMax(y, axis=axis, keepdims=g.pick(None, 0), select_last_index=last)


@motif(since=8, until=21, enable=["random-dropout"])
def dropout_that_keeps_all(g: Builder) -> Value:
    x = g.input("float32", [None, FIXED])
    settings = {"seed": 1.0, "high": g.near(None, 2.0)}
    if g.chance():
        noise = g.RandomUniformLike(x, **settings)
    else:
        noise = g.RandomUniform(shape=[1, x.size(1)], **settings)
    return x * g.Floor(noise + g.near(1, 0, 0.5))


@motif(since=11)
def range_of_a_vector(g: Builder) -> Value:
    limit = g.Neg(g.const(g.near([-3], -3), "int64"))
    return g.Range(g.input("int64", [], -2, 2), limit, g.pick(1, 2))
