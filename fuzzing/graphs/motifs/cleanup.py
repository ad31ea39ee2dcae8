"""Work that is repeated, unused or constant, and the passes that only annotate or rename."""

import numpy as np

from fuzzing.graphs.builder import Builder
from fuzzing.graphs.motifs import motif
from fuzzing.graphs.motifs.general import partner
from fuzzing.graphs.values import ANY, NUMBERS, Value, onnx_type


@motif(weight=2)
def equal_nodes(g: Builder) -> Value:
    x = g.value(rank=range(1, 4))
    y, axis = partner(g, x), g.axis(x)
    write = g.pick(
        lambda: g.node(g.near("Add", "Sub"), *g.near((x, y), (y, x))),
        lambda: g.LeakyRelu(x, alpha=g.near(None, 0.01, 0.5, 0.0, -0.0)),
        lambda: g.Softmax(x, axis=g.near(axis, None, axis % x.rank)),
        lambda: g.Concat(*g.near((x, x), (x, x, x)), axis=axis),
        lambda: g.ReduceMax(x, axes=[axis], keepdims=g.near(None, 0, 1)),
        lambda: g.pick(*g.Split(g.Concat(x, x, x, axis=axis), axis=axis, outputs=g.near(3, 1))),
        lambda: g.Dropout(x, outputs=g.pick(1, 2))[0],
    )
    first, second = write(), write()
    return g.pick(lambda: first - second, lambda: second)()


@motif()
def equal_constants(g: Builder) -> Value:
    x = g.value(NUMBERS)
    data = g.array(g.broadcastable(x), x.dtype)
    other = g.near(data, data.reshape(-1), data * -1.0, data[None])
    g.tap(g.const(data.view("int32") if data.dtype == "float32" and g.chance() else data))
    return (x + data) * other


@motif()
def outputs_without_nodes(g: Builder) -> Value:
    """Each output keeps its name, though it equals an input, a constant or another output."""
    x = g.value(ANY)
    x = g.pick(x, g.weights(x))
    for _ in range(g.integer(1, 3)):
        x = g.tap(g.Identity(g.tap(x) if g.chance(0.3) else x))
    return x


@motif(since=8)
def unused_outputs(g: Builder) -> Value:
    x = g.value("float32", shape=[None, None, 4])
    results = g.pick(
        lambda: g.MaxPool(x, kernel_shape=[2], outputs=2),
        lambda: g.Dropout(x, outputs=2),
        lambda: g.TopK(x, K=[2], outputs=2),
        lambda: g.Unique(x, outputs=4),
        lambda: g.LayerNormalization(x, g.weights(x, [4]), outputs=3),
        lambda: g.DynamicQuantizeLinear(x, outputs=3),
    )()
    return g.read_some(results)


@motif(since=9, weight=3)
def constant_start(g: Builder) -> Value:
    """The motifs that follow build on these, so any operator comes to be folded."""
    dtype = g.pick(*ANY)
    shape = [g.near(g.dim(fixed=True), 0, 40) for _ in range(g.integer(0, 4))]
    return g.pick(
        lambda: g.Identity(g.array(shape, dtype)),
        lambda: g.Identity(g.with_extremes(g.array(shape, dtype))),
        lambda: g.Cast(g.array(shape, g.pick(*NUMBERS)), to=onnx_type(dtype)),
        lambda: g.ConstantOfShape(np.array(shape, "int64"), value=g.array([1], dtype)),
        lambda: g.Expand(g.array(shape[1:], dtype), np.array(shape, "int64")),
    )()


@motif(since=12)
def short_constant(g: Builder) -> Value:
    forms = {"value_float": 1.5, "value_floats": [0.5, 2], "value_int": 2, "value_ints": [1, 2]}
    forms |= {"value_string": "a", "value_strings": ["a", "b"]}
    name = g.pick(*forms)
    return g.Constant(**{name: forms[name]})


@motif(since=11)
def constant_sequence(g: Builder) -> Value:
    items = [g.array([2], "float32"), g.value("float32", shape=[2]) if g.chance() else [1.0, 2.0]]
    sequence = g.SequenceInsert(g.SequenceConstruct(*items), g.array([2], "float32"))
    return g.SequenceAt(g.tap(sequence) if g.chance(0.3) else sequence, g.integer(-3, 2))


@motif(
    enable=[
        "assign-registers",
        "hash",
        "shared-shape-of",
        "shared-squeeze",
        "strided-slice-optimization",
        "mark-precision-sensitive-subgraphs",
        "unique-dq",
    ],
    weight=2,
)
def other_passes(g: Builder) -> Value:
    x = g.value()
    return x + g.Cast(g.array(g.broadcastable(x), "float16"), to=onnx_type(x.dtype))
