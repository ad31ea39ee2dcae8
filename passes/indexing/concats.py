"""Concats of Concats, of what was just taken apart, and those that are taken apart again."""

from collections.abc import Iterator
from itertools import groupby

import numpy as np

from graphmill.ir import Const, Dim, Node, Shape, Tensor, Value
from graphmill.ir.dims import is_nonnegative, is_positive, static
from graphmill.passes import Decline, Match, op, rule
from graphmill.passes.indexing.cuts import (
    END,
    Cut,
    Part,
    axis_of,
    behind_views,
    cuts_of,
    element_of,
    normalized,
    part_of,
    sliced,
    without,
)
from graphmill.passes.layout.views import view

_MAX_JOINED_BYTES = 1 << 20
_MAX_MERGED_PARTS = 128
"""Each merge along a chain copies the inputs so far, and may double them."""
CONCAT = op.Concat(...)


def joined(m: Match, parts: list[Value], axis: int) -> Value:
    return parts[0] if len(parts) == 1 else m.op.Concat(*parts, axis=axis)


@rule(CONCAT, proves_shape=True)
def merge_concats(m: Match) -> Value | Decline:
    """Concat(a, Concat(b, c)) -> Concat(a, b, c), with adjacent constants joined"""
    axis = axis_of(m.root)
    parts: list[Value] = []
    for value in m.root.operands:
        inner = value.produced_by("Concat")
        fits = inner and len(parts) + len(inner.inputs) <= _MAX_MERGED_PARTS
        nested = inner and fits and value.only_user is m.root and axis_of(inner) == axis
        parts += inner.operands if inner and nested else [value]
    parts = list(_join_constants(m, parts, axis))
    if parts == m.root.operands:
        return Decline("nothing to merge")
    return joined(m, parts, axis)


def _join_constants(m: Match, parts: list[Value], axis: int) -> Iterator[Value]:
    def is_small(value: Value) -> bool:
        return isinstance(value, Const) and 0 < value.tensor.nbytes <= _MAX_JOINED_BYTES

    for small, group in groupby(parts, is_small):
        run = list(group)
        if small and len(run) > 1:
            constants = [value for value in run if isinstance(value, Const)]
            m.must_fit(sum(c.size for c in constants) - sum(c.size for c in set(constants)))
            arrays = [value.array() for value in constants]
            yield m.const(Tensor.of(np.concatenate(arrays, axis), run[0].dtype))
        else:
            yield from run


@rule(CONCAT, proves_shape=True)
def split_concat(m: Match) -> Value | Decline:
    """Concat of the parts of a Split, or of adjoining Slices -> x or one Slice"""
    axis = axis_of(m.root)
    runs: list[Value | Part] = []
    before: Part | None = None
    for value in m.root.operands:
        part = part_of(value)
        if part and before and part.axis == axis and _adjoin(before, part):
            runs[-1] = part = part._replace(cut=Cut(before.cut.start, part.cut.end))
        else:
            runs.append(value)
        before = part
    if len(runs) == len(m.root.operands):
        return Decline("no parts adjoin")
    m.must_save(0)
    parts = [sliced(m, r.source, {axis: r.cut}) if isinstance(r, Part) else r for r in runs]
    return joined(m, parts, axis)


def _adjoin(left: Part, right: Part) -> bool:
    """x[a:k] and x[k:b] are x[a:b] if a, k and b are in order, wherever the axis ends."""
    (start, middle, step), (again, end, other_step) = left.cut, right.cut
    if left[:2] != right[:2] or middle != again or (step, other_step) != (1, 1):
        return False
    return (start == 0 or _in_order(start, middle)) and (end == END or _in_order(middle, end))


def _in_order(a: Dim, b: Dim) -> bool:
    return is_nonnegative(b - a) and (is_nonnegative(a) or is_positive(-b))


@rule(op["Slice", "Split", "Gather"](CONCAT.named("concat"), ...), proves_shape=True)
def pick_from_concat(m: Match, concat: Node) -> Value | list[Value] | Decline:
    """Slice, Split or Gather of a Concat, within one of its inputs -> the same of that input"""
    root, axis = m.root, axis_of(concat)
    if root.op == "Gather":
        return _gather_from(m, concat, axis)
    if root.op == "Split":
        m.must_save(0)
        parts = [part_of(value) for value in root.outputs]
        return [_slice_from(m, concat, axis, {q.axis: q.cut} if q else {}) for q in parts]
    return _slice_from(m, concat, axis, dict(cuts_of(root) or {}))


def _slice_from(m: Match, concat: Node, axis: int, cuts: dict[int, Cut]) -> Value:
    if axis not in cuts:
        raise Decline("not a known place on the joined axis")
    for value, shape, offset, rest in _layout(concat, axis):
        size = shape[axis]
        if cut := _within(cuts[axis], offset, size, offset + size + rest):
            return sliced(m, value, cuts | {axis: normalized(cut, size, shape)})
    raise Decline("not within one input")


def _within(cut: Cut, offset: Dim, size: Dim, total: Dim) -> Cut | None:
    """A cut of an axis as one of a stretch of it, if it stays inside that."""
    if isinstance(size, int) and isinstance(offset, int) and (places := cut.places(total)):
        inside = range(places.start - offset, places.stop - offset, places.step)
        return Cut.of(inside, size) if 0 <= inside[0] < size and 0 <= inside[-1] < size else None
    start, end, step = cut
    first = start + total if is_positive(-start) else start
    last = total if end == END else end + total if is_positive(-end) else end
    signed = all(is_nonnegative(bound) or is_positive(-bound) for bound in (start, end))
    gaps = first - offset, last - first, offset + size - last
    if step < 0 or not signed or not all(map(is_nonnegative, gaps)):
        return None
    return Cut(_bound(first - offset, size), _bound(last - offset, size), step)


def _bound(place: Dim, size: Dim) -> Dim:
    """Counted from whichever end makes it a constant."""
    if isinstance(place, int) or not isinstance(back := place - size, int):
        return place
    return back or END


def _gather_from(m: Match, concat: Node, axis: int) -> Value:
    indices = m.root.operands[1]
    picked, shape = static(indices.elements), static(indices.shape)
    if axis_of(m.root) != axis or not picked or shape is None:
        raise Decline("not a known place on the joined axis")
    for value, sizes, offset, rest in _layout(concat, axis):
        size = sizes[axis]
        places = static([at - offset if at >= 0 else at + size + rest for at in picked])
        if places and min(places) >= 0 and is_positive(size - max(places)):
            if size == 1 and len(places) == 1:
                return view(m, value, m.root.output.shape)
            return m.op.Gather(value, m.const(np.reshape(places, shape)), axis=axis)
    raise Decline("not within one input")


def _layout(concat: Node, axis: int) -> Iterator[tuple[Value, Shape, Dim, Dim]]:
    """Each input and its shape, with the number of elements before it and after it."""
    whole = concat.output.shape
    if whole is None or any(value.rank != len(whole) for value in concat.operands):
        return
    shapes = [value.shape or () for value in concat.operands]
    offset: Dim = 0
    rest = sum(shape[axis] for shape in shapes)
    for value, shape in zip(concat.operands, shapes, strict=True):
        rest -= shape[axis]
        # The runtime lets an empty input have any other sizes.
        if is_positive(shape[axis]) or without(shape, axis) == without(whole, axis):
            yield value, shape, offset, rest
        offset += shape[axis]


@rule(CONCAT, proves_shape=True)
def split_squeeze_concat(m: Match) -> Value | Decline:
    """The elements of an axis, taken apart and stacked on another -> Transpose and a view"""
    parts, shape = m.root.operands, m.root.operands[0].shape
    first = element_of(behind_views(parts[0]))
    if first is None or shape is None or first[0].shape is None:
        return Decline("not the elements of an axis in order")
    x, axis, sizes = first[0], first[1], first[0].shape
    if sizes[axis] != len(parts) or any(
        part.shape != shape or element_of(behind_views(part)) != (x, axis, index)
        for index, part in enumerate(parts)
    ):
        return Decline("not the elements of an axis in order")
    others = [at for at in range(len(sizes)) if at != axis]
    leading = [size for size in shape[: axis_of(m.root)] if size != 1]
    for count in sorted(range(len(sizes)), key=lambda count: count != axis):
        if [sizes[at] for at in others[:count] if sizes[at] != 1] == leading:
            perm = [*others[:count], axis, *others[count:]]
            m.must_save(1)
            return view(
                m, x if count == axis else m.op.Transpose(x, perm=perm), m.root.output.shape
            )
    return Decline("the views regroup the axes")
