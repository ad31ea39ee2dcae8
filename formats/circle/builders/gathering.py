"""Operators that pick elements by index."""

from collections.abc import Iterator, Sequence

from graphmill.formats.circle.builder import Arity, Builder
from graphmill.formats.circle.builders.movement import (
    axis_faults,
    known_ints,
    known_rank,
    known_size,
    type_faults,
    vector_faults,
)
from graphmill.formats.circle.emitter import Emitter
from graphmill.formats.circle.quantization import dequantize_rows
from graphmill.formats.circle.reading import Operator
from graphmill.formats.circle.registry import builder
from graphmill.ir import DType, Value


@builder("GATHER")
class Gather(Builder):
    arity = Arity(inputs=2)
    moves_data = True

    def validate(self, node: Operator) -> Iterator[str]:
        yield from _table_faults(node, 0)
        yield from _position_faults(node, 1)
        axis, batch = node.options.int("axis"), node.options.int("batch_dims")
        data, indices = node.operand(0), node.operand(1)
        if faults := list(axis_faults([axis], data.rank if batch else known_rank(node, 0))):
            yield from faults
            return
        yield from _range_faults(known_ints(node, 1), known_size(node, 0, axis))
        if batch and not 0 <= self._batch(node) <= min(axis % data.rank, indices.rank):
            yield f"batch_dims is {batch}; it must not exceed the axis or the rank of the indices"
            return
        for a, b in zip(data.shape[: self._batch(node)], indices.shape, strict=False):
            if a is not None and b not in (None, a):
                yield f"a batch axis has size {a} in the data, but {b} in the indices"

    def build(self, g: Emitter, node: Operator) -> Value:
        indices, axis = g.index(node, 1), node.options.int("axis")
        if not (batch := self._batch(node)):
            return _gather(g, node, 0, indices, axis)
        x = _table(g, node, 0)
        rank, indices = node.operand(0).rank, g.op.Unsqueeze(indices, [-1])
        if (axis := axis % rank) == batch:
            return g.op.GatherND(x, indices, batch_dims=batch)
        # GatherND indexes the axis right after the batch: bring ours there, and the picks back.
        x = g.op.Transpose(x, perm=_swap(batch, axis, axis + 1, rank))
        y, picks = g.op.GatherND(x, indices, batch_dims=batch), node.operand(1).rank - batch
        return g.op.Transpose(y, perm=_swap(batch, batch + picks, axis + picks, rank + picks - 1))

    def _batch(self, node: Operator) -> int:
        batch = node.options.int("batch_dims")
        return batch + node.operand(1).rank if batch < 0 else batch


@builder("GATHER_ND")
class GatherNd(Builder):
    arity = Arity(inputs=2)
    moves_data = True

    def validate(self, node: Operator) -> Iterator[str]:
        yield from type_faults(node, 0)
        yield from _position_faults(node, 1)
        rank, depth = known_rank(node, 0), known_size(node, 1, -1)
        if 0 in (rank, known_rank(node, 1), depth):
            yield "the data must have an axis, and each index an entry"
        elif rank and depth and depth > rank:
            yield f"each index has {depth} entries, but the data has rank {rank}"
        elif depth and (indices := known_ints(node, 1)):
            for axis in range(depth):
                yield from _range_faults(indices[axis::depth], known_size(node, 0, axis))

    def build(self, g: Emitter, node: Operator) -> Value:
        return g.op.GatherND(g.stored(node, 0), g.index(node, 1))


@builder("EMBEDDING_LOOKUP")
class EmbeddingLookup(Builder):
    """The ids are input 0 and the table input 1."""

    arity = Arity(inputs=2)
    moves_data = True

    def validate(self, node: Operator) -> Iterator[str]:
        yield from vector_faults(node, 0)
        yield from _table_faults(node, 1)
        yield from _range_faults(known_ints(node, 0), known_size(node, 1, 0))
        if (rank := known_rank(node, 1)) is not None and rank < 2:
            yield f"the table has rank {rank}; it must have at least 2"
        if _is_hybrid(node, 1) and node.operand(1).dtype is DType.UINT8:
            yield "LiteRT reads a uint8 table as int8; convert the model again with int8 weights"

    def build(self, g: Emitter, node: Operator) -> Value:
        return _gather(g, node, 1, g.index(node, 0), 0)


def _swap(first: int, middle: int, last: int, rank: int) -> list[int]:
    """The permutation that exchanges the runs of axes first:middle and middle:last."""
    return [*range(first), *range(middle, last), *range(first, middle), *range(last, rank)]


def _is_hybrid(node: Operator, slot: int) -> bool:
    return node.operand(slot).quantization is not None and node.outputs[0].dtype.is_float


def _is_packed(node: Operator, slot: int) -> bool:
    return node.operand(slot).dtype is DType.INT4 and node.outputs[0].dtype is DType.INT8


def _table_faults(node: Operator, slot: int) -> Iterator[str]:
    if not _is_hybrid(node, slot) and not _is_packed(node, slot):
        yield from type_faults(node, slot)


def _table(g: Emitter, node: Operator, slot: int) -> Value:
    if _is_hybrid(node, slot):
        return g.input(node, slot)
    return g.cast(g.stored(node, slot), node.outputs[0].dtype)


def _gather(g: Emitter, node: Operator, slot: int, indices: Value, axis: int) -> Value:
    table = node.operand(slot)
    if _is_hybrid(node, slot) and table.rank > 1 and axis % table.rank == 0:
        return dequantize_rows(g, g.stored(node, slot), table, indices)
    return g.op.Gather(_table(g, node, slot), indices, axis=axis)


def _position_faults(node: Operator, slot: int) -> Iterator[str]:
    if (dtype := node.operand(slot).dtype) not in (DType.INT16, DType.INT32, DType.INT64):
        yield f"the indices are {dtype}; they must be int16, int32 or int64"


def _range_faults(indices: Sequence[int] | None, size: int | None) -> Iterator[str]:
    if indices and min(indices) < 0:
        yield f"an index is {min(indices)}; it must not be negative"
    elif indices and size is not None and max(indices) >= size:
        yield f"index {max(indices)} is out of range for an axis of size {size}"
