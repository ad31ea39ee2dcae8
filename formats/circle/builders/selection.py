"""Operators that choose elements by their values, and say which they chose."""

from collections.abc import Iterator, Sequence

import numpy as np

from graphmill.formats.circle.builder import Arity, Builder, MultiOutputBuilder
from graphmill.formats.circle.builders.computing import widen
from graphmill.formats.circle.builders.demands import of_type, shaped, single
from graphmill.formats.circle.builders.movement import known_rank
from graphmill.formats.circle.emitter import Emitter
from graphmill.formats.circle.reading import Operator
from graphmill.formats.circle.registry import builder
from graphmill.ir import DType, Value

# Any normal float32 times this is the next float32 towards zero.
_JUST_UNDER_ONE = 1 - 2.0**-24


@builder("TOPK_V2")
class TopKV2(MultiOutputBuilder):
    arity = Arity(inputs=2, outputs=2)
    moves_data = True

    def validate(self, node: Operator) -> Iterator[str]:
        yield from of_type(node, {1: "k"}, DType.INT16, DType.INT32, DType.INT64)
        yield from single(node, {1: "k"})
        k, shape = node.constant(1), node.operand(0).shape
        size = shape[-1] if shape else None
        if k is not None and k.size == 1 and size is not None and not 0 <= k.item() <= size:
            yield f"k is {k.item()}, but the last axis has {size} elements"

    def build(self, g: Emitter, node: Operator) -> Sequence[Value]:
        k = g.op.Reshape(g.index(node, 1), [1])
        return g.node_with_outputs(2, "TopK", widen(g, g.stored(node, 0)), k).outputs


@builder("UNIQUE")
class Unique(MultiOutputBuilder):
    arity = Arity(inputs=1, outputs=2, rank=1)
    moves_data = True

    def build(self, g: Emitter, node: Operator) -> Sequence[Value]:
        x = g.stored(node, 0)
        # onnxruntime's Unique takes no int32.
        x = x if x.dtype.is_float else g.cast(x, DType.INT64)
        values, _, inverse_indices = g.node_with_outputs(3, "Unique", x, sorted=0).outputs
        return values, inverse_indices


@builder("WHERE")
class Where(Builder):
    """The coordinates of the elements that are not zero, one to a row."""

    arity = Arity(inputs=1)

    def validate(self, node: Operator) -> Iterator[str]:
        if known_rank(node, 0) == 0:
            yield "the input is a scalar; it must have an axis"

    def build(self, g: Emitter, node: Operator) -> Value:
        return g.op.Transpose(g.op.NonZero(g.cast(g.stored(node, 0), DType.BOOL)), perm=[1, 0])


@builder("NON_MAX_SUPPRESSION_V4")
class NonMaxSuppressionV4(MultiOutputBuilder):
    arity = Arity(inputs=5, outputs=2, rank=2)

    def validate(self, node: Operator) -> Iterator[str]:
        yield from _suppression_faults(node)

    def build(self, g: Emitter, node: Operator) -> Sequence[Value]:
        chosen = _survivors(g, node)
        return _padded(g, node, chosen), g.op.Size(chosen)


@builder("NON_MAX_SUPPRESSION_V5")
class NonMaxSuppressionV5(MultiOutputBuilder):
    arity = Arity(inputs=6, outputs=3, rank=2, constant=(5,))

    def validate(self, node: Operator) -> Iterator[str]:
        yield from _suppression_faults(node)
        if (sigma := node.constant(5)) is not None and np.any(sigma):
            yield "its sigma is not 0, and ONNX has no soft suppression"

    def build(self, g: Emitter, node: Operator) -> Sequence[Value]:
        chosen = _survivors(g, node)
        scores = g.op.Gather(g.input(node, 1), chosen)
        return _padded(g, node, chosen), _padded(g, node, scores), g.op.Size(chosen)


def _suppression_faults(node: Operator) -> Iterator[str]:
    thresholds = {3: "the IoU threshold", 4: "the score threshold"}
    yield from of_type(node, {0: "the boxes", 1: "the scores", **thresholds}, DType.FLOAT)
    yield from of_type(node, {2: "the limit"}, DType.INT32, DType.INT64)
    yield from single(node, {2: "the limit", **thresholds})
    yield from shaped(node, {0: "the boxes"}, (None, 4))
    yield from shaped(node, {1: "the scores"}, node.operand(0).shape[:1])
    if (limit := node.constant(2)) is not None and np.any(limit < 0):
        yield "the limit must not be negative"


def _survivors(g: Emitter, node: Operator) -> Value:
    """The indices of the boxes that stay, the best first."""
    limit, iou, score = (
        g.op.Reshape(value, [1]) for value in (g.index(node, 2), g.input(node, 3), g.input(node, 4))
    )
    # LiteRT suppresses a box at the threshold too, and ONNX only above it.
    # So at 0, which ONNX cannot go below, the best box suppresses all others.
    limit = g.op.Where(g.op.Greater(iou, 0), limit, g.op.Min(limit, 1))
    iou = g.op.Clip(g.op.Mul(iou, _JUST_UNDER_ONE), 0, 1)
    boxes = g.op.Unsqueeze(g.input(node, 0), [0])
    scores = g.op.Unsqueeze(g.input(node, 1), [0, 1])
    triples = g.op.NonMaxSuppression(boxes, scores, limit, iou, score)
    return g.op.Gather(triples, g.const(2, like=DType.INT64), axis=1)


def _padded(g: Emitter, node: Operator, vector: Value) -> Value:
    missing = g.op.Sub(g.op.Reshape(g.index(node, 2), [1]), g.op.Shape(vector))
    return g.op.Pad(vector, g.op.Concat([0], missing, axis=0))
