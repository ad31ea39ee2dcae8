"""Filters of zeros, and what their channels pass on the way to the next layer."""

from fuzzing.graphs.builder import FIXED, Builder
from fuzzing.graphs.exclusions import has_only_finite
from fuzzing.graphs.motifs import motif
from fuzzing.graphs.values import Value


def _sparse_conv(g: Builder, x: Value, dead: list[int]) -> Value:
    kernel = g.pick(1, 3)
    w = g.array([4, x.size(1), kernel, kernel], x.dtype, -2, 2)
    w[dead] = 0
    b = g.array([4], x.dtype, -2, 2)
    b[dead] *= g.pick(0, 1)
    return g.Conv(x, w, g.pick(b, None), pads=g.pick(None, [kernel // 2] * 4))


def _on_the_way(g: Builder, x: Value, y: Value, dead: list[int]) -> Value:
    channels = y.size(1)

    def vector() -> Value:
        return g.weights(y, [channels], 0.25, 2)

    return g.pick(
        lambda: g.node(g.pick("Relu", "Sigmoid", "Tanh", "Neg", "Softmax"), y),
        lambda: g.node(g.pick("Add", "Mul", "Sub"), y, g.weights(y)),
        lambda: g.node(g.pick("Add", "Mul"), y, _sparse_conv(g, x, g.near(dead, [0]))),
        lambda: g.BatchNormalization(y, vector(), vector(), vector(), vector()),
        lambda: g.InstanceNormalization(y, vector(), vector()),
        lambda: g.node(g.pick("MaxPool", "AveragePool"), y, kernel_shape=[2, 2], pads=[1, 0, 0, 0]),
        lambda: g.AveragePool(y, kernel_shape=[2, 2], pads=[1, 1, 0, 0], count_include_pad=1),
        lambda: g.Pad(y, pads=[0, 0, 1, 0, 0, 0, 0, 1], mode=g.pick(None, "edge")),
        lambda: g.Concat(*g.shuffled([y, g.Relu(y)]), axis=g.near(1, 2)),
        lambda: g.node(g.pick("ReduceMean", "ReduceSum", "ReduceL2"), y, axes=[g.near(2, 1)]),
        lambda: g.Conv(y, g.weights(y, [channels, 1, 1, 1]), vector(), group=channels),
        lambda: g.Transpose(y, perm=g.near([0, 1, 3, 2], [0, 2, 1, 3])),
    )()


@motif(enable=["pruning"], weight=4, assumes=has_only_finite)
def dead_channels(g: Builder) -> Value:
    x, dead = g.value("float32", shape=[None, FIXED, 5, 5]), g.some(range(4))
    y = _sparse_conv(g, x, dead)
    for _ in range(g.integer(0, 3)):
        y = _on_the_way(g, x, y, dead)
    if g.chance(0.3):
        rows = g.Flatten(y)
        return rows @ g.weights(y, [rows.size(1), 2])
    op, kernel = g.near("Conv", "ConvTranspose"), g.pick(1, 1, 3)
    shape = [2, y.size(1)] if op == "Conv" else [y.size(1), 2]
    return g.node(op, y, g.weights(y, [*shape, kernel, kernel]), pads=[kernel // 2] * 4)
