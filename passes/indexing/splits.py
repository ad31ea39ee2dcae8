"""Splits of the parts of a Split, and views of them."""

from __future__ import annotations

from math import prod

from graphmill.ir import Node, Value
from graphmill.ir.dims import product, static
from graphmill.ir.schemas import VIEW_OPS
from graphmill.passes import Decline, Match, op, p, rule
from graphmill.passes.framework.matcher import Replacement
from graphmill.passes.indexing.cuts import axis_of
from graphmill.passes.layout.views import VIEW, view
from graphmill.passes.linear.split_heads import replace_all, split_into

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
    return replace_all(m, parts, split_into(m, x, axis, sizes))


@rule(VIEW(_PART, ...))
def split_views(m: Match, split: Node, x: Value) -> Replacement | Decline:
    """Parts of Split(x) as vectors -> Split(x as a vector), if they follow one another in x"""
    shape = static(x.shape)
    if m.root.output.rank != 1 or shape is None or prod(shape[: axis_of(split)]) != 1:
        return Decline("the parts are not runs of a vector")
    parts = [_as_vector(part) for part in split.outputs]
    others = sum(part.producer is split for part in parts)
    # x and each other part need a view.
    if len(parts) - others <= others + 1 or m.root.output not in parts:
        return Decline("too few parts become vectors")
    if (sizes := static(product(part.shape) if part.shape else None for part in parts)) is None:
        return Decline("the sizes of the parts are unknown")
    vectors = split_into(m, view(m, x, (prod(shape),)), 0, sizes)
    pairs = zip(vectors, parts, strict=True)
    return replace_all(m, parts, [view(m, vector, part.shape) for vector, part in pairs])


def _as_vector(part: Value) -> Value:
    """The vector that a part's only user makes of it, or else the part."""
    user = part.only_user
    flattens = user and user.op in VIEW_OPS and user.inputs[0] is part and user.output.rank == 1
    return user.output if user and flattens else part
