"""Operators that rearrange or repeat one tensor."""

from collections.abc import Iterator
from math import prod

from graphmill.formats.circle.builder import Arity, Builder
from graphmill.formats.circle.builders.movement import (
    axis_faults,
    flip,
    index_faults,
    ints,
    known_ints,
    known_rank,
    known_shape,
    known_size,
    negative_faults,
    single_faults,
    type_faults,
    vector_faults,
)
from graphmill.formats.circle.emitter import Emitter
from graphmill.formats.circle.reading import Operator
from graphmill.formats.circle.registry import builder
from graphmill.ir import DType, Value


@builder("RESHAPE")
class Reshape(Builder):
    arity = Arity(inputs=(1, 2))
    moves_data = True

    def validate(self, node: Operator) -> Iterator[str]:
        yield from type_faults(node, 0)
        if (target := self._target(node)) is None:
            return
        if min(target, default=0) < -1 or target.count(-1) > 1 or {0, -1} <= set(target):
            yield f"the new shape {target} does not determine its sizes"
            return
        shape = known_shape(node, 0)
        if shape is not None and None not in shape:
            count, given = prod(size or 0 for size in shape), abs(prod(target))
            if count % given if -1 in target else count != given:
                yield f"{count} elements do not fit the new shape {target}"

    def build(self, g: Emitter, node: Operator) -> Value:
        x = g.stored(node, 0)
        # A 0 is a size here, where ONNX by default copies the input's.
        if (target := self._target(node)) is None:
            return g.op.Reshape(x, g.index(node, 1), allowzero=1)
        return g.op.Reshape(x, target, allowzero=1 if 0 in target else None)

    def _target(self, node: Operator) -> list[int] | None:
        """None if input 1 computes it."""
        option = list(node.options.ints("new_shape"))
        if (shape := node.input(1)) and shape.dtype is DType.INT32:
            rank = known_rank(node, 1)
            if rank == 1 or (rank is None and not option):
                return known_ints(node, 1)
        return [] if option == [0] else option  # Old converters wrote [0] for a scalar.


@builder("SQUEEZE")
class Squeeze(Builder):
    arity = Arity(inputs=1)
    moves_data = True

    def validate(self, node: Operator) -> Iterator[str]:
        yield from type_faults(node, 0)
        axes = node.options.ints("squeeze_dims")
        yield from axis_faults(axes, known_rank(node, 0))
        for axis in axes:
            if (size := known_size(node, 0, axis)) not in (None, 1):
                yield f"axis {axis} has size {size}; only size 1 can be squeezed"

    def build(self, g: Emitter, node: Operator) -> Value:
        rank = known_rank(node, 0)
        axes = {axis % rank if rank else axis for axis in node.options.ints("squeeze_dims")}
        return g.op.Squeeze(g.stored(node, 0), sorted(axes) or None)


@builder("EXPAND_DIMS")
class ExpandDims(Builder):
    arity = Arity(inputs=2, constant=(1,))
    moves_data = True

    def validate(self, node: Operator) -> Iterator[str]:
        yield from type_faults(node, 0)
        yield from index_faults(node, 1)
        yield from single_faults(node, 1)
        if (rank := known_rank(node, 0)) is not None:
            yield from axis_faults(known_ints(node, 1) or [], rank + 1)

    def build(self, g: Emitter, node: Operator) -> Value:
        return g.op.Unsqueeze(g.stored(node, 0), ints(node, 1))


@builder("TRANSPOSE")
class Transpose(Builder):
    arity = Arity(inputs=2, constant=(1,))
    moves_data = True

    def validate(self, node: Operator) -> Iterator[str]:
        yield from type_faults(node, 0)
        yield from vector_faults(node, 1, known_rank(node, 0))
        perm = known_ints(node, 1) or []
        if sorted(axis + len(perm) if axis < 0 else axis for axis in perm) != [*range(len(perm))]:
            yield f"{perm} is not a permutation of the axes"

    def build(self, g: Emitter, node: Operator) -> Value:
        perm = ints(node, 1)
        return g.op.Transpose(g.stored(node, 0), perm=[axis % len(perm) for axis in perm] or None)


@builder("BROADCAST_TO")
class BroadcastTo(Builder):
    arity = Arity(inputs=2)
    moves_data = True

    def validate(self, node: Operator) -> Iterator[str]:
        yield from type_faults(node, 0)
        yield from vector_faults(node, 1)
        yield from negative_faults(node, 1, "a size")
        shape, target = node.operand(0).shape, known_ints(node, 1)
        # Expand would also broadcast the target to the input.
        if target is not None and (
            len(shape) > len(target)
            or any(a not in (None, 1, b) for a, b in zip(shape[::-1], target[::-1], strict=False))
        ):
            yield f"shape {list(shape)} does not broadcast to {target}"

    def build(self, g: Emitter, node: Operator) -> Value:
        return g.op.Expand(g.stored(node, 0), g.index(node, 1))


@builder("TILE")
class Tile(Builder):
    arity = Arity(inputs=2)
    moves_data = True

    def validate(self, node: Operator) -> Iterator[str]:
        yield from type_faults(node, 0)
        yield from vector_faults(node, 1, known_rank(node, 0))
        yield from negative_faults(node, 1, "a multiple")

    def build(self, g: Emitter, node: Operator) -> Value:
        return g.op.Tile(g.stored(node, 0), g.index(node, 1))


@builder("REVERSE_V2")
class ReverseV2(Builder):
    arity = Arity(inputs=2, constant=(1,))
    moves_data = True

    def validate(self, node: Operator) -> Iterator[str]:
        yield from type_faults(node, 0)
        yield from index_faults(node, 1)
        axes, rank = known_ints(node, 1) or [], known_rank(node, 0)
        yield from axis_faults(axes, rank)
        if len({axis + (rank or 0) if axis < 0 else axis for axis in axes}) < len(axes):
            yield f"the axes {axes} name one axis twice"

    def build(self, g: Emitter, node: Operator) -> Value:
        return flip(g, g.stored(node, 0), ints(node, 1))


@builder("REVERSE_SEQUENCE")
class ReverseSequence(Builder):
    arity = Arity(inputs=2)
    moves_data = True

    def validate(self, node: Operator) -> Iterator[str]:
        yield from type_faults(node, 0)
        batch, time = node.options.int("batch_dim"), node.options.int("seq_dim")
        rank = node.operand(0).rank
        if faults := list(axis_faults([batch, time], rank)):
            yield from faults
            return
        if batch % rank == time % rank:
            yield f"batch_dim and seq_dim are both axis {batch % rank}; they must differ"
        yield from vector_faults(node, 1, known_size(node, 0, batch))
        yield from negative_faults(node, 1, "a length")
        size, longest = known_size(node, 0, time), max(known_ints(node, 1) or [0])
        if size is not None and longest > size:
            yield f"a length is {longest}, but the sequences have {size} steps"

    def build(self, g: Emitter, node: Operator) -> Value:
        x, lengths, rank = g.stored(node, 0), g.index(node, 1), node.operand(0).rank
        batch, time = node.options.int("batch_dim") % rank, node.options.int("seq_dim") % rank
        if {batch, time} == {0, 1}:  # ONNX allows no others.
            return g.op.ReverseSequence(x, lengths, batch_axis=batch, time_axis=time)
        perm = [batch, time, *(axis for axis in range(rank) if axis not in (batch, time))]
        y = g.op.ReverseSequence(g.op.Transpose(x, perm=perm), lengths, batch_axis=0, time_axis=1)
        return g.op.Transpose(y, perm=[perm.index(axis) for axis in range(rank)])
