"""Splits of the parts of a Split, and views of them."""

from __future__ import annotations

from math import prod

from graphmill.ir import Node, Value
from graphmill.ir.dims import static
from graphmill.passes import Decline, Match, op, p, rule
from graphmill.passes.framework.matcher import Replacement
from graphmill.passes.indexing.cuts import axis_of
from graphmill.passes.layout.views import VIEW, VIEW_OPS, view

_PART = op.Split(p.x, ...).any_output().named("split").single_use()


@rule(op.Split(_PART, ...))
def merge_splits(m: Match, split: Node, x: Value) -> Replacement | Decline:
    """Splits of parts of Split(x) along the same axis -> one Split(x)"""
    axis = axis_of(split)
    if axis_of(m.root) != axis:
        return Decline("the axes differ")
    parts: list[Value] = []
    for part in split.outputs:
        user = part.only_user
        again = user and user.op == "Split" and user.inputs[0] is part and axis_of(user) == axis
        parts += user.outputs if user and again else [part]
    sizes = static(part.shape[axis] if part.shape else None for part in parts)
    if sizes is None or m.root.output not in parts:
        return Decline("the sizes of the parts are unknown")
    return _split_anew(m, x, axis, sizes, parts)


@rule(VIEW(_PART, ...))
def split_views(m: Match, split: Node, x: Value) -> Replacement | Decline:
    """Each part of Split(x) as a vector -> Split(x as a vector), if they follow one another in x"""
    shape = static(x.shape)
    if m.root.output.rank != 1 or shape is None or prod(shape[: axis_of(split)]) != 1:
        return Decline("the parts are not runs of a vector")
    users = [part.only_user for part in split.outputs]
    vectors = [user.output for user in users if user and user.op in VIEW_OPS]
    sizes = static(vector.shape[0] if vector.shape else None for vector in vectors)
    if not sizes or len(sizes) < len(users) or any(vector.rank != 1 for vector in vectors):
        return Decline("the parts are used differently")
    if any(user and user.inputs[0] not in split.outputs for user in users):
        return Decline("the parts are used differently")
    m.must_save(1)
    return _split_anew(m, view(m, x, (prod(shape),)), 0, sizes, vectors)


def _split_anew(
    m: Match, x: Value, axis: int, sizes: tuple[int, ...], parts: list[Value]
) -> Replacement:
    news = m.node_with_outputs(len(sizes), "Split", x, axis=axis, split=list(sizes)).outputs
    for old, new in zip(parts, news, strict=True):
        m.replace(old, new)
    return []
