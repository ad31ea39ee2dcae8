"""Operators that join tensors along an axis, or take one apart."""

from collections.abc import Iterator, Sequence

from graphmill.formats.circle.builder import Arity, Builder, MultiOutputBuilder
from graphmill.formats.circle.builders.movement import (
    axis_faults,
    index_faults,
    ints,
    known_rank,
    known_size,
    single_faults,
    size_of,
    type_faults,
    vector_faults,
)
from graphmill.formats.circle.emitter import Emitter
from graphmill.formats.circle.reading import Operator
from graphmill.formats.circle.registry import builder
from graphmill.ir import Value


@builder("CONCATENATION")
class Concatenation(Builder):
    """Its inputs can differ in scale, so it works on real values."""

    arity = Arity(inputs=(1, None))
    activation = True

    def validate(self, node: Operator) -> Iterator[str]:
        if faults := list(_joining_faults(node)):
            yield from faults
            return
        axis = node.options.int("axis")
        for rank in _ranks(node):
            yield from axis_faults([axis], rank)
            yield from _size_faults(node, [a for a in range(rank) if axis not in (a, a - rank)])

    def build(self, g: Emitter, node: Operator) -> Value:
        parts = [g.input(node, slot) for slot in range(len(node.inputs))]
        return g.op.Concat(*parts, axis=node.options.int("axis"))


@builder("PACK")
class Pack(Builder):
    arity = Arity(inputs=(1, None))
    moves_data = True

    def validate(self, node: Operator) -> Iterator[str]:
        if faults := list(_joining_faults(node)):
            yield from faults
            return
        if (count := node.options.int("values_count")) != len(node.inputs):
            yield f"values_count is {count}, but it has {len(node.inputs)} inputs"
        for rank in _ranks(node):
            yield from axis_faults([node.options.int("axis")], rank + 1)
            yield from _size_faults(node, range(rank))

    def build(self, g: Emitter, node: Operator) -> Value:
        axis = node.options.int("axis")
        parts = [g.op.Unsqueeze(g.stored(node, slot), [axis]) for slot in range(len(node.inputs))]
        return g.op.Concat(*parts, axis=axis)


@builder("UNPACK")
class Unpack(MultiOutputBuilder):
    arity = Arity(inputs=1, outputs=None)
    moves_data = True

    def validate(self, node: Operator) -> Iterator[str]:
        if faults := list(_count_faults(node, "num")):
            yield from faults
            return
        yield from type_faults(node, 0)
        axis, count = node.options.int("axis"), len(node.outputs)
        yield from axis_faults([axis], known_rank(node, 0))
        if (size := known_size(node, 0, axis)) not in (None, count):
            yield f"num is {count}, but axis {axis} has size {size}"

    def build(self, g: Emitter, node: Operator) -> Sequence[Value]:
        axis = node.options.int("axis")
        parts = _split_evenly(g, g.stored(node, 0), axis, len(node.outputs))
        return [g.op.Squeeze(part, [axis]) for part in parts]


@builder("SPLIT")
class Split(MultiOutputBuilder):
    """The axis is input 0 and the data input 1."""

    arity = Arity(inputs=2, outputs=None, constant=(0,))
    moves_data = True

    def validate(self, node: Operator) -> Iterator[str]:
        if faults := [
            *_count_faults(node, "num_splits"),
            *index_faults(node, 0),
            *single_faults(node, 0),
        ]:
            yield from faults
            return
        yield from type_faults(node, 1)
        [axis], count = ints(node, 0), len(node.outputs)
        yield from axis_faults([axis], known_rank(node, 1))
        if (size := known_size(node, 1, axis)) and size % count:
            yield f"axis {axis} has size {size}, which does not split evenly into {count}"

    def build(self, g: Emitter, node: Operator) -> Sequence[Value]:
        [axis] = ints(node, 0)
        return _split_evenly(g, g.stored(node, 1), axis, len(node.outputs))


@builder("SPLIT_V")
class SplitV(MultiOutputBuilder):
    arity = Arity(inputs=3, outputs=None, constant=(1, 2))
    moves_data = True

    def validate(self, node: Operator) -> Iterator[str]:
        if faults := [
            *_count_faults(node, "num_splits"),
            *vector_faults(node, 1, len(node.outputs)),
            *index_faults(node, 2),
            *single_faults(node, 2),
        ]:
            yield from faults
            return
        yield from type_faults(node, 0)
        sizes, [axis] = ints(node, 1), ints(node, 2)
        yield from axis_faults([axis], known_rank(node, 0))
        total, given = known_size(node, 0, axis), sum(size for size in sizes if size > 0)
        if min(sizes) < -1 or sizes.count(-1) > 1:
            yield f"the sizes are {sizes}; one may be -1, and no other negative"
        elif total is not None and (given > total if -1 in sizes else given != total):
            yield f"the sizes {sizes} do not add up to {total}, the size of axis {axis}"

    def build(self, g: Emitter, node: Operator) -> Sequence[Value]:
        x, sizes, [axis] = g.stored(node, 0), ints(node, 1), ints(node, 2)
        split: Value | list[int] = sizes
        if -1 in sizes:
            given = sum(sizes) + 1
            if (total := known_size(node, 0, axis)) is not None:
                split = [total - given if size == -1 else size for size in sizes]
            else:
                rest = g.op.Sub(size_of(g, x, axis), given)
                split = g.op.Concat(*(rest if size == -1 else [size] for size in sizes), axis=0)
        return g.node_with_outputs(len(sizes), "Split", x, split, axis=axis).outputs


def _split_evenly(g: Emitter, x: Value, axis: int, count: int) -> Sequence[Value]:
    return g.node_with_outputs(count, "Split", x, axis=axis, num_outputs=count).outputs


def _ranks(node: Operator) -> set[int]:
    ranks = (known_rank(node, slot) for slot in range(len(node.inputs)))
    return {rank for rank in ranks if rank is not None}


def _joining_faults(node: Operator) -> Iterator[str]:
    yield from type_faults(node, *range(len(node.inputs)))
    if len(ranks := _ranks(node)) > 1:
        yield f"its inputs have ranks {sorted(ranks)}; they must share one"


def _size_faults(node: Operator, axes: Sequence[int]) -> Iterator[str]:
    for axis in axes:
        found = (known_size(node, slot, axis) for slot in range(len(node.inputs)))
        if len(sizes := {size for size in found if size is not None}) > 1:
            yield f"its inputs have sizes {sorted(sizes)} on axis {axis}; they must share one"


def _count_faults(node: Operator, option: str) -> Iterator[str]:
    """The option must give the number of outputs."""
    if (count := node.options.int(option)) < 1:
        yield f"{option} is {count}; it must be at least 1"
    else:
        yield from node.expect(outputs=count)
