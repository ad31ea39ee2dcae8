"""Slices that take everything, repeat one another, follow one another or are a Split."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from graphmill.ir import Const, Dim, Node, Shape, Value
from graphmill.ir.dims import is_nonnegative, static
from graphmill.ir.inference.slicing import OPEN_ENDS
from graphmill.passes import Composite, Decline, Match, MatcherPass, Step, op, p, register, rule
from graphmill.passes.indexing.cuts import END, Cut, cuts_of, normalized, part_of, sliced

SLICE = op.Slice(p.x, ...)


@register
class UselessStridedSliceEraser(MatcherPass):
    """A Slice that takes everything, in order -> x"""

    pattern = SLICE
    proves_shape = True

    def rewrite(self, match: Match) -> Value | Decline:
        node = match.root
        if cuts_of(node) == {} or _is_open_ended(node):
            return node.operands[0]
        return Decline("it may not take everything in order")


def _is_open_ended(node: Node) -> bool:
    """This needs neither the rank nor the axes."""
    wanted = {"starts": 0, "ends": END, "steps": 1}
    return all(set(node.ints(name, [n]) or ()) == {n} for name, n in wanted.items())


@register
class SharedStridedSliceEraser(MatcherPass):
    """Slices of one value that take the same elements, however they are written -> one Slice"""

    pattern = SLICE
    proves_shape = True

    def rewrite(self, match: Match) -> Value | Decline:
        root = match.root
        others = [node for node in match.siblings() if node is not root]
        cuts = cuts_of(root) if others else None
        twins = [n for n in others if cuts_of(n) == cuts and not self.transformation_callback(n)]
        if not cuts or not twins:
            return Decline("no other Slice is equal")
        shared = sliced(match, root.operands[0], cuts)
        for twin in twins:
            match.replace(twin.output, shared)
        return shared


@register
class GroupedStridedSliceOptimizer(MatcherPass):
    """Disjoint Slices of one value along one static axis -> Split

    The gaps between them become unused outputs.
    """

    pattern = SLICE
    late = True

    def rewrite(self, match: Match) -> Value | Decline:
        root = match.root
        nodes = [node for node in match.siblings() if not self.transformation_callback(node)]
        own = part_of(root.output) if len(nodes) > 1 else None
        if own is None or not isinstance(own.size, int) or own.source.elements is not None:
            return Decline("no Slices of data along one static axis")
        taken: dict[Value, range] = {}
        distinct: list[range] = []
        for node in [root, *nodes]:
            part = part_of(node.output)
            places = part.places if part and part.axis == own.axis else None
            if places and places.step == 1 and _take(places, distinct):
                taken[node.output] = places
        if root.output not in taken or len(distinct) < 2:
            return Decline("no disjoint Slices with step 1")
        if 2 * sum(map(len, distinct)) < own.size:
            return Decline("a Split would mostly copy gaps")
        borders = sorted({0, own.size, *(at for r in distinct for at in (r.start, r.stop))})
        sizes = [stop - start for start, stop in pairwise(borders)]
        split = match.node_with_outputs(len(sizes), "Split", own.source, axis=own.axis, split=sizes)
        for value, places in taken.items():
            match.replace(value, split.outputs[bisect_left(borders, places.start)])
        return match.replacements[root.output]


def _take(places: range, disjoint: list[range]) -> bool:
    """Add to sorted ranges one that is among them or overlaps none."""
    at = bisect_right(disjoint, places.start, key=lambda taken: taken.stop)
    if at < len(disjoint) and disjoint[at].start < places.stop:
        return disjoint[at] == places
    disjoint.insert(at, places)
    return True


@register
@dataclass(kw_only=True)
class StridedSliceOptimization(Composite):
    """Remove Slices that take everything, merge equal ones, and make Splits of disjoint ones."""

    def steps(self) -> Sequence[Step]:
        kinds = UselessStridedSliceEraser, SharedStridedSliceEraser, GroupedStridedSliceOptimizer
        return [Step.of(kind) for kind in kinds]


@rule(op.Slice(p.x, p.starts, p.ends, ...))
def backward_slice_end(m: Match, x: Value, starts: Value, ends: Const) -> Value | Decline:
    """x[i : largest integer : -1] -> x[i : smallest integer : -1]

    onnxruntime runs the first to the front of the axis too, but on loading takes it to be empty,
    and rejects a model in which another rule has put a full tensor beside it.
    """
    given = ends.ints() or ()
    pairs = zip(given, m.root.ints("steps") or (), strict=False)
    backward = [step < 0 and end in OPEN_ENDS for end, step in pairs]
    if not any(backward):
        return Decline("no backward Slice ends at the largest integer")
    front = -np.iinfo(ends.dtype.numpy).max
    fixed = m.const(np.where(backward, front, given), like=ends.dtype)
    return m.op.Slice(x, starts, fixed, *m.root.inputs[3:])


@rule(op.Slice(SLICE.named("first"), ...), proves_shape=True)
def merge_slices(m: Match, first: Node, x: Value) -> Value | Decline:
    """Slice(Slice(x)) -> Slice(x)"""
    inner, outer = cuts_of(first), cuts_of(m.root)
    if inner is None or outer is None or x.shape is None:
        return Decline("the bounds are unknown")
    cuts = {**inner, **outer}
    for axis in inner.keys() & outer.keys():
        cuts[axis] = _composed(inner[axis], outer[axis], x.shape[axis], x.shape)
    return sliced(m, x, cuts)


def _composed(first: Cut, second: Cut, size: Dim, shape: Shape) -> Cut:
    places = first.places(size)
    if isinstance(size, int) and places is not None:
        if (chosen := second.places(len(places))) is None:
            raise Decline("a bound is not constant")
        start, step = places.start + chosen.start * places.step, places.step * chosen.step
        return normalized(Cut.of(range(start, start + len(chosen) * step, step), size), size, shape)
    numbers = static([*first, *second])
    if numbers is None or min(numbers) < 0:
        raise Decline("a bound may count from the end of a dynamic axis")
    start, end, step, inner_start, inner_end, inner_step = numbers
    return Cut(
        min(start + inner_start * step, END),
        min(start + inner_end * step, end),
        min(step * inner_step, END),
    )


@rule(op["Squeeze", "Reshape"](SLICE.named("cut").single_use(), ...), proves_shape=True)
def slice_squeeze(m: Match, cut: Node, x: Value) -> Value | Decline:
    """Squeeze(x[i : i + 1]) -> Gather(x, i)"""
    part, shape = part_of(cut.output), cut.output.shape
    if part is None or shape is None or not isinstance(index := part.cut.start, int):
        return Decline("not a constant place on one axis")
    rest = shape[: part.axis] + shape[part.axis + 1 :]
    squeezed = {axis % len(shape) for axis in m.root.ints("axes") or ()}
    # A Squeeze fails on an empty Slice, so on a run that succeeds there is one element.
    if squeezed != {part.axis} and (shape[part.axis] != 1 or m.root.output.shape != rest):
        return Decline("not exactly that axis is dropped")
    in_range = is_nonnegative(part.size - (index + 1 if index >= 0 else -index))
    # From any other place, clamping could find an element where the index finds none.
    if not (in_range or index == -1 or (index >= 0 and part.cut.step > 0)):
        return Decline("the index may be out of range")
    return m.op.Gather(x, m.const(index), axis=part.axis)


@rule(op.Split(SLICE.named("flip").single_use(), ...))
def split_reversal(m: Match, flip: Node, x: Value) -> list[Value] | Decline:
    """Split(x[::-1]) into single elements -> Split(x), with the outputs in reverse"""
    part, count = part_of(flip.output), len(m.root.outputs)
    if part is None or part.size != count or part.places != range(count)[::-1]:
        return Decline("not a reversal of as many elements as there are outputs")
    if any((value.shape or ())[part.axis : part.axis + 1] != (1,) for value in m.root.outputs):
        return Decline("not split into the reversed elements")
    split = m.node_with_outputs(count, "Split", x, axis=part.axis, split=[1] * count)
    return list(split.outputs[::-1])
