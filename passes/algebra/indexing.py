"""Gathers and scatters whose indices take everything in order, or nothing."""

from graphmill.ir import Dim, Value
from graphmill.ir.schemas import VIEW_OPS
from graphmill.passes import Decline, Match, op, p, rule


@rule(op.Gather(p.x, p.indices))
def eliminate_gather(m: Match, x: Value, indices: Value) -> Value | Decline:
    """Gather(x, [0, 1, ..., n - 1]) along an axis of size n -> x"""
    axis, shape = m.root.attrs.int("axis"), x.shape or ()
    if not -len(shape) <= axis < len(shape) or indices.shape != (shape[axis],):
        return Decline("the indices may not cover the axis")
    if not _counts_up(indices, shape[axis]):
        return Decline("the indices may not be in order")
    return x


@rule(op.ScatterND(p.data, p.indices, p.updates), proves_shape=True)
def eliminate_scatter(m: Match, data: Value, indices: Value, updates: Value) -> Value | Decline:
    """ScatterND(data, [[0], ..., [n - 1]], updates) -> updates; with no indices -> data"""
    if indices.shape and 0 in indices.shape[:-1]:
        return data
    if m.root.attrs.string("reduction", "none") != "none":
        return Decline("the updates are combined with the data")
    if not data.shape or indices.shape != (data.shape[0], 1):
        return Decline("the indices may not cover the axis")
    if not _counts_up(indices, data.shape[0]):
        return Decline("the indices may not be in order")
    return updates


def _counts_up(indices: Value, size: Dim) -> bool:
    """Whether `size` indices into an axis of that size are 0, 1, 2 and so on."""
    while view := indices.produced_by(*VIEW_OPS):
        indices = view.operands[0]
    if counter := indices.produced_by("Range"):
        return counter.ints("start") == (0,) and counter.ints("delta") == (1,)
    known = indices.ints()
    return known is not None and all(
        index in (place, place - size) for place, index in enumerate(known)
    )
