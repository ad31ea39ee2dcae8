"""The linear rules on convolutions and pools, and on runs of arithmetic with constants."""

from collections.abc import Sequence
from math import inf
from typing import Any

import numpy as np

from fuzzing.graphs.builder import FIXED, Builder
from fuzzing.graphs.motifs import motif
from fuzzing.graphs.values import FLOATS, NUMBERS, Value

CONV_TYPES = ("float32",) * 9 + ("float16",)


def image(g: Builder, types: Any = CONV_TYPES) -> Value:
    """With one to three spatial axes, which in a new input are long enough for any window."""
    space = g.pick(2, 1, 2, 1, 3)
    if g.chance(0.3):
        return g.value(types, shape=[None, FIXED] + [None] * space)
    sizes = [g.dim_of(g.pick((5, 5), (6, 6), (4, 4), (7, 7), (5, 6), (6, 3))) for _ in range(space)]
    return g.input(g.pick(*types), [None if space < 3 else 1, FIXED, *sizes])


def window(g: Builder, kernel: Sequence[int]) -> dict[str, Any]:
    """Strides and padding."""
    strides = g.pick(None, None, [g.integer(1, 3) for _ in kernel])
    if g.chance(0.25):
        return {"strides": strides, "auto_pad": g.pick("SAME_UPPER", "SAME_LOWER", "VALID")}
    pads = [g.integer(0, size - 1) for size in [*kernel, *kernel]]
    return {"strides": strides, "pads": g.pick(None, pads)}


def conv(
    g: Builder, x: Value, op: str = "Conv", kernel: Sequence[int] = (), **settings: Any
) -> Value:
    """Whatever `settings` leave open is drawn."""
    kernel, channels = kernel or [g.integer(1, 3) for _ in x.shape[2:]], x.size(1)
    group = g.pick(1, *(count for count in range(1, channels + 1) if channels % count == 0))
    width = g.integer(1, 3)
    shape = [channels, width] if op == "ConvTranspose" else [group * width, channels // group]
    w, b = g.weights(x, [*shape, *kernel]), g.weights(x, [group * width]) if g.chance() else None
    drawn = window(g, kernel) | {"group": group, "kernel_shape": g.pick(None, kernel)}
    if "auto_pad" not in drawn:
        drawn["dilations"] = g.near(None, [g.integer(1, 2) for _ in kernel])
    if "pads" in settings:
        drawn.pop("auto_pad", None)
    if op == "ConvTranspose" and drawn["strides"]:
        drawn["output_padding"] = [g.integer(0, stride - 1) for stride in drawn["strides"]]
    return g.node(op, x, w, b, **drawn | settings)


def arithmetic(g: Builder, x: Value, shape: Sequence[Any] | None = None) -> Value:
    """One step with a constant, usually of this shape."""
    c = g.weights(x, g.near(shape, [], None, [2] + [1] * x.rank))
    if x.dtype.kind == "f" and g.chance(0.05):
        c = g.const(g.pick(0, inf, 1e-7, 4096), x.dtype)
    return g.node(g.pick("Mul", "Add", "Sub", "Div"), *g.near((x, c), (c, x)))


def batchnorm(g: Builder, x: Value) -> Value:
    gamma, beta, mean = (g.weights(x, x.shape[1:2]) for _ in range(3))
    variance = g.weights(x, x.shape[1:2], low=g.near(0.25, -0.5))
    return g.BatchNormalization(x, gamma, beta, mean, variance, epsilon=g.pick(None, 0.25))


def on_channels(g: Builder, x: Value) -> Value:
    if g.chance(0.25):
        return batchnorm(g, x)
    return arithmetic(g, x, [1] * g.pick(0, 1) + [x.shape[1]] + [1] * (x.rank - 2))


@motif(weight=3)
def affine_after(g: Builder) -> Value:
    y = on_channels(g, conv(g, image(g), g.pick("Conv", "Conv", "ConvTranspose")))
    return on_channels(g, y) if g.chance(0.3) else y


@motif(weight=3)
def affine_before(g: Builder) -> Value:
    return conv(g, on_channels(g, image(g)), g.pick("Conv", "Conv", "ConvTranspose"))


@motif()
def affine_across(g: Builder) -> Value:
    y = conv(g, image(g))
    y = g.Reshape(y, [0, g.near(0, 1), -1]) if g.chance() else y
    y = g.Transpose(y, perm=g.near([0, *range(2, y.rank), 1], g.shuffled(range(y.rank))))
    return arithmetic(g, y, y.shape[-1:])


def padded(g: Builder, x: Value, fill: Any) -> Value:
    sides = [[g.near(0, 0, 0, 1), 0, *(g.near(g.pick(1, 0), 2, -1) for _ in x.shape[2:])]]
    sides.append([0, 0, *(g.near(g.pick(1, 0), 2) for _ in x.shape[2:])])
    axes = g.shuffled(range(2 - x.rank, 0)) if g.opset >= 18 and g.chance(0.3) else None
    pads = [side[axis] for side in sides for axis in axes or range(x.rank)]
    mode = g.near(None, "edge", "reflect")
    return g.Pad(x, pads=pads, constant_value=fill, axes=axes, mode=mode)


@motif(weight=2)
def pad_before_conv(g: Builder) -> Value:
    if g.opset < 11 or not g.chance(0.25):
        return conv(g, padded(g, image(g), g.near(None, 0, 1)))
    x, zero = image(g, ("uint8",)), g.pick(None, 0, 2)
    kernel = [g.integer(1, 3) for _ in x.shape[2:]]
    w = g.weights(x, [2, x.size(1), *kernel])
    return g.ConvInteger(padded(g, x, g.near(zero, 1, None)), w, zero, **window(g, kernel))


def pool(g: Builder, x: Value, op: str) -> Value:
    kernel = [g.pick(3, 2, 3, 1) for _ in x.shape[2:]]
    settings = window(g, kernel) | {"kernel_shape": kernel}
    if op == "AveragePool":
        settings["count_include_pad"] = g.pick(1, None)
    if g.opset >= 19 or (op == "MaxPool" and g.opset >= 10):
        settings |= {"ceil_mode": g.near(None, 1), "dilations": g.near(None, [2] * len(kernel))}
    return g.node(op, x, outputs=g.near(1, 2) if op == "MaxPool" else 1, **settings)[0]


@motif(weight=3)
def pad_before_pool(g: Builder) -> Value:
    if g.chance(0.4):
        return pool(g, padded(g, image(g), g.near(None, 0, 1)), "AveragePool")
    if g.opset >= 12 and g.chance(0.2):
        return pool(g, padded(g, image(g, ("uint8", "int8")), g.pick(None, 1)), "MaxPool")
    x = image(g)
    x = g.Clip(x, min=g.pick(0, -1), max=2) if g.chance(0.3) else g.near(g.Relu, g.Abs, g.Neg)(x)
    return pool(g, padded(g, x, g.pick(None, -inf, -1, 0.5)), "MaxPool")


@motif(enable=["explicit-pads"])
def automatic_padding(g: Builder) -> Value:
    if g.chance():
        return pool(g, image(g), g.pick("MaxPool", "AveragePool", "LpPool"))
    return conv(g, image(g), auto_pad=g.pick("SAME_UPPER", "SAME_LOWER", "VALID"), pads=None)


@motif(weight=2)
def crop(g: Builder) -> Value:
    x = image(g)
    padding = {"pads": [g.integer(0, 2) for _ in x.shape[2:] * 2]} if g.chance(0.7) else {}
    y = conv(g, x, g.pick("Conv", "Conv", "ConvTranspose"), **padding)
    axes = g.near(g.some(range(2, y.rank)), g.axes(y))
    starts = [g.near(g.pick(0, 1), 2, -2) for _ in axes]
    ends = [g.near(g.pick(-1, 2**63 - 1), -2, y.size(axis), 2) for axis in axes]
    steps = g.near(None, [2] * len(axes), [-1] * len(axes)) if g.opset >= 10 else None
    return g.Slice(y, starts=starts, ends=ends, axes=axes, steps=steps)


@motif()
def stride_after(g: Builder) -> Value:
    y = conv(g, image(g), strides=None)
    for _ in range(g.integer(0, 2)):
        y = on_channels(g, y) if g.chance() else g.pick(g.Relu, g.Tanh, g.Softmax)(y)
    space = y.shape[2:]
    strides = [g.integer(1, 4) for _ in space]
    return conv(g, y, kernel=[g.near(1, 2) for _ in space], strides=strides)


@motif()
def space_to_batch(g: Builder) -> Value:
    """A dilated convolution as TensorFlow writes it, on channels first."""
    rates, blocks = ([g.pick(2, 3, 1), g.pick(2, 3)] for _ in range(2))
    channels = g.integer(1, 3)
    sizes = [rate * block for rate, block in zip(rates, blocks, strict=True)]
    x = g.value(CONV_TYPES, shape=[None, channels, *sizes])
    there = g.pick([3, 5, 0, 1, 2, 4], [0, 3, 5, 1, 2, 4])
    split = g.Reshape(x, [-1, channels, blocks[0], rates[0], blocks[1], rates[1]])
    batches = g.Transpose(split, perm=g.near(there, [5, 3, 0, 1, 2, 4], [2, 4, 0, 1, 3, 5]))
    y = conv(g, g.Reshape(batches, [-1, channels, *blocks]), strides=g.near(None, [2, 1]))
    lead = [-1, *rates] if there[0] == 0 else [*rates, -1]
    y = g.Reshape(y, [*lead, *(y.size(axis) for axis in (1, 2, 3))])
    y = g.Transpose(y, perm=np.argsort(there))
    return g.Reshape(y, [-1, y.size(1), y.size(2) * y.size(3), y.size(4) * y.size(5)])


@motif()
def cropped(g: Builder) -> Value:
    """A causal convolution pads both ends, and drops one of them again."""
    channels, width = g.integer(1, 3), g.integer(1, 3)
    x = g.value(CONV_TYPES, shape=[None, channels, g.near(g.integer(3, 6), None)])
    w = g.weights(x, [2, channels, 2])
    padding = g.pick({"pads": [width] * 2, "dilations": [width]}, {"auto_pad": "SAME_UPPER"})
    y = g.Conv(x, w, strides=g.near(None, [2]), **padding)
    start, end = g.pick((0, -width), (1, -1), (width, 99), (0, -width - 1))
    return g.Slice(y, starts=[start], ends=[end], axes=[g.near(2, 1)])


@motif(weight=2)
def chain(g: Builder) -> Value:
    x = g.value(g.pick(FLOATS, NUMBERS))
    shape = g.broadcastable(x)
    for _ in range(g.integer(2, 4)):
        x = arithmetic(g, x, shape)
    return x


@motif(weight=2)
def affine_after_norm(g: Builder) -> Value:
    x = g.value(shape=[None, FIXED] + [FIXED] * g.integer(1, 2))
    since = {"Batch": 0, "Instance": 0, "Layer": 17, "Group": 21, "RMS": 23}
    kind = g.pick(*(kind for kind, opset in since.items() if opset <= g.opset))
    if kind == "Batch":
        return on_channels(g, batchnorm(g, x))
    if kind in ("Instance", "Group"):
        groups = g.pick(1, x.size(1)) if kind == "Group" else None
        gamma, beta = (g.weights(x, x.shape[1:2]) for _ in range(2))
        return on_channels(g, g.node(f"{kind}Normalization", x, gamma, beta, num_groups=groups))
    axis = g.integer(1 - x.rank, -1)
    shapes = [g.near(x.shape[axis:], g.broadcastable(x)) for _ in range(2)]
    operands = [g.weights(x, shape) for shape in shapes[: 1 if kind == "RMS" else g.pick(2, 1)]]
    return arithmetic(g, g.node(f"{kind}Normalization", x, *operands, axis=axis), shapes[0])


@motif(until=21, enable=["random-uniform-fusion"])
def affine_after_noise(g: Builder) -> Value:
    """With a seed, both models draw the same numbers on their first runs."""
    bounds = {"low": g.pick(None, -2), "high": g.pick(None, 3), "seed": 1}
    x = g.RandomUniformLike(g.value("float32"), **bounds)
    return arithmetic(g, x, [])
