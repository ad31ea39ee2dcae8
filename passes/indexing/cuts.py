"""The normal form of a Slice, and the parts of a tensor that Slice, Split and Gather take."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

from graphmill.ir import Dim, Node, Shape, Value
from graphmill.ir.dims import is_nonnegative, static
from graphmill.ir.inference.elements import parameter
from graphmill.ir.inference.slicing import position, static_slice
from graphmill.ir.schemas import VIEW_OPS
from graphmill.passes import Decline, Match

END = 2**63 - 1
MAX_INDICES = 1 << 20
"""No rule reads or makes a larger table of indices."""
_MAX_PARTS = 512
"""Of a Split whose outputs are placed, each by the sizes of all before it."""


class Cut(NamedTuple):
    """What a Slice takes of one axis. Equal cuts of an axis take the same elements."""

    start: Dim = 0
    end: Dim = END
    step: int = 1

    @staticmethod
    def of(places: range, size: int) -> Cut:
        """The one way to write these places of a static axis."""
        if not places:
            return Cut(0, 0)
        first, last = places[0], places[-1]
        step = places.step if first != last else 1
        if step > 0:
            return Cut(first, END if last + step >= size else last + 1, step)
        return Cut(first, -END if last + step < 0 else last - 1, step)

    def places(self, size: Dim) -> range | None:
        """None unless the size and the bounds are the same on every run."""
        if isinstance(size, int) and isinstance(self.start, int) and isinstance(self.end, int):
            return range(size)[static_slice(size, self.start, self.end, self.step)]
        return None


Cuts: TypeAlias = Mapping[int, Cut]
"""By axis, counted from the front. An axis that is taken whole has none."""


def cuts_of(node: Node) -> Cuts | None:
    """The normal form of a Slice, if its rank and parameters are known."""
    shape, result = node.operands[0].shape, node.output.shape
    starts, ends = parameter(node, "starts"), parameter(node, "ends")
    if shape is None or result is None or starts is None or ends is None:
        return None
    axes, steps = node.ints("axes", range(len(starts))), node.ints("steps", [1] * len(starts))
    if axes is None or steps is None or not len(axes) == len(steps) == len(starts) == len(ends):
        return None
    cuts = {}
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        if start is None or end is None or not step or not -len(shape) <= axis < len(shape):
            return None
        if step != 1 or result[axis] != shape[axis]:
            cuts[axis % len(shape)] = normalized(Cut(start, end, step), shape[axis], shape)
    return {axis: cut for axis, cut in sorted(cuts.items()) if cut != Cut()}


def normalized(cut: Cut, size: Dim, shape: Shape) -> Cut:
    if isinstance(size, int) and (places := cut.places(size)) is not None:
        return Cut() if places == range(size) else Cut.of(places, size)
    if cut.step < 0:
        return cut
    first, last = position(cut.start, size, shape), position(cut.end, size, shape)
    from_front = first is not None and is_nonnegative(-first, shape)
    to_end = last is not None and is_nonnegative(last - size, shape)
    return Cut(0 if from_front else cut.start, END if to_end else cut.end, cut.step)


def sliced(m: Match, x: Value, cuts: Cuts) -> Value:
    """x, or one Slice of it with constant bounds."""
    cuts = {axis: cut for axis, cut in sorted(cuts.items()) if cut != Cut()}
    if not cuts:
        return x
    starts, ends, steps = (static(column) for column in zip(*cuts.values(), strict=True))
    if starts is None or ends is None or steps is None:
        raise Decline("a bound is not constant")
    strided = any(step != 1 for step in steps)
    return m.op.Slice(x, starts=starts, ends=ends, axes=[*cuts], steps=steps if strided else None)


class Part(NamedTuple):
    """A value that is its source, cut along one axis."""

    source: Value
    axis: int
    cut: Cut

    @property
    def size(self) -> Dim:
        """Of the source's axis."""
        return (self.source.shape or ())[self.axis]

    @property
    def places(self) -> range | None:
        return self.cut.places(self.size)


def part_of(value: Value) -> Part | None:
    """What an output of Split is, or that of a Slice along one axis."""
    node = value.produced_by("Slice", "Split")
    if node is None or not (shape := node.operands[0].shape):
        return None
    source = node.operands[0]
    if node.op == "Slice":
        cuts = cuts_of(node) or {}
        return Part(source, *next(iter(cuts.items()))) if len(cuts) == 1 else None
    if len(node.outputs) > _MAX_PARTS or any(part.rank != len(shape) for part in node.outputs):
        return None
    axis, index = node.attrs.int("axis") % len(shape), node.outputs.index(value)
    sizes = [(output.shape or ())[axis] for output in node.outputs[: index + 1]]
    end = END if value is node.outputs[-1] else sum(sizes)
    return Part(source, axis, normalized(Cut(sum(sizes[:-1]), end), shape[axis], shape))


def element_of(value: Value) -> tuple[Value, int, int] | None:
    """The source, axis and index, if a value is one element of a static axis."""
    if (node := value.produced_by("Gather")) and (shape := node.operands[0].shape):
        source, indices = node.operands
        axis = node.attrs.int("axis") % len(shape)
        size, picked = shape[axis], static(indices.elements)
        if isinstance(size, int) and picked and len(picked) == 1 and -size <= picked[0] < size:
            return source, axis, picked[0] % size
    elif (part := part_of(value)) and (places := part.places) and len(places) == 1:
        return part.source, part.axis, places[0]
    return None


def behind_views(value: Value) -> Value:
    while node := value.produced_by(*VIEW_OPS):
        value = node.operands[0]
    return value


def axis_of(node: Node) -> int:
    """A node's `axis`, counted from the front of its first input if the rank of that is known."""
    axis, rank = node.attrs.int("axis"), node.operands[0].rank
    return axis % rank if rank else axis


def without(shape: Shape, axis: int) -> Shape:
    return shape[:axis] + shape[axis + 1 :]
