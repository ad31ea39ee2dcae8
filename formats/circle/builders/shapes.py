"""Operators that read a shape, or make a tensor from a few numbers."""

from collections.abc import Iterator

from graphmill.formats.circle.builder import Arity, Builder
from graphmill.formats.circle.builders.movement import (
    negative_faults,
    scalar,
    single_faults,
    type_faults,
    vector_faults,
)
from graphmill.formats.circle.emitter import Emitter
from graphmill.formats.circle.reading import Operator
from graphmill.formats.circle.registry import builder
from graphmill.ir import DType, Tensor, Value


class _Measuring(Builder):
    arity = Arity(inputs=1)
    moves_data = True

    def validate(self, node: Operator) -> Iterator[str]:
        if (dtype := node.outputs[0].dtype) not in (DType.INT32, DType.INT64):
            yield f"its output is {dtype}; it must be int32 or int64"


@builder("SHAPE")
class Shape(_Measuring):
    def build(self, g: Emitter, node: Operator) -> Value:
        return g.op.Shape(g.stored(node, 0))


@builder("RANK")
class Rank(_Measuring):
    def build(self, g: Emitter, node: Operator) -> Value:
        return g.op.Size(g.op.Shape(g.stored(node, 0)))


@builder("FILL")
class Fill(Builder):
    """The shape is input 0 and the value input 1."""

    arity = Arity(inputs=2)
    moves_data = True

    def validate(self, node: Operator) -> Iterator[str]:
        yield from vector_faults(node, 0)
        yield from negative_faults(node, 0, "a size")
        yield from single_faults(node, 1)
        yield from type_faults(node, 1)

    def build(self, g: Emitter, node: Operator) -> Value:
        return g.op.Expand(scalar(g, g.stored(node, 1)), g.index(node, 0))


@builder("RANGE")
class Range(Builder):
    arity = Arity(inputs=3)

    def validate(self, node: Operator) -> Iterator[str]:
        yield from single_faults(node, 0, 1, 2)
        yield from type_faults(node, 0, 1, 2)
        if (dtype := node.operand(0).dtype) not in (DType.INT32, DType.INT64, DType.FLOAT):
            yield f"its inputs are {dtype}; they must be int32, int64 or float"
        if (delta := node.constant(2)) is not None and not delta.all():
            yield "the step is 0, so the range never ends"

    def build(self, g: Emitter, node: Operator) -> Value:
        start, limit, step = (scalar(g, g.stored(node, slot)) for slot in range(3))
        if not start.dtype.is_float:
            return g.op.Range(start, limit, step)
        # LiteRT counts in float32 and onnxruntime in float64: 3 or 4 from 0 to 0.3 by 0.1.
        count = g.cast(g.op.Ceil(g.op.Div(g.op.Sub(limit, start), step)), DType.INT64)
        longer = g.op.Range(start, g.op.Add(limit, step), step)
        return g.op.Slice(longer, [0], g.op.Unsqueeze(count, [0]))


@builder("ZEROS_LIKE")
class ZerosLike(Builder):
    arity = Arity(inputs=1)

    def validate(self, node: Operator) -> Iterator[str]:
        yield from type_faults(node, 0)

    def build(self, g: Emitter, node: Operator) -> Value:
        # Not x * 0, which keeps NaN and makes one of infinity.
        output = node.outputs[0]
        zero = Tensor.of([0], output.dtype if output.quantization is None else DType.FLOAT)
        return g.op.ConstantOfShape(g.op.Shape(g.stored(node, 0)), value=zero)
