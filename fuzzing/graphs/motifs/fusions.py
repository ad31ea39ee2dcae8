"""Activations, reductions and normalizations, written out."""

from math import inf, pi, prod, sqrt
from typing import Any

from fuzzing.graphs.builder import FIXED, Builder
from fuzzing.graphs.exclusions import is_finite
from fuzzing.graphs.motifs import motif
from fuzzing.graphs.values import FLOATS, NUMBERS, Misfit, Value, onnx_type


def moderate(g: Builder) -> Value:
    """For the rules that are off because they differ on zeros, infinities or large numbers."""
    return g.input(g.pick(*FLOATS), [None] * g.integer(1, 3), *g.pick((0.25, 2), (-2, -0.25)))


def over(g: Builder, x: Value, divisor: float) -> Value:
    return x / divisor if g.chance() else x * (1 / divisor)


def squared(g: Builder, x: Value) -> Value:
    return x * x if g.chance() else x ** g.near(2, 3)


def times(g: Builder, *factors: Any) -> Value:
    """In any order, beginning with a value."""
    result, *others = sorted(g.shuffled(factors), key=lambda f: not isinstance(f, Value))
    for factor in g.shuffled(others):
        result = result * factor
    return result


@motif(weight=2)
def rectifier(g: Builder) -> Value:
    x = g.value(g.near(FLOATS, NUMBERS))
    if g.chance(0.2):
        return g.Max(x, 0)
    leak = x * g.near(g.pick(0.25, 0.1), 0, 1, 2, -0.5, inf)
    if g.chance(0.4):
        return g.Max(x, leak)
    test = g.pick("Greater", "Less") + (g.pick("", "OrEqual") if g.opset >= 12 else "")
    return g.Where(g.node(test, *g.shuffled([x, 0])), *g.shuffled([x, leak]))


@motif()
def prelu(g: Builder) -> Value:
    x = g.value(g.near(FLOATS, NUMBERS))
    slope = g.weights(x, g.near(None, [2] + [1] * x.rank))
    negative = (g.Relu(-x) if g.chance() else g.Min(x, 0)) * slope
    return g.node(g.pick("Add", "Sub"), g.Relu(x), negative)


@motif(enable=["prelu-fusion-abs"])
def prelu_by_abs(g: Builder) -> Value:
    x = moderate(g)
    return g.Relu(x) + over(g, (x - g.Abs(x)) * g.weights(x), 2)


def clamped(g: Builder, x: Value, top: float) -> Value:
    floor = g.Relu if g.chance() else lambda x: g.Max(x, 0)
    match g.pick("clip", "floor first", "cap first"):
        case "clip":
            return g.Clip(x, min=g.near(0, -1, None), max=g.near(top, 5, None))
        case "floor first":
            return g.Min(floor(x), top)
    return floor(g.Min(x, top))


@motif(weight=3)
def hard_gate(g: Builder) -> Value:
    x = g.value(g.near(FLOATS, NUMBERS))
    match g.pick("sigmoid", "line", "swish", "scaled first", "operator"):
        case "sigmoid":
            gate = over(g, clamped(g, x + 3, 6), 6)
        case "line":
            gate = clamped(g, over(g, x, g.pick(6, 4, -2, 5)) + g.pick(0.5, 0.25, -1), 1)
        case "swish":
            return over(g, x * clamped(g, x + 3, 6), 6)
        case "scaled first":
            return x / 6 * clamped(g, x + 3, 6)
        case _:
            return x * g.HardSigmoid(x, alpha=g.near(1 / 6, None, 0.167), beta=g.near(None, 0.4))
    return x * gate if g.chance() else gate


@motif(enable=["sigmoid-fusion"])
def sigmoid(g: Builder) -> Value:
    x, slope = moderate(g), g.pick(1.5, -1, 1, 0)
    below = 1 + g.Exp(g.pick(lambda: -x, lambda: -(x * slope), lambda: x * slope)())
    return g.Reciprocal(below) if g.chance(0.3) else g.pick(1, x) / below


@motif(since=24, enable=["swish-fusion"])
def swish(g: Builder) -> Value:
    x = g.value()
    return x * g.Sigmoid(x if g.chance() else x * g.pick(1.702, 2, -1, 0))


@motif(enable=["softplus-fusion"])
def softplus(g: Builder) -> Value:
    x = moderate(g)
    y = g.Log(g.Exp(x) + 1)
    return x * g.Tanh(y) if g.chance() else y


@motif(since=16)
def mish(g: Builder) -> Value:
    x = g.value()
    return x * g.Tanh(g.Softplus(x))


@motif(since=16, weight=2)
def gelu(g: Builder) -> Value:
    x, root, cubic = g.value(), sqrt(2 / pi), 0.044715
    match g.pick("erf", "cube", "square"):
        case "erf":
            sign = g.Erf(over(g, x, sqrt(2)))
        case "cube":
            sign = g.Tanh(root * (x + times(g, cubic, *([x**3] if g.chance() else [x] * 3))))
        case _:
            sign = g.Tanh(times(g, root, x, 1 + cubic * squared(g, x)))
    match g.pick("product", "halved", "gate"):
        case "product":
            return times(g, 0.5, x, 1 + sign)
        case "halved":
            return x * (1 + sign) / 2
    return x * (0.5 + 0.5 * sign)


@motif(weight=2)
def reduction(g: Builder) -> Value:
    x = g.value(g.near(FLOATS, NUMBERS), rank=g.near(range(1, 5), 0))
    axes = g.near(g.axes(x), None, []) if x.rank else None
    noop = g.near(None, 1) if g.opset >= 18 else None
    options = {"axes": axes, "keepdims": g.pick(None, 0), "noop_with_empty_axes": noop}
    if g.chance(0.4):
        count = prod(x.size(axis) for axis in axes or range(x.rank))
        return over(g, g.ReduceSum(x, **options), g.near(count, count + 1) or 1)
    total = g.ReduceSum(squared(g, x) if g.chance(0.7) else g.Abs(x), **options)
    return g.Sqrt(total) if g.chance() else total


@motif(enable=["lp-norm-fusion"])
def unit_vectors(g: Builder) -> Value:
    x = moderate(g)
    axes = g.near([g.axis(x)], g.axes(x), None)
    return x / g.node(g.pick("ReduceL1", "ReduceL2"), x, axes=axes, keepdims=g.near(None, 0))


@motif(weight=2)
def softmax_in_parts(g: Builder) -> Value:
    x = g.value(rank=range(1, 5))
    axes = g.near([g.pick(-1, g.axis(x))], g.axes(x), None)
    peak = g.ReduceMax(x, axes=axes, keepdims=g.near(None, 0))
    shifted = x - (g.Max(peak, -inf) if g.chance(0.2) else peak)
    if g.chance(0.4):
        return g.Softmax(shifted, axis=g.near(axes and axes[0], None, g.axis(x)))
    powers = g.Exp(g.near(shifted, x))
    return powers / g.ReduceSum(powers, axes=g.near(axes, g.axes(x)))


@motif(enable=["log-softmax-fusion"])
def log_of_softmax(g: Builder) -> Value:
    x = moderate(g)
    return g.Log(g.Softmax(x, axis=g.near(g.axis(x), None)))


def normalized(g: Builder, x: Value, axes: list[int], *, centers: bool) -> Value:
    if centers:
        x = x - g.ReduceMean(x, axes=g.near(axes, g.axes(x)))
    guarded = g.ReduceMean(squared(g, x), axes=axes) + g.near(g.pick(1e-5, 0.25), 0, -0.25)
    match g.pick("divide", "reciprocal", "one over", "power"):
        case "divide":
            return x / g.Sqrt(guarded)
        case "reciprocal":
            return x * g.Reciprocal(g.Sqrt(guarded))
        case "one over":
            return x * (1 / g.Sqrt(guarded))
    return x * guarded**-0.5


def scaled_and_shifted(g: Builder, x: Value, shape: list[Any]) -> Value:
    """Either may be missing, be computed, or have another shape."""
    for op in ("Mul", "Add"):
        own = g.near(shape, g.broadcastable(x), [1, *shape], [2] + [1] * x.rank)
        is_computed = g.chance(0.2) or any(isinstance(dim, str) for dim in own)
        if not g.chance(0.25):
            factor = g.value(x.dtype, shape=own) if is_computed else g.weights(x, own)
            if not is_finite(factor):
                raise Misfit("the norms take their scale to be finite")
            x = g.node(op, x, factor)
    return x


@motif(since=16, weight=4)
def layer_norm(g: Builder) -> Value:
    is_wide = g.chance(0.25)
    x = g.value(g.near("float16", NUMBERS) if is_wide else FLOATS, rank=range(1, 5))
    count = g.pick(1, g.integer(1, x.rank))
    axes = [axis + g.pick(0, x.rank) for axis in g.shuffled(range(-count, 0))]
    data = g.Cast(x, to=onnx_type(g.near("float32", "float64", "float16"))) if is_wide else x
    y = normalized(g, data, g.near(axes, g.axes(x)), centers=g.opset < 23 or g.chance(0.4))
    y = g.Cast(y, to=onnx_type(g.near(x.dtype, "float16"))) if is_wide else y
    return scaled_and_shifted(g, y, list(x.shape[-count:]))


@motif(weight=2)
def instance_norm(g: Builder) -> Value:
    space = g.integer(1, 3)
    x = g.value(shape=[None, g.near(FIXED, None)] + [None] * space)
    y = normalized(g, x, g.near(list(range(2, x.rank)), g.axes(x)), centers=True)
    return scaled_and_shifted(g, y, [1] * g.pick(0, 1) + [x.shape[1]] + [1] * space)


@motif(since=20, enable=["group-norm-fusion"])
def group_norm(g: Builder) -> Value:
    groups, space = g.integer(1, 3), g.integer(1, 2)
    channels = groups * g.integer(1, 3)
    x = g.value(shape=[None, channels] + [g.near(FIXED, None)] * space)
    grouped = g.Reshape(x, [g.near(0, 1), groups, -1])
    if any((s.var(-1) < 0.1 * s.mean(-1) ** 2).any() for s in grouped.samples if s.size):
        raise Misfit("the rule says that it loses digits here")
    statistics = (g.weights(x, [groups]) for _ in range(2))
    y = g.InstanceNormalization(grouped, *statistics, epsilon=g.pick(None, 0.25))
    return scaled_and_shifted(g, g.Reshape(y, g.Shape(x)), [channels] + [1] * space)
