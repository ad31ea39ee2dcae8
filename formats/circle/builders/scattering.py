"""Operators that put a few values into a larger tensor."""

from collections.abc import Iterator

from graphmill.formats.circle.builder import Arity, Builder
from graphmill.formats.circle.builders.computing import widen
from graphmill.formats.circle.builders.demands import of_type, shaped, single
from graphmill.formats.circle.builders.movement import scalar
from graphmill.formats.circle.emitter import Emitter
from graphmill.formats.circle.reading import Operator
from graphmill.formats.circle.registry import builder
from graphmill.ir import DType, Value

_INDEX_TYPES = (DType.INT32, DType.INT64)


@builder("ONE_HOT")
class OneHot(Builder):
    arity = Arity(inputs=4)
    moves_data = True

    def validate(self, node: Operator) -> Iterator[str]:
        yield from of_type(node, {0: "the indices", 1: "the depth"}, *_INDEX_TYPES)
        yield from of_type(node, {2: "the on value", 3: "the off value"}, node.outputs[0].dtype)
        yield from single(node, {1: "the depth", 2: "the on value", 3: "the off value"})
        rank = node.operand(0).rank + 1
        if not -rank <= (axis := node.options.int("axis")) < rank:
            yield f"axis {axis} is out of range for an output of rank {rank}"

    def build(self, g: Emitter, node: Operator) -> Value:
        # ONNX's OneHot counts a negative index from the end; here it matches nothing.
        axis = node.options.int("axis")
        later_axes = -1 - axis if axis < 0 else node.operand(0).rank - axis
        classes = g.op.Reshape(_count_to(g, g.index(node, 1)), [-1] + [1] * later_axes)
        hot = g.op.Equal(g.op.Unsqueeze(g.index(node, 0), [axis]), classes)
        on, off = (scalar(g, widen(g, g.stored(node, index))) for index in (2, 3))
        return g.op.Where(hot, on, off)


@builder("SCATTER_ND")
class ScatterNd(Builder):
    arity = Arity(inputs=3)
    moves_data = True

    def validate(self, node: Operator) -> Iterator[str]:
        yield from of_type(node, {0: "the indices", 2: "the shape"}, *_INDEX_TYPES)
        yield from shaped(node, {2: "the shape"}, [None])
        indices, shape = node.operand(0).shape, node.constant(2)
        if shape is None or shape.ndim != 1 or not indices or (depth := indices[-1]) is None:
            return
        if depth > shape.size:
            yield f"an index has {depth} coordinates, but the output has rank {shape.size}"
        else:
            yield from shaped(node, {1: "the updates"}, [*indices[:-1], *shape[depth:].tolist()])

    def build(self, g: Emitter, node: Operator) -> Value:
        updates = widen(g, g.stored(node, 1))
        return _summed_into(g, g.index(node, 2), g.index(node, 0), updates)


@builder("SEGMENT_SUM")
class SegmentSum(Builder):
    arity = Arity(inputs=2)

    def validate(self, node: Operator) -> Iterator[str]:
        yield from of_type(node, {1: "the segment ids"}, *_INDEX_TYPES)
        yield from shaped(node, {1: "the segment ids"}, node.operand(0).shape[:1] or [None])

    def build(self, g: Emitter, node: Operator) -> Value:
        x, ids = widen(g, g.input(node, 0)), g.index(node, 1)
        # The ids ascend, so the last one gives the rows. The sum makes that 0 if there is none.
        rows = g.op.ReduceSum(g.op.Add(g.op.Slice(ids, [-1], g.op.Shape(ids)), 1))
        shape = g.op.Concat(rows, g.op.Shape(x, start=1), axis=0)
        return _summed_into(g, shape, g.op.Unsqueeze(ids, [1]), x)


@builder("SPARSE_TO_DENSE")
class SparseToDense(Builder):
    arity = Arity(inputs=4)
    moves_data = True

    def validate(self, node: Operator) -> Iterator[str]:
        yield from of_type(node, {0: "the indices", 1: "the shape"}, *_INDEX_TYPES)
        yield from of_type(node, {2: "the values", 3: "the default"}, node.outputs[0].dtype)
        yield from single(node, {3: "the default"})
        yield from shaped(node, {1: "the shape"}, [None])
        [rank] = node.operand(1).shape[:1] or [None]
        flat: list[list[int | None]] = [[], [None]] if rank in (1, None) else []
        yield from shaped(node, {0: "the indices"}, *flat, [None, rank])
        yield from shaped(node, {2: "the values"}, [], node.operand(0).shape[:1] or [1])

    def build(self, g: Emitter, node: Operator) -> Value:
        shape = g.index(node, 1)
        indices = g.op.Reshape(g.index(node, 0), g.op.Concat([-1], g.op.Shape(shape), axis=0))
        values = g.op.Expand(widen(g, g.stored(node, 2)), g.op.Shape(indices, end=1))
        default = scalar(g, widen(g, g.stored(node, 3)))
        return g.op.ScatterND(g.op.Expand(default, shape), indices, values)


@builder("MATRIX_DIAG")
class MatrixDiag(Builder):
    arity = Arity(inputs=1)
    moves_data = True

    def build(self, g: Emitter, node: Operator) -> Value:
        x = widen(g, g.stored(node, 0))
        size = g.op.Shape(x, start=-1)
        # Not a Mul by the identity: NaN and infinity must stay on the diagonal.
        return g.op.Where(_diagonal(g, size, size), g.op.Unsqueeze(x, [-1]), 0)


@builder("MATRIX_SET_DIAG")
class MatrixSetDiag(Builder):
    arity = Arity(inputs=2)
    moves_data = True

    def validate(self, node: Operator) -> Iterator[str]:
        x = node.operand(0)
        yield from of_type(node, {1: "the diagonal"}, x.dtype)
        if x.rank < 2:
            yield f"input 0 has rank {x.rank}; it must have at least 2"
            return
        *batch, rows, columns = x.shape
        length = None if rows is None or columns is None else min(rows, columns)
        yield from shaped(node, {1: "the diagonal"}, [*batch, length])

    def build(self, g: Emitter, node: Operator) -> Value:
        x, diagonal = widen(g, g.stored(node, 0)), widen(g, g.stored(node, 1))
        rows, columns = g.op.Shape(x, start=-2, end=-1), g.op.Shape(x, start=-1)
        # In a wide matrix the diagonal is shorter than a row.
        missing = g.op.Sub(columns, g.op.Shape(diagonal, start=-1))
        row = g.op.Pad(diagonal, g.op.Concat([0], missing, axis=0), axes=[-1])
        return g.op.Where(_diagonal(g, rows, columns), g.op.Unsqueeze(row, [-2]), x)


def _summed_into(g: Emitter, shape: Value, indices: Value, updates: Value) -> Value:
    """ScatterND with `reduction="add"` on zeros, spelled with ScatterElements.

    The threads of onnxruntime's ScatterND race at a repeated index, and lose updates.
    """
    size = g.op.ReduceProd(shape)
    positions = g.op.Reshape(_count_to(g, size), shape, allowzero=1)
    targets = g.op.Reshape(g.op.GatherND(positions, indices), [-1])
    zeros = g.op.Expand(g.const(0, like=updates.dtype), size)
    sums = g.op.ScatterElements(zeros, targets, g.op.Reshape(updates, [-1]), reduction="add")
    return g.op.Reshape(sums, shape, allowzero=1)


def _count_to(g: Emitter, size: Value) -> Value:
    return g.op.Range(0, scalar(g, size), 1)


def _diagonal(g: Emitter, rows: Value, columns: Value) -> Value:
    return g.op.Equal(g.op.Unsqueeze(_count_to(g, rows), [1]), _count_to(g, columns))
