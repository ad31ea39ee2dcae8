"""Convolutions and matrix products on integers, in each form that a model may come in."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fuzzing.graphs.builder import FIXED, Builder
from fuzzing.graphs.motifs import motif
from fuzzing.graphs.motifs.quantizers import (
    REQUANTIZE,
    Grid,
    activation,
    choose_passes,
    clipped,
    dequantize,
    grid,
    pair,
    perhaps_quantized,
    quantize,
    real,
)
from fuzzing.graphs.values import Value, onnx_type

_CONTRIB = "com.microsoft"


def _stored(g: Builder, like: Value, shape: Sequence[int], axis: int) -> tuple[Value, Grid]:
    """Weights as integers. They are small, since x86 without VNNI clamps sums of large ones."""
    dtype, per_axis = g.pick("int8", "int8", "uint8"), g.opset >= 13 and g.chance()
    w = g.const(g.array(shape, dtype, -63, 63))
    sizes = (shape[axis],) if per_axis else ()
    scale = np.asarray(g.rng.choice(g.pick([2**-5, 2**-6], [0.02, 0.013]), sizes), like.dtype)
    return w, Grid(scale, g.array(sizes, dtype, 0, g.pick(0, 0, 9)), axis if per_axis else None)


def _weights(g: Builder, like: Value, shape: Sequence[int], axis: int) -> tuple[Value, Grid]:
    w, on = _stored(g, like, shape, axis)
    if g.chance(0.1):
        return g.const(np.sign(w.samples[0] - 9.5) * 2**-5, like.dtype), replace(on, axis=-9)
    return pair(g, g.weights(like, shape), on) if g.chance(0.3) else dequantize(g, w, on), on


def _bias(g: Builder, x: Grid, w: Grid, count: int, axis: int) -> Value | None:
    """On the scale of the sums, since lowering rounds it to that, and none if they have several."""
    if x.axis is not None or w.axis not in (None, axis) or g.chance(0.3) or g.has_strayed:
        return None
    g.assumptions["binarize-weights"] = lambda _: False  # It would change that scale.
    steps = 2 * g.array([count], "int32", -99, 99)
    scale = np.asarray(x.scale * w.scale)
    if g.chance():
        return g.const(steps * scale, scale.dtype)
    return g.DequantizeLinear(g.const(steps), g.const(scale), axis=0 if scale.ndim else None)


def _input(g: Builder, x: Value, axis: int | None = None) -> tuple[Value, Grid]:
    on = grid(g, x, axis if g.opset >= 13 else None)
    return dequantize(g, quantize(g, x, on), on), on


def _finish(g: Builder, y: Value) -> Value:
    on = grid(g, y)
    y = clipped(g, y, on) if g.chance(0.3) else y
    # What is tapped takes no bias from a later motif, which lowering would round.
    return pair(g, y, g.near(on, None)) if g.chance(0.7) else g.tap(y)


@motif(since=10, weight=4)
def convolution(g: Builder) -> Value:
    choose_passes(g, "quantize-bias", "binarize-weights", "weights-to-fq", in_float=True)
    source = real(g, [None, FIXED, *[None] * g.near(2, 1)])
    x, on = _input(g, source, 1 if g.chance(0.25) else None)
    group, kernel = g.pick(1, x.size(1)), [g.pick(1, 3)] * (x.rank - 2)
    if g.chance(0.25):
        w, weights = _weights(g, x, [x.size(1), 2, *kernel], g.near(1, 0))
        bias = _bias(g, on, weights, 2, 1) if group == 1 else None
        return _finish(g, g.ConvTranspose(x, w, bias, group=group))
    w, weights = _weights(g, x, [2 * group, x.size(1) // group, *kernel], g.near(0, 1))
    bias = _bias(g, on, weights, 2 * group, 0)
    return _finish(g, g.Conv(x, w, bias, group=group, pads=[size // 2 for size in kernel] * 2))


@motif(since=10, enable=["quantize-bias"])
def float_bias(g: Builder) -> Value:
    x, on = _input(g, real(g, [None, FIXED, None]))
    w, weights = _weights(g, x, [2, x.size(1), 1], 0)
    return g.Conv(x, w, _bias(g, on, weights, 2, 0))


@motif(since=10, weight=4)
def product(g: Builder) -> Value:
    choose_passes(g, "quantize-bias", "binarize-weights", "weights-to-fq")
    source = real(g, [*[None] * g.pick(1, 1, 0, 2), FIXED])
    x, on = _input(g, source, g.near(None, -1))
    depth = x.size(-1)
    if x.rank == 2 and g.chance():
        flip = g.pick(0, 1)
        w, weights = _weights(g, x, [3, depth] if flip else [depth, 3], g.near(1 - flip, flip))
        bias, factors = _bias(g, on, weights, 3, 1 - flip), g.near({}, {"alpha": 2}, {"beta": -1})
        return _finish(g, g.Gemm(x, w, bias, transB=flip, **factors))
    shape = g.pick([depth, 3], [depth, 3], [depth], [2, depth, 3])
    if g.chance(0.2):
        return _finish(g, x @ _input(g, g.value(x.dtype, shape=shape))[0])
    w, weights = _weights(g, x, shape, g.near(len(shape) - 1, 0))
    bias = _bias(g, on, weights, shape[-1], 1) if len(shape) == 2 else None
    return _finish(g, x @ w + bias if bias else x @ w)


@motif(since=10)
def product_in_a_body(g: Builder) -> Value:
    choose_passes(g)
    x, _ = _input(g, real(g, [None, FIXED]))
    w, _ = _weights(g, x, [x.size(1), 3], 1)
    with g.body() as first:
        one = first.graph([], [g.Abs(perhaps_quantized(g, x @ w))])
    with g.body() as second:
        two = second.graph([], [g.Relu(x)])
    flag = g.input_of(np.array(True), np.array(False))
    return g.If(flag, then_branch=one, else_branch=two)


@motif(since=10)
def factor_for_each_channel(g: Builder) -> Value:
    choose_passes(g, "multiply-to-group-convolution")
    x, _ = activation(g, [None, FIXED, None, None])
    return pair(g, x * g.weights(x, g.near([x.size(1), 1, 1], [x.size(3)])))


@motif(since=10)
def requantized_pool(g: Builder) -> Value:
    """`requantize` changes results, unless all that is averaged is equal, as it is here."""
    is_first = "passes" not in g.options and not g.main.nodes
    choose_passes(g)
    if is_first and "low-precision" in g.options.get("passes", ""):
        g.options["passes"] += REQUANTIZE
    x, _ = _input(g, real(g, [None, FIXED, 1, 1]))
    x = g.AveragePool(g.Tile(x, [1, 1, 2, 4]), kernel_shape=[2, 2])
    return _finish(g, g.Conv(x, _weights(g, x, [2, x.size(1), 1, 1], 0)[0]))


def _integers(g: Builder, x: Value, dtype: str) -> list[Value]:
    """An operand of a QLinear operator, with its scale and zero point."""
    on = grid(g, x, dtype=dtype)
    return [quantize(g, x, on), g.const(on.scale), g.const(on.zero)]


def _result(g: Builder, x: Value, dtype: str) -> tuple[list[Value], Grid]:
    on = grid(g, x, dtype=dtype)
    return [g.const(on.scale), g.const(on.zero)], on


@motif(since=10, weight=3)
def integer_kernels(g: Builder) -> Value:
    choose_passes(g)
    is_conv, dtype = g.chance(), g.pick("uint8", "uint8", "int8")
    x = g.value("float32", shape=[None, FIXED, None, None] if is_conv else [None, FIXED])
    w, weights = _stored(g, x, [3, x.size(1), 1, 1] if is_conv else [x.size(1), 3], 1 - is_conv)
    q, scale, zero = _integers(g, x, dtype)
    bias = g.const(g.array([3], "int32", -999, 999)) if g.chance() else None
    if g.chance():
        offset = g.const(weights.zero.flat[0] if is_conv else weights.zero)
        sums = g.node("ConvInteger" if is_conv else "MatMulInteger", q, w, zero, offset)
        shape = [-1, 1, 1] if is_conv else [-1]
        sums = sums + g.const(bias.samples[0].reshape(shape)) if bias else sums
        factor = (scale.samples[0] * weights.scale).reshape(shape)
        return _finish(g, g.Cast(sums, to=onnx_type("float32")) * g.const(factor))
    operands = [q, scale, zero, w, g.const(weights.scale), g.const(weights.zero)]
    result, on = _result(g, x, dtype)
    if is_conv:
        y = g.QLinearConv(*operands, *result, bias)
    elif bias:
        y = g.QGemm(*operands, bias, *result, alpha=g.near(None, 2.0), domain=_CONTRIB)
    else:
        y = g.QLinearMatMul(*operands, *result)
    return dequantize(g, y, on) if g.chance(0.8) else y


@motif(since=10, weight=3)
def kernels_of_the_runtime(g: Builder) -> Value:
    choose_passes(g)
    x, dtype = g.value("float32", shape=[None, FIXED, FIXED, FIXED]), g.pick("uint8", "int8")
    first, (result, on) = _integers(g, x, dtype), _result(g, x, dtype)
    op = g.pick("Add", "Mul", "Where", "Concat", "Sigmoid", "LeakyRelu", "GlobalAveragePool")
    operands, settings = [*first, *result], {}
    if op in ("Add", "Mul", "Where", "Concat"):
        both = [*first, *_integers(g, g.value(x.dtype, shape=x.shape), dtype)]
        operands = [*result, *both] if op == "Concat" else [*both, *result]
    if op == "Where":
        operands.insert(0, g.value("bool", shape=x.shape))
    elif op == "Concat":
        settings = {"axis": g.axis(x)}
    elif op == "GlobalAveragePool":
        settings = {"channels_last": g.pick(0, 1)}
    return dequantize(g, g.node(f"QLinear{op}", *operands, domain=_CONTRIB, **settings), on)
