"""Single operators of all kinds, which feed the other motifs and read their results."""

from fuzzing.graphs.builder import FIXED, Builder
from fuzzing.graphs.motifs import motif
from fuzzing.graphs.values import ANY, FLOATS, NUMBERS, Value, onnx_type

UNARY = """Relu Neg Abs Sigmoid Tanh Exp Floor Ceil Sqrt Log Reciprocal Softplus Softsign Elu Selu
    LeakyRelu HardSigmoid Sin Cos Atan Identity Erf Sign Cosh Sinh IsNaN Round HardSwish Mish"""
REDUCTIONS = "Sum Mean Max Min Prod L1 L2 SumSquare LogSumExp LogSum"


def partner(g: Builder, x: Value) -> Value:
    """A constant or another value that broadcasts with x."""
    if g.chance():
        return g.weights(x)
    shape = [g.near(dim, 1) for dim in x.shape[g.near(0, *range(x.rank + 1)) :]]
    return g.value(x.dtype, shape=shape)


@motif(weight=3)
def unary(g: Builder) -> Value:
    return g.node(g.pick(*UNARY.split()), g.value(g.near(FLOATS, NUMBERS)))


@motif(weight=3)
def binary(g: Builder) -> Value:
    x = g.value(NUMBERS if g.opset >= 14 else FLOATS)
    return g.node(g.pick("Add", "Mul", "Sub", "Div", "Max", "Min"), x, partner(g, x))


@motif(since=9)
def select(g: Builder) -> Value:
    x = g.value(NUMBERS)
    condition = g.node(g.pick("Less", "Greater", "Equal"), x, partner(g, x))
    return g.Where(condition, x, partner(g, x))


@motif()
def cast(g: Builder) -> Value:
    return g.Cast(g.value(ANY), to=onnx_type(g.pick(*ANY, "bfloat16")))


@motif(weight=2)
def reduce(g: Builder) -> Value:
    x = g.value(g.near(FLOATS, NUMBERS), rank=range(1, 5))
    op = "Reduce" + g.pick(*REDUCTIONS.split())
    return g.node(op, x, axes=g.near(g.axes(x), None), keepdims=g.pick(None, 0))


@motif()
def transpose(g: Builder) -> Value:
    x = g.value(ANY, rank=range(1, 6))
    return g.Transpose(x, perm=g.near(g.shuffled(range(x.rank)), None))


@motif()
def conv(g: Builder) -> Value:
    x = g.value(shape=[None, FIXED, None, None])
    kernel, channels = g.pick(1, 2, 3), g.integer(1, 4)
    w, b = g.weights(x, [channels, x.size(1), kernel, kernel]), g.weights(x, [channels])
    return g.Conv(x, w, g.pick(b, None), pads=[kernel // 2] * 4)
