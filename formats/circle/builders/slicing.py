"""Slice and StridedSlice."""

from collections.abc import Iterator
from dataclasses import dataclass

from graphmill.formats.circle.builder import Arity, Builder
from graphmill.formats.circle.builders.movement import (
    MAX,
    MIN,
    flip,
    ints,
    known_ints,
    known_rank,
    known_size,
    negative_faults,
    size_of,
    type_faults,
    vector_faults,
)
from graphmill.formats.circle.emitter import Emitter
from graphmill.formats.circle.reading import Operator
from graphmill.formats.circle.registry import builder
from graphmill.formats.circle.sizes import Size, vector
from graphmill.ir import Value


@builder("SLICE")
class Slice(Builder):
    arity = Arity(inputs=3)
    moves_data = True

    def validate(self, node: Operator) -> Iterator[str]:
        yield from type_faults(node, 0)
        begins, sizes = known_ints(node, 1), known_ints(node, 2)
        rank = known_rank(node, 0) or len(begins or sizes or ()) or None
        yield from vector_faults(node, 1, rank)
        yield from vector_faults(node, 2, rank)
        yield from negative_faults(node, 1, "a beginning")
        if min(sizes or [0]) < -1:
            yield f"the sizes are {sizes}; none may be below -1"
        for axis, (begin, size) in enumerate(zip(begins or (), sizes or (), strict=False)):
            total, end = known_size(node, 0, axis), begin + max(size, 0)
            if end > (MAX if total is None else total):
                yield f"the slice reaches {end}, past the end of axis {axis}"

    def build(self, g: Emitter, node: Operator) -> Value:
        x, begins, sizes = g.stored(node, 0), known_ints(node, 1), known_ints(node, 2)
        if begins is not None and sizes is not None:
            ends = [MAX if n == -1 else at + n for at, n in zip(begins, sizes, strict=True)]
            return g.op.Slice(x, begins, ends) if begins else x
        begin, size = g.index(node, 1), g.index(node, 2)
        end = g.op.Add(begin, size)
        if sizes is None or -1 in sizes:
            end = g.op.Where(g.op.Equal(size, -1), g.op.Shape(x), end)
        return g.op.Slice(x, begin, end)


@builder("STRIDED_SLICE")
class StridedSlice(Builder):
    """NumPy's indexing. Bit k of each mask belongs to entry k of the index, not to axis k."""

    arity = Arity(inputs=4, constant=(3,))
    moves_data = True

    def validate(self, node: Operator) -> Iterator[str]:
        if faults := list(vector_faults(node, 3)):
            yield from faults
            return
        yield from type_faults(node, 0)
        strides = ints(node, 3)
        yield from vector_faults(node, 1, len(strides))
        yield from vector_faults(node, 2, len(strides))
        if 0 in strides:
            yield f"the strides are {strides}; none may be 0"
        if len(_marked(node, "ellipsis_mask")) > 1:
            yield "ellipsis_mask marks more than one entry"
        axes, rank = _input_axes(node), known_rank(node, 0)
        if rank is not None and len(axes) > rank:
            yield f"it indexes {len(axes)} axes, but the input has rank {rank}"
            return
        begins = known_ints(node, 1) or []
        for entry in sorted(_marked(node, "shrink_axis_mask") - _marked(node, "begin_mask")):
            if entry in axes and entry < len(begins):
                size = known_size(node, 0, axes[entry])
                if size is not None and not -size <= begins[entry] < size:
                    yield f"index {begins[entry]} is out of range for an axis of size {size}"

    def build(self, g: Emitter, node: Operator) -> Value:
        x, axes = g.stored(node, 0), _input_axes(node)
        shrunk = _marked(node, "shrink_axis_mask") & axes.keys()
        cuts = {axis: self._cut(g, node, x, entry, axis) for entry, axis in axes.items()}

        # Going backwards, ONNX clamps bounds that lie outside the axis in its own way.
        # Going forwards over the flipped axis, it agrees with NumPy.
        x = flip(g, x, [axis for axis, cut in cuts.items() if cut.step < 0])
        cuts = {axis: cut.forwards(g) for axis, cut in cuts.items()}
        if cuts := {axis: cut for axis, cut in cuts.items() if cut != _Cut(0, MAX, 1)}:
            starts = vector(g, *(cut.start for cut in cuts.values()))
            ends = vector(g, *(cut.end for cut in cuts.values()))
            x = g.op.Slice(x, starts, ends, list(cuts), [cut.step for cut in cuts.values()])
        if shrunk:
            x = g.op.Squeeze(x, [axes[entry] for entry in sorted(shrunk)])
        added = [axis for entry, axis in _positions(node, shrunk).items() if entry not in axes]
        return g.op.Unsqueeze(x, added) if added else x

    def _cut(self, g: Emitter, node: Operator, x: Value, entry: int, axis: int) -> "_Cut":
        step = ints(node, 3)[entry]
        start: Size = 0 if step > 0 else -1
        if entry not in _marked(node, "begin_mask"):
            start = _bound(g, node, 1, entry)
        if entry in _marked(node, "shrink_axis_mask"):
            if isinstance(start, int):
                return _Cut(start, MAX if start in (-1, MAX) else start + 1, 1)
            return _Cut(start, g.op.Where(g.op.Equal(start, -1), MAX, g.op.Add(start, 1)), 1)
        if entry in _marked(node, "end_mask"):
            return _Cut(start, MAX if step > 0 else MIN, step)
        end = _bound(g, node, 2, entry)
        if node.options.bool("offset"):  # The end counts from where the slice really starts.
            size, first = size_of(g, x, axis), vector(g, start)
            first = g.op.Where(g.op.Less(first, 0), g.op.Add(first, size), first)
            low, high = (0, size) if step > 0 else (-1, g.op.Sub(size, 1))
            end = g.op.Add(g.op.Min(g.op.Max(first, low), high), end)
        return _Cut(start, end, step)


@dataclass(frozen=True)
class _Cut:
    start: Size
    end: Size
    step: int

    def forwards(self, g: Emitter) -> "_Cut":
        """The same cut with a positive step, for an axis that is flipped if it went backwards."""
        if self.step > 0:
            return self
        start, end = (
            -1 - bound if isinstance(bound, int) else g.op.Sub(-1, bound)
            for bound in (self.start, self.end)
        )
        return _Cut(start, end, min(-self.step, MAX))


def _marked(node: Operator, mask: str) -> set[int]:
    bits = node.options.int(mask)
    return {entry for entry in range(min(len(ints(node, 3)), 32)) if bits >> entry & 1}


def _positions(node: Operator, without: set[int]) -> dict[int, int]:
    """An axis for each other entry. After an ellipsis they count from the end, at any rank."""
    count = len(ints(node, 3))
    ellipsis = min(_marked(node, "ellipsis_mask"), default=count)
    before = [entry for entry in range(ellipsis) if entry not in without]
    after = [entry for entry in range(ellipsis + 1, count) if entry not in without]
    return dict(zip(before + after, [*range(len(before)), *range(-len(after), 0)], strict=True))


def _input_axes(node: Operator) -> dict[int, int]:
    return _positions(node, _marked(node, "new_axis_mask"))


def _bound(g: Emitter, node: Operator, slot: int, entry: int) -> Size:
    known = known_ints(node, slot)
    return g.op.Gather(g.index(node, slot), [entry]) if known is None else known[entry]
