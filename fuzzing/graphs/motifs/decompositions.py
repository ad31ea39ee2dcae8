"""The operators that the `decompose` rules write out."""

from fuzzing.graphs.builder import Builder
from fuzzing.graphs.motifs import motif
from fuzzing.graphs.values import Value


@motif(enable=["decompose-softmax"])
def softmax(g: Builder) -> Value:
    x = g.value(rank=range(1, 5))
    return g.node(g.pick("Softmax", "LogSoftmax"), x, axis=g.near(g.axis(x), None))


@motif(enable=["decompose-div"])
def division(g: Builder) -> Value:
    x = g.value()
    return x / g.near(g.weights(x, low=0.25), 0, 3)
