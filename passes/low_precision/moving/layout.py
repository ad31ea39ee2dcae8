"""Moves through the operators that only rearrange or copy elements. All are exact."""

import numpy as np

from graphmill.ir import Array, Const, Node, Value
from graphmill.ir.schemas import VIEW_OPS
from graphmill.passes import Decline, Match, op, p, rule
from graphmill.passes.low_precision.moving.conditions import (
    ACTIVATION,
    DEQUANTIZED,
    check_axis,
    check_resize,
    is_activation,
    movable_view,
    per_tensor,
    view_for,
)
from graphmill.passes.low_precision.toolkit.attributes import is_per_tensor, is_precision_preserved
from graphmill.passes.low_precision.toolkit.constants import (
    check_constant_value_precision,
    is_scalar_like,
    is_zero,
)
from graphmill.passes.low_precision.toolkit.dequantization import (
    get_dequantization,
)
from graphmill.passes.low_precision.toolkit.layers import QUANTIZERS, WEIGHTED_OPS
from graphmill.passes.low_precision.toolkit.limits import snap
from graphmill.passes.low_precision.toolkit.moves import (
    insert_dequantization_after,
    move_dequantization_after,
    rebuild,
    with_parameters,
)

_REARRANGING = (*VIEW_OPS, "Transpose", "Slice", "Split")


@rule(op[_REARRANGING](ACTIVATION, ...), proves_shape=True, may_grow=True)
def move_through_rearrangement(m: Match) -> list[Value]:
    """Reshape, Transpose, Slice, Split and their kin run on the integers"""
    view = movable_view(m.root)
    behind = [view_for(m.root, view, index) for index in range(len(m.root.outputs))]
    return move_dequantization_after(m, m.root, view, behind=behind)


@rule(op["DepthToSpace", "SpaceToDepth"](ACTIVATION), proves_shape=True, may_grow=True)
def move_through_blocks(m: Match) -> list[Value]:
    """DepthToSpace and SpaceToDepth run on the integers"""
    return move_dequantization_after(m, m.root, per_tensor(movable_view(m.root)))


@rule(op["Expand", "Tile"](ACTIVATION, p.sizes), proves_shape=True, may_grow=True)
def move_through_copies(m: Match, sizes: Value) -> list[Value]:
    """Expand and Tile run on the integers"""
    view = movable_view(m.root)
    if view.axis is not None and m.root.op == "Tile":
        repeats = sizes.ints()
        check_axis(repeats is not None and repeats[view.axis] == 1)
    return move_dequantization_after(m, m.root, view)


@rule(op.Resize(ACTIVATION, ..., mode="nearest"), proves_shape=True, may_grow=True)
def move_through_nearest_resize(m: Match) -> list[Value]:
    """A Resize to the nearest element runs on the integers"""
    view = movable_view(m.root)
    check_resize(m.root, view)
    return move_dequantization_after(m, m.root, view)


@rule(op.Pad(ACTIVATION, ...), proves_shape=True, may_grow=True)
def move_through_pad(m: Match) -> list[Value] | Decline:
    """Pad(dequantize(q), c) -> dequantize(Pad(q, c / s + z))"""
    pad, view = m.root, movable_view(m.root)
    if view.axis is not None:
        check_axis(not _is_padded(pad, view.axis, view.data.rank or 0))
    if pad.attrs.string("mode") != "constant":
        unread = m.const(0, like=view.data.dtype) if pad.input("value") else None
        return move_dequantization_after(m, pad, view, value=unread)
    fill = pad.floats("value", [0])
    level = None if fill is None else snap((fill or [0])[0] / view.scale + view.zero_point)
    is_level = level is not None and check_constant_value_precision(level, view.data.dtype)
    if level is None or not is_level or not is_scalar_like(level):
        return Decline("the padding is not one of the levels")
    return move_dequantization_after(m, pad, view, value=int(level.flat[0]))


def _is_padded(pad: Node, axis: int, rank: int) -> bool:
    pads, axes = pad.ints("pads"), pad.ints("axes", range(rank))
    if pads is None or axes is None:
        return True
    return any(any(pads[i :: len(axes)]) for i, other in enumerate(axes) if other % rank == axis)


@rule(op.Gather(DEQUANTIZED, p.indices), proves_shape=True, may_grow=True)
def move_through_gather(m: Match, indices: Value) -> Value | Decline:
    """Gather(dequantize(q)) -> dequantize(Gather(q)), so only the rows in use are expanded"""
    view = movable_view(m.root)
    taken = rebuild(m, m.root, [view.data]).output
    if view.axis is None:
        return insert_dequantization_after(m, taken, view)
    if indices.rank is None:
        return Decline("the rank of the indices is unknown")
    axis = m.root.attrs.int("axis") % (view.data.rank or 1)
    if axis != view.axis or isinstance(indices, Const):
        picks = indices.array() if axis == view.axis and isinstance(indices, Const) else None
        s, z = (_take(c, picks, indices.rank, axis) for c in (view.scale, view.zero_point))
        return insert_dequantization_after(m, taken, with_parameters(view, s, z))

    def gathered(parameter: Array) -> Value:
        table = m.const(parameter, like=view.output.dtype)
        return m.op.Gather(table, indices, axis=axis) if parameter.ndim else table

    levels = m.op.Cast(taken, to=int(view.output.dtype))
    centred = levels if is_zero(view.zero_point) else levels - gathered(view.zero_point)
    return centred * gathered(view.scale)


def _take(parameter: Array, picks: Array | None, rank: int, axis: int) -> Array:
    if not parameter.ndim:
        return parameter
    return np.asarray(parameter.take(np.zeros([1] * rank, int) if picks is None else picks, axis))


def _joins_activation(y: Value) -> bool:
    return y.producer is not None and any(map(is_activation, y.producer.operands))


@rule(op.Concat(...).where(_joins_activation), proves_shape=True, may_grow=True)
def move_through_concat(m: Match) -> Value | Decline:
    """Concat(dequantize(a), dequantize(b)) -> dequantize(Concat(a, b))"""
    concat = m.root
    views = [movable_view(concat, port) for port in range(len(concat.operands))]
    if len({view.data.dtype for view in views}) > 1:
        return Decline("the integer types differ")
    joined = rebuild(m, concat, [view.data for view in views]).output
    first, rank = views[0], joined.rank or 0
    axis = concat.attrs.int("axis") % (rank or 1)
    if first.axis != axis and all(view.has_parameters_of(first) for view in views):
        return insert_dequantization_after(m, joined, first)
    dims = [view.data.shape[axis] if view.data.shape else None for view in views]
    sizes = [dim for dim in dims if isinstance(dim, int)]
    if len(sizes) < len(views) or any(view.axis not in (None, axis) for view in views):
        return Decline("the parameters cannot be joined along its axis")
    if _wants_one_scale(concat.output):
        return Decline("what follows needs one scale")
    scale = _join([view.scale for view in views], sizes, axis, rank)
    zero_point = _join([view.zero_point for view in views], sizes, axis, rank)
    return insert_dequantization_after(m, joined, with_parameters(first, scale, zero_point))


def _join(parameters: list[Array], sizes: list[int], axis: int, rank: int) -> Array:
    parts = [np.broadcast_to(c.ravel(), size) for c, size in zip(parameters, sizes, strict=True)]
    return np.concatenate(parts).reshape([-1 if other == axis else 1 for other in range(rank)])


def _wants_one_scale(value: Value) -> bool:
    """Whether it is quantized again at once, or its integers could reach a per-tensor port."""
    if any(user.op in QUANTIZERS for user in value.users):
        return True
    pending, seen = [value], set()
    while pending:
        for user, port in pending.pop().uses:
            if user.op in WEIGHTED_OPS or is_per_tensor(user, port):
                return True
            if is_precision_preserved(user) and user not in seen:
                seen.add(user)
                pending += user.outputs
    return False


@rule(op["Shape", "Size"](DEQUANTIZED), proves_shape=True)
def measure_integers(m: Match, x: Value) -> Value:
    """Shape(dequantize(q)) -> Shape(q), and likewise Size"""
    return rebuild(m, m.root, [get_dequantization(x).data]).output
