"""Operators that rearrange or repeat the elements of one tensor."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from graphmill.ir import dims
from graphmill.ir.dims import Dim, Shape
from graphmill.ir.inference.elements import (
    Element,
    as_size,
    element_count,
    entries,
    grid,
    holding,
    parameter,
    spread,
)
from graphmill.ir.inference.elementwise import broadcast_shapes
from graphmill.ir.inference.merging import OPEN
from graphmill.ir.inference.registry import Impossible, axes_in, axis_in, infers
from graphmill.ir.node import Node
from graphmill.ir.types import Type


@infers("Reshape")
def reshape(node: Node, x: Type, target: Type) -> Type:
    if (wanted := entries(target)) is None:
        return Type(x.dtype)
    old = x.shape
    if not node.attrs.int("allowzero", 0):
        # A computed entry is taken not to be 0 where that would copy another size.
        wanted = [
            entry if entry != 0 else None if old is None else old[axis]
            for axis, entry in enumerate(wanted)
        ]
    elif 0 in wanted:  # Beside a 0, the runtime gives -1 a meaning of its own.
        wanted = [None if entry == -1 else entry for entry in wanted]
    shape = _resolve(list(wanted), old)
    if old is not None and dims.static(old + shape) and dims.product(old) != dims.product(shape):
        raise Impossible
    return holding(x.dtype, shape, x.elements)


def _resolve(wanted: list[Element], old: Shape | None) -> Shape:
    """Work out the entry that is -1, or that may be."""
    if -1 in wanted:  # Then no other entry is negative.
        missing = wanted.index(-1)
        wanted[missing] = None
    else:
        doubtful = [
            axis
            for axis, entry in enumerate(wanted)
            if entry is None or not (entry in (old or ()) or dims.is_nonnegative(entry, old or ()))
        ]
        if not doubtful or _keeps_size(wanted, doubtful, old):
            return tuple(map(as_size, wanted))
        for missing in doubtful:
            wanted[missing] = None
        if not all(dims.is_positive(entry) for entry in wanted if entry is not None):
            return tuple(map(as_size, wanted))
    known = [entry for entry in wanted if entry is not None]
    if old is not None and len(known) == len(wanted) - 1:
        wanted[missing] = _quotient(old, known)
    return tuple(map(as_size, wanted))


def _keeps_size(wanted: Sequence[Element], doubtful: list[int], old: Shape | None) -> bool:
    """A lone -1 would make the product negative, or else 0 and so be ambiguous."""
    known = [entry for entry in wanted if entry is not None]
    if old is None or len(doubtful) > 1 or len(known) < len(wanted):
        return False
    return _quotient(old, known[: doubtful[0]] + known[doubtful[0] + 1 :]) == known[doubtful[0]]


def _quotient(sizes: Shape, divisors: Sequence[Dim]) -> Element:
    above, below = list(sizes), []
    for divisor in divisors:
        if divisor == 0:
            return None
        if divisor in above:
            above.remove(divisor)
        else:
            below.append(divisor)
    return dims.floordiv(dims.product(above), dims.product(below))


@infers("Flatten")
def flatten(node: Node, x: Type) -> Type:
    axis = node.attrs.int("axis")
    if x.shape is None:
        return Type(x.dtype, (1 if axis == 0 else OPEN, OPEN))
    shape = dims.product(x.shape[:axis]), dims.product(x.shape[axis:])
    return holding(x.dtype, shape, x.elements)


@infers("Squeeze")
def squeeze(node: Node, x: Type, *_: Type) -> Type:
    axes = node.ints("axes")
    if x.shape is None or axes is None:
        return Type(x.dtype)
    if axes:
        dropped = axes_in(len(x.shape), axes)
        if any(isinstance(x.shape[axis], int) and x.shape[axis] != 1 for axis in dropped):
            raise Impossible
    elif all(dim == 1 or dims.is_nonzero(dim - 1) for dim in x.shape):
        dropped = [axis for axis, dim in enumerate(x.shape) if dim == 1]
    else:
        return Type(x.dtype)
    shape = tuple([dim for axis, dim in enumerate(x.shape) if axis not in dropped])
    return Type(x.dtype, shape, x.elements)


@infers("Unsqueeze")
def unsqueeze(node: Node, x: Type, *_: Type) -> Type:
    given = parameter(node, "axes")
    if x.shape is None or given is None:
        return Type(x.dtype)
    rank = len(x.shape) + len(given)
    if (axes := dims.static(given)) is None:
        return Type(x.dtype, (OPEN,) * rank)
    shape = list(x.shape)
    for axis in sorted(axes_in(rank, axes)):
        shape.insert(axis, 1)
    return Type(x.dtype, tuple(shape), x.elements)


@infers("Transpose")
def transpose(node: Node, x: Type) -> Type:
    perm = node.attrs.ints("perm", ())
    if x.shape is None:
        return Type(x.dtype, (OPEN,) * len(perm) if perm else None)
    perm = perm or tuple(reversed(range(len(x.shape))))
    if sorted(perm) != list(range(len(x.shape))):
        raise Impossible
    shape = tuple([x.shape[axis] for axis in perm])
    return holding(x.dtype, shape, x.elements and grid(x).transpose(perm).flat)


@infers("Expand")
def expand(node: Node, x: Type, target: Type) -> Type:
    wanted = entries(target)
    shape = broadcast_shapes(x.shape, None if wanted is None else tuple(map(as_size, wanted)))
    if shape is None or (count := element_count(x.dtype, shape)) is None:
        return Type(x.dtype, shape)
    return holding(x.dtype, shape, spread(x, shape, count))


@infers("Tile")
def tile(node: Node, x: Type, repeats: Type) -> Type:
    times = entries(repeats)
    if x.shape is None:
        return Type(x.dtype, None if times is None else (OPEN,) * len(times))
    shape = tuple(
        OPEN if count is None else dims.product([dim, as_size(count)])
        for dim, count in zip(x.shape, times or [None] * len(x.shape), strict=True)
    )
    counts = dims.static(times)
    if not x.elements or counts is None or not element_count(x.dtype, shape):
        return Type(x.dtype, shape)
    return holding(x.dtype, shape, np.tile(grid(x), counts).flat)


@infers("DepthToSpace SpaceToDepth")
def move_blocks(node: Node, x: Type) -> Type:
    if x.shape is None:
        return Type(x.dtype, (OPEN,) * 4)
    batch, channels, *space = x.shape
    block = node.attrs.int("blocksize")
    if node.op == "DepthToSpace":
        shape = batch, dims.floordiv(channels, block * block), *(dim * block for dim in space)
    else:
        shape = batch, channels * block * block, *(dims.floordiv(dim, block) for dim in space)
    return Type(x.dtype, shape)


def with_size(shape: Shape, axis: int, *sizes: Dim) -> Shape:
    """The shape with these sizes in the place of one axis."""
    axis = axis_in(len(shape), axis)
    return (*shape[:axis], *sizes, *shape[axis + 1 :])
