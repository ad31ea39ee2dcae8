"""Merging views: the operators that change a shape and leave the elements in their order."""

from __future__ import annotations

from graphmill.ir import Node, Shape, Value
from graphmill.ir.dims import is_positive
from graphmill.ir.schemas import VIEW_OPS
from graphmill.passes import Decline, Match, op, p, rule

VIEW = op[VIEW_OPS]


@rule(VIEW(VIEW(p.x, ...).named("first"), ...), proves_shape=True)
def merge_views(m: Match, first: Node, x: Value) -> Value | Decline:
    """A view of a view -> one view, or x"""
    return x if _undoes(first, m.root) else view_like(m, x, m.root)


def view_like(m: Match, x: Value, node: Node) -> Value:
    """x in the shape of a node's output. A Reshape lends its target, which may be computed."""
    if x.shape is not None and x.shape == node.output.shape:
        return x
    if node.op == "Reshape" and _means_the_same_on(node, x):
        return m.op.Reshape(x, node.input(1), **node.attrs)
    return view(m, x, node.output.shape)


def view(m: Match, x: Value, shape: Shape | None) -> Value:
    """x in a shape of the same size, by at most one node that needs no sizes from the run."""
    if shape is None:
        raise Decline("rank is unknown")
    if x.shape is not None:
        if x.shape == shape:
            return x
        if axes := _inserted_ones(x.shape, shape):
            return m.op.Unsqueeze(x, axes=axes)
        if axes := _inserted_ones(shape, x.shape):
            return m.op.Squeeze(x, axes=axes)
    if (target := constant_target(x.shape, shape)) is None:
        raise Decline("no constant target gives this shape")
    return m.op.Reshape(x, target)


def constant_target(source: Shape | None, shape: Shape) -> list[int] | None:
    """A Reshape target for this shape, with 0 for a size that stays in place and at most one -1."""
    target = []
    for axis, dim in enumerate(shape):
        stays = source is not None and source[axis : axis + 1] == (dim,)
        target.append(dim if isinstance(dim, int) and dim > 0 else 0 if stays else -1)
    # Beside an empty dimension, -1 has no answer.
    solvable = all(entry or is_positive(dim) for entry, dim in zip(target, shape, strict=True))
    return target if -1 not in target or (target.count(-1) == 1 and solvable) else None


def _undoes(first: Node, second: Node) -> bool:
    axes = first.ints("axes")
    inverse = {first.op, second.op} == {"Squeeze", "Unsqueeze"}
    return inverse and bool(axes) and set(axes or ()) == set(second.ints("axes") or ())


def _means_the_same_on(reshape: Node, x: Value) -> bool:
    """An entry of 0 copies a size from the Reshape's own input, so x must have that size there."""
    if reshape.attrs.int("allowzero", 0):
        return True
    data, target = reshape.operands
    if target.elements is None:
        return False
    return all(
        (entry is not None and (entry == -1 or is_positive(entry)))
        or (
            x.shape is not None
            and data.shape is not None
            and x.shape[axis : axis + 1] == data.shape[axis : axis + 1]
        )
        for axis, entry in enumerate(target.elements)
    )


def _inserted_ones(short: Shape, long: Shape) -> list[int] | None:
    """The axes at which inserting 1 makes the long shape of the short one."""
    axes, rest = [], list(short)
    for axis, dim in enumerate(long):
        if rest and rest[0] == dim:
            del rest[0]
        elif dim == 1:
            axes.append(axis)
        else:
            return None
    return None if rest else axes
