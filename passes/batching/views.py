"""Following an axis through the operators that rearrange, select or measure."""

from __future__ import annotations

from math import prod

import numpy as np

from graphmill.ir import Const, Dim, DType, Node, Shape, Value
from graphmill.ir.dims import exact_quotient, product, static
from graphmill.passes.batching.trail import Editor, Place, Trail, operand


def reshape(t: Trail, node: Node) -> None:
    old = t.only(node)
    shape, out = t.shape(node, operand(node, 0)), t.shape(node, node.output)
    new = _reshaped(t, node, old, shape, out)
    t.give(node, new)
    written = operand(node, 1).elements if node.op == "Reshape" else None
    if written and isinstance(node.inputs[1], Const):
        t.is_pinned |= written[new.axis] not in (0, -1)
    others = [size for axis, size in enumerate(out) if axis != new.axis]
    copies = new == old and not node.attrs.int("allowzero", 0)
    if (fixed := static(others)) is not None and 0 not in fixed:
        target = [*fixed[: new.axis], 0 if copies else -1, *fixed[new.axis :]]
        if node.op == "Reshape":
            t.edit(node, 1, lambda e, _: e.const(np.array(target, np.int64)))
        else:
            t.replacements[node] = lambda e, x: e.op.Reshape(x, target)
    elif node.op == "Squeeze":
        gone = _squeezed(t, node)
        kept = [axis for axis in range(len(shape)) if axis not in gone]
        free = [int(axis == new.axis) for axis in range(len(out))]
        t.replacements[node] = lambda e, x: e.op.Reshape(
            x, _overwritten(e, e.op.Gather(e.op.Shape(x), kept), [-1 if f else None for f in free])
        )
    else:
        _free_computed_target(t, node, old, new, copies)


def _reshaped(t: Trail, node: Node, old: Place, shape: Shape, out: Shape) -> Place:
    """The entries keep their position in memory. An axis of their own is best, then the front."""
    before = product(shape[: old.axis]) * old.outer
    found = []
    for axis, size in enumerate(out):
        outer = exact_quotient(before, product(out[:axis])) if 0 not in out else None
        if outer and (inner := exact_quotient(size, outer * t.count)):
            found.append(Place(axis, outer, inner))
    if not found:
        raise t.unproved(node, "no axis of its result holds them")
    same = old.axis if len(shape) == len(out) else None
    return min(found, key=lambda p: (p.is_merged, p.outer != 1, p.axis != same))


def _free_computed_target(t: Trail, node: Node, old: Place, new: Place, copies: bool) -> None:
    out, written = t.shape(node, node.output), operand(node, 1).elements
    if written is None:
        raise t.unproved(node, "only a run can tell its target")
    target: list[int | None] = [size if isinstance(size, int) else None for size in out]
    kept = [axis for axis, size in enumerate(target) if size is None and axis != new.axis]
    if any(written[axis] is None or (written[axis] == 0 and axis == old.axis) for axis in kept):
        raise t.unproved(node, "only a run can tell its target")
    if copies or all(written[axis] != -1 for axis in kept):
        target[new.axis] = 0 if copies else -1
        t.edit(node, 1, lambda e, given: _overwritten(e, given, target))
        return
    [count] = t.fixed(node, [t.count])
    if target[new.axis] is None and (count > 1 or written[new.axis] in (None, 0)):
        raise t.unproved(node, "only a run can tell its target")
    if (size := target[new.axis]) is not None:
        target[new.axis] = size // count
    ones = [1] * len(out)
    t.edit(node, 1, lambda e, x: e.op.Mul(_overwritten(e, x, target), e.sizes(ones, new.axis)))


def _overwritten(e: Editor, sizes: Value, numbers: list[int | None]) -> Value:
    """The numbers, and the entries of `sizes` where there is none."""
    if isinstance(sizes, Const):
        pairs = zip(sizes.array().tolist(), numbers, strict=True)
        return e.const(np.array([old if new is None else new for old, new in pairs], np.int64))
    kept = e.op.Mul(sizes, [int(number is None) for number in numbers])
    return e.op.Add(kept, [number or 0 for number in numbers])


def flatten(t: Trail, node: Node) -> None:
    place, shape = t.only(node), t.shape(node, operand(node, 0))
    cut = node.attrs.int("axis")
    cut += len(shape) if cut < 0 else 0
    if cut == 0 and static(shape) is not None:
        reshape(t, node)
        return
    axis, start, stop = (0, 0, cut) if place.axis < cut else (1, cut, len(shape))
    outer, inner = product(shape[start : place.axis]), product(shape[place.axis + 1 : stop])
    t.give(node, Place(axis, outer * place.outer, inner * place.inner))


def _squeezed(t: Trail, node: Node) -> list[int]:
    shape = t.shape(node, operand(node, 0))
    axes = t.ints(node, "axes") or [n for n, size in enumerate(t.fixed(node, shape)) if size == 1]
    return [axis % len(shape) for axis in axes]


def squeeze(t: Trail, node: Node) -> None:
    place, axes = t.only(node), _squeezed(t, node)
    if place.axis in axes or not node.ints("axes"):
        reshape(t, node)
        return
    t.give(node, place.at(place.axis - sum(axis < place.axis for axis in axes)))


def unsqueeze(t: Trail, node: Node) -> None:
    place, rank = t.only(node), len(t.shape(node, node.output))
    added = {axis % rank for axis in t.ints(node, "axes")}
    t.give(node, place.at([axis for axis in range(rank) if axis not in added][place.axis]))


def transpose(t: Trail, node: Node) -> None:
    place, rank = t.only(node), len(t.shape(node, node.output))
    t.give(node, place.at(t.ints(node, "perm", range(rank)[::-1]).index(place.axis)))


def expand(t: Trail, node: Node) -> None:
    place, shape = t.only(node), t.shape(node, operand(node, 0))
    out, [length] = t.shape(node, node.output), t.fixed(node, t.shape(node, operand(node, 1)))
    back = place.axis - len(shape)
    if out[back] != shape[back]:
        raise t.mixes(node, "it repeats them")
    t.give(node, place.at(len(out) + back))
    if length >= -back:
        target = [1 if axis == length + back else None for axis in range(length)]
        t.edit(node, 1, lambda e, given: _overwritten(e, given, target))


def concat(t: Trail, node: Node) -> None:
    places = [t.places[value] for value in node.operands if value in t.places]
    along = node.attrs.int("axis") % len(t.shape(node, node.output))
    if any(place.axis == along for place in places):
        raise t.mixes(node, "Concat joins along them")
    for slot in range(len(node.inputs)):
        t.require(node, slot, places[0])
    t.give(node, places[0])


def slice_(t: Trail, node: Node) -> None:
    place, rank = t.only(node), len(t.shape(node, operand(node, 0)))
    axes = t.ints(node, "axes")
    if not axes and (starts := node.input("starts")):
        axes = tuple(range(t.fixed(node, t.shape(node, starts))[0]))
    axes = tuple(axis % rank for axis in axes or range(len(t.ints(node, "starts"))))
    if place.axis in axes:
        at = axes.index(place.axis)
        start, end = t.ints(node, "starts")[at], t.ints(node, "ends")[at]
        if (start, t.ints(node, "steps", [1] * len(axes))[at]) != (0, 1) or end < 2**31 - 1:
            raise t.mixes(node, "Slice cuts along them")
    t.give(node, place)


def gather(t: Trail, node: Node) -> None:
    data, index = node.operands
    shape, index_shape = t.shape(node, data), t.shape(node, index)
    axis = node.attrs.int("axis") % len(shape)
    if data not in t.places:
        t.give(node, t.places[index].at(axis + t.places[index].axis))
        return
    place = t.only(node)
    if place.axis != axis:
        t.give(node, place.at(place.axis + (len(index_shape) - 1) * (place.axis > axis)))
        return
    if t.count != 1 or place.outer != 1 or not place.is_merged or not index_shape:
        raise t.mixes(node, "Gather indexes into them")
    # The index is into one flattened entry, so each entry gets an axis to be indexed on its own.
    t.give(node, t.whole(node, node.output, axis))

    def change(e: Editor, x: Value) -> Value:
        apart = e.op.Reshape(x, _with_axis(e, x, len(shape), axis, [e.count, e.const([-1])]))
        picked = e.op.Gather(apart, operand(node, 1), axis=axis + 1)
        rank = len(shape) + len(index_shape)
        return e.op.Reshape(picked, _with_axis(e, picked, rank, axis, [e.const([-1])], span=2))

    t.replacements[node] = change


def _with_axis(e: Editor, x: Value, rank: int, axis: int, new: list[Value], span: int = 1) -> Value:
    """The shape of x, with other sizes in the place of some."""
    shape = e.op.Shape(x)
    head, tail = (
        [e.op.Gather(shape, list(axes))] if axes else []
        for axes in (range(axis), range(axis + span, rank))
    )
    return e.op.Concat(*head, *new, *tail, axis=0)


def gather_elements(t: Trail, node: Node) -> None:
    place = next(t.places[value] for value in node.operands if value in t.places)
    shapes = [t.shape(node, value) for value in node.operands]
    if node.attrs.int("axis") % len(shapes[0]) == place.axis:
        raise t.mixes(node, f"{node.op} indexes into them")
    if len({shape[place.axis] for shape in shapes}) > 1:
        raise t.mixes(node, f"{node.op} takes only some of them")
    for slot in range(len(shapes)):
        t.require(node, slot, place)
    t.give(node, place)


def measure(t: Trail, node: Node) -> None:
    """Shape and Size go on giving what they gave, and whatever needs the new size is told."""
    place, shape = t.only(node), t.shape(node, operand(node, 0))
    axes = list(range(len(shape)))
    if node.op == "Shape":
        axes = axes[node.attrs.int("start", 0) : node.attrs.int("end", len(shape))]
    if place.axis not in axes:
        return
    [count] = t.fixed(node, [t.count])
    sizes: list[Dim] = [shape[axis] for axis in axes]

    def change(e: Editor, x: Value) -> Value:
        if (fixed := static(sizes)) is not None:
            return e.const(np.array(fixed if node.op == "Shape" else prod(fixed), np.int64))
        given = e.op.Gather(e.op.Shape(x), axes)
        if isinstance(shape[place.axis], int):
            old = _overwritten(e, given, [s if isinstance(s, int) else None for s in sizes])
        else:
            divisor = e.sizes([1] * len(axes), axes.index(place.axis))
            is_empty = e.cast(e.op.Not(e.cast(divisor, DType.BOOL)), DType.INT64)
            old = e.op.Div(given, e.op.Add(divisor, is_empty))
            old = e.op.Mul(old, [count if axis == place.axis else 1 for axis in axes])
        return old if node.op == "Shape" else e.op.ReduceProd(old, keepdims=0)

    t.replacements[node] = change
