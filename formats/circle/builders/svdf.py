"""SVDF: a low-rank filter over the features and over the last few calls."""

from collections.abc import Iterator

from graphmill.formats.circle.builder import Arity, Builder
from graphmill.formats.circle.builders.demands import (
    TANH,
    holds,
    of_type,
    present,
    real,
    shaped,
)
from graphmill.formats.circle.emitter import Emitter
from graphmill.formats.circle.reading import Operator
from graphmill.formats.circle.registry import builder
from graphmill.formats.circle.weights import hybrid_faults
from graphmill.ir import DType, Value

_FEATURES, _TIME, _BIAS = {1: "the feature weights"}, {2: "the time weights"}, {3: "the bias"}


@builder("SVDF")
class Svdf(Builder):
    """It applies its activation itself, as the only operator on which LiteRT honours TANH."""

    arity = Arity(inputs=(3, 5), rank=2)

    def validate(self, node: Operator) -> Iterator[str]:
        state = {max(len(node.inputs), 4) - 1: "the state"}
        if faults := list(present(node, state)):
            yield from faults
            return
        if node.operand(0).quantization is not None:
            yield "quantized activations are not supported; import the float or the hybrid model"
            return
        yield from of_type(node, {0: "the features"}, DType.FLOAT)
        yield from real(node, _FEATURES | _TIME | _BIAS)
        yield from hybrid_faults(node, *_FEATURES, *_TIME)
        if not 0 <= node.options.int("fused_activation_function") <= TANH:
            yield "its activation must be NONE, RELU, RELU_N1_TO_1, RELU6 or TANH"
        sizes, rank = node.operand(2).shape, node.options.int("rank")
        if len(sizes) != 2 or not (filters := sizes[0]) or not (memory := sizes[1]):
            yield "input 2 (the time weights) must be a matrix of a fixed size"
        elif rank < 1 or filters % rank:
            yield f"rank is {rank}; it must be positive and divide the {filters} filters"
        else:
            batch, features = node.operand(0).shape
            yield from shaped(node, _FEATURES, [filters, features])
            yield from shaped(node, _BIAS if _has_bias(node) else {}, [filters // rank])
            yield from holds(node, state, batch, filters * memory)

    def build(self, g: Emitter, node: Operator) -> Value:
        filters, memory = (size or 0 for size in node.operand(2).shape)
        rank = node.options.int("rank")
        state = node.operand(len(node.inputs) - 1)
        before = g.variable(state)
        older = g.op.Slice(g.op.Reshape(before, [-1, filters, memory]), [1], [memory], [2])
        newest = g.op.Gemm(g.input(node, 0), g.input(node, 1), transB=1)
        history = g.op.Concat(older, g.op.Unsqueeze(newest, [2]), axis=2)
        g.assign(state, g.op.Reshape(history, g.op.Shape(before)))

        # A unit sums `rank` adjacent filters.
        terms = g.op.Mul(history, g.input(node, 2))
        by_unit = g.op.Reshape(terms, [-1, filters // rank, rank * memory])
        y = g.op.ReduceSum(by_unit, [2], keepdims=0)
        if _has_bias(node):
            y = g.op.Add(y, g.input(node, 3))
        activation = node.options.int("fused_activation_function")
        return g.op.Tanh(y) if activation == TANH else g.activation(y, activation)


def _has_bias(node: Operator) -> bool:
    return len(node.inputs) == 5 and node.input(3) is not None
