"""Gathers that merge or are a Split, and general indexing that a simpler operator can do."""

import numpy as np

from graphmill.ir import Array, Const, Node, Value
from graphmill.ir.dims import static
from graphmill.ir.schemas import VIEW_OPS
from graphmill.passes import Decline, Match, op, p, rule
from graphmill.passes.indexing.cuts import (
    MAX_INDICES,
    axis_of,
    element_of,
    without,
)
from graphmill.passes.layout.views import view


@rule(op.Concat(op.Gather(p.x, p.first), ...), proves_shape=True)
def merge_gathers(m: Match, x: Value, first: Value) -> Value | Decline:
    """Concat(Gather(x, i), Gather(x, j)) -> Gather(x, Concat(i, j))"""
    gathers = [node for value in m.root.operands if (node := value.produced_by("Gather"))]
    axis = axis_of(gathers[0])
    if len(gathers) < len(m.root.operands) or any(
        node.operands[0] is not x or axis_of(node) != axis for node in gathers
    ):
        return Decline("not all gather from one axis of one value")
    along = axis_of(m.root) - axis
    if x.rank is None or not 0 <= along < (first.rank or 0):
        return Decline("not along an axis of the indices")
    m.must_save(1)
    indices = [node.operands[1] for node in gathers]
    split = first.produced_by("Split")
    if split and list(split.outputs) == indices and axis_of(split) == along:
        return m.op.Gather(x, split.operands[0], axis=axis)
    tables = [_table(value) for value in indices]
    return m.op.Gather(x, m.const(np.concatenate(tables, along)), axis=axis)


@rule(op.Gather(op.Gather(p.x, p.first).named("inner"), p.second))
def merge_gathers_nested(
    m: Match, inner: Node, x: Value, first: Const, second: Const
) -> Value | Decline:
    """Gather(Gather(x, i), j) -> Gather(x, i[j])"""
    along = axis_of(m.root) - axis_of(inner)
    if x.rank is None or not 0 <= along < first.rank:
        return Decline("not along an axis of the indices")
    picks, size = _table(second), first.shape[along]
    if first.size * second.size > MAX_INDICES * size or ((picks < -size) | (picks >= size)).any():
        return Decline("the indices are too many or out of range")
    return m.op.Gather(x, m.const(_table(first).take(picks, along)), axis=axis_of(inner))


@rule(op.Gather(p.x, p.index))
def gather_to_squeeze(m: Match, x: Value, index: Const) -> Value | Decline:
    """Gather(x, 0) along an axis of size 1 -> Squeeze(x)"""
    axis = axis_of(m.root)
    if index.rank or x.elements or (x.shape or ())[axis : axis + 1] != (1,):
        return Decline("not the only element of an axis of data")
    return m.op.Squeeze(x, axes=[axis])


def _table(indices: Value) -> Array:
    if not isinstance(indices, Const) or not 0 < indices.size <= MAX_INDICES:
        raise Decline("the indices are no small constant")
    return indices.array()


@rule(op.Gather(p.x, p.index), late=True, proves_shape=True)
def gathers_to_split(m: Match, x: Value, index: Const) -> Value | Decline:
    """Gathers of each index of an axis -> Split, where no Squeeze has to stay behind it

    That is so if the Gathers keep the axis or feed views, or if a Reshape and a Transpose have only
    just made the axis, as for the queries, keys and values of one wide projection.
    """
    own = element_of(m.root.output) if index.size == 1 and x.elements is None else None
    if own is None or x.shape is None:
        return Decline("not one index of a static axis of data")
    axis, count = own[1], x.shape[own[1]]
    places = {
        node.output: element[2]
        for node in m.siblings()
        if (element := element_of(node.output)) and element[1] == axis
    }
    if not isinstance(count, int) or count < 2 or len(set(places.values())) != count:
        return Decline("not every index is gathered")
    parts = _split_before_transpose(m, x, axis, places)
    if parts is None:
        parts = m.node_with_outputs(count, "Split", x, axis=axis, split=[1] * count).outputs
        if not all(value.rank == x.rank or _feeds_a_view(value) for value in places):
            return Decline("a Squeeze would stay")
    for value, place in places.items():
        m.replace(value, view(m, parts[place], value.shape))
    return m.replacements[m.root.output]


def _feeds_a_view(value: Value) -> bool:
    user = value.only_user
    return user is not None and user.op in VIEW_OPS and user.operands[0] is value


def _split_before_transpose(
    m: Match, x: Value, axis: int, places: dict[Value, int]
) -> tuple[Value, ...] | None:
    """The axis stays one with the next, from which a Reshape has parted it, and that is split."""
    transpose = x.produced_by("Transpose")
    has_other_users = any(places.keys().isdisjoint(user.outputs) for user in x.users)
    if transpose is None or x.is_output or has_other_users:
        return None
    source, perm = transpose.operands[0], transpose.attrs.ints("perm", ())
    shape = source.shape
    if not perm or shape is None or not source.produced_by("Reshape") or not source.only_user:
        return None
    outer = perm[axis]
    pair = static(shape[outer : outer + 2])
    if pair is None or len(pair) < 2 or any(value.rank == len(shape) for value in places):
        return None
    count, size = pair
    merged = view(m, source, (*shape[:outer], count * size, *shape[outer + 2 :]))
    order = [at - (at > outer) for at in perm if at != outer]
    if order != sorted(order):
        merged = m.op.Transpose(merged, perm=order)
    sizes = [size] * count
    return m.node_with_outputs(count, "Split", merged, axis=order.index(outer), split=sizes).outputs


@rule(op["GatherND", "GatherElements", "ScatterElements"](p.x, p.indices, ...), proves_shape=True)
def simplify_indexing(m: Match, x: Value, indices: Value) -> Value | Decline:
    """GatherND, GatherElements -> Gather; ScatterElements -> ScatterND, for whole rows"""
    root = m.root
    if not x.shape or not indices.shape:
        return Decline("the indices may not cover the other axes")
    if root.op == "GatherND":
        return _gather_nd(m, x, indices)
    axis = axis_of(root)
    if without(indices.shape, axis) != without(x.shape, axis):
        return Decline("the indices may not cover the other axes")
    if root.op == "GatherElements":
        m.must_save(0)
        return m.op.Gather(x, _along(m, indices, axis), axis=axis)
    rows = _table(_along(m, indices, axis))
    size = x.shape[0]
    # ScatterND writes its rows in parallel, so none may be written twice.
    places = rows % size if isinstance(size, int) and size else rows
    if axis != 0 or places.min() < 0 or len(np.unique(places)) != len(rows):
        return Decline("not distinct rows of axis 0")
    reduction = root.attrs.string("reduction") if "reduction" in root.attrs else None
    table = m.const(rows.astype(np.int64)[:, None])
    return m.op.ScatterND(x, table, root.operands[2], reduction=reduction)


def _along(m: Match, indices: Value, axis: int) -> Value:
    """The vector that the indices repeat along all other axes."""
    shape = indices.shape or ()
    if expand := indices.produced_by("Expand"):
        indices = expand.operands[0]
    own = indices.shape
    if own is not None and (padded := (1,) * (len(shape) - len(own)) + own)[axis] == shape[axis]:
        if isinstance(indices, Const):
            rows = np.moveaxis(_table(indices).reshape(static(padded) or ()), axis, -1)
            rows = rows.reshape(-1, rows.shape[-1])
            if (rows == rows[0]).all():
                return m.const(rows[0])
        elif set(without(padded, axis)) <= {1}:
            return view(m, indices, (shape[axis],))
    raise Decline("the indices may vary along another axis")


def _gather_nd(m: Match, x: Value, indices: Value) -> Value:
    shape = indices.shape or ()
    if m.root.attrs.int("batch_dims", 0):
        raise Decline("the indices may vary along another axis")
    if shape[-1] == 1 and (unsqueeze := indices.produced_by(*VIEW_OPS)):
        m.must_save(0)
        return m.op.Gather(x, view(m, unsqueeze.operands[0], shape[:-1]), axis=0)
    table = _table(indices)
    axis = table.shape[-1] - 1
    if axis >= table.ndim or table.shape[:axis] != (x.shape or ())[:axis]:
        raise Decline("the indices may not cover the other axes")
    picks = table[(0,) * axis][..., -1]
    grid = np.indices(table.shape[:-1], sparse=True)[:axis]
    if any((table[..., at] != wanted).any() for at, wanted in enumerate([*grid, picks])):
        raise Decline("the indices may vary along another axis")
    return m.op.Gather(x, m.const(picks), axis=axis)
