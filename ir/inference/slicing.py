"""Operators that cut, join and pad along axes."""

from __future__ import annotations

import math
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
)
from graphmill.ir.inference.facts import simplest
from graphmill.ir.inference.merging import OPEN, same_size
from graphmill.ir.inference.registry import Impossible, axes_in, axis_in, infers
from graphmill.ir.inference.views import with_size
from graphmill.ir.node import Node
from graphmill.ir.types import Type

UNCLAMPED = "unclamped"
"""The mark of a Slice whose bounds are known to lie in order within its input."""
_INT32_MAX = 2**31 - 1
_INT64_MAX = 2**63 - 1
OPEN_ENDS = (_INT32_MAX, _INT64_MAX)
"""The ends that the runtime reads as none, in either direction."""
_LARGE_BOUND = 10**9
"""What some exporters write for "to the end"."""


@infers("Slice")
def slice_(node: Node, x: Type, *_: Type) -> Type:
    if x.shape is None:
        return Type(x.dtype)
    starts, ends = parameter(node, "starts"), parameter(node, "ends")
    axes = node.ints("axes", range(len(starts or ())))
    if axes is None or (not axes and starts is None):
        return Type(x.dtype, (OPEN,) * len(x.shape))
    unknown = [None] * len(axes)
    steps = node.ints("steps", [1] * len(axes))
    shape = list(x.shape)
    window: list[slice | None] = [slice(None)] * len(shape)
    for axis, start, end, step in zip(
        axes_in(len(shape), axes), starts or unknown, ends or unknown, steps or unknown, strict=True
    ):
        size = x.shape[axis]
        if start is None or end is None or step is None:
            shape[axis], window[axis] = OPEN, None
        elif isinstance(size, int) and isinstance(start, int) and isinstance(end, int):
            window[axis] = part = static_slice(size, start, end, step)
            shape[axis] = len(range(size)[part])
        elif UNCLAMPED in node.marks and end != _INT64_MAX:
            shape[axis], window[axis] = dims.ceildiv(end - start, step), None
        else:
            shape[axis], window[axis] = _sliced_size(size, start, end, step, x.shape), None
    if x.elements is None or None in window:
        return Type(x.dtype, tuple(shape))
    return holding(x.dtype, tuple(shape), grid(x)[tuple(window)].flat)


def static_slice(size: int, start: int, end: int, step: int) -> slice:
    """Unlike Python, the runtime clamps an early start, and reads the largest end as none."""
    return slice(max(start, -size), None if end in OPEN_ENDS else end, step)


def _sliced_size(size: Dim, start: Dim, end: Dim, step: int, given: Shape) -> Dim:
    if step < 0 and end in OPEN_ENDS:
        end = -_INT64_MAX
    first, last = position(start, size, given), position(end, size, given)
    if first is None or last is None:
        return dims.call("slice", size, start, end, step)
    if step > 0:
        stop = dims.minimum(last, size, given)
        length = dims.minimum(stop - first, stop, given)
    else:
        first = dims.minimum(dims.maximum(first, 0, given), size - 1, given)
        length = first - dims.maximum(last, -1, given)
    return dims.bounded(dims.ceildiv(_at_least_0(length, given), abs(step)))


def _at_least_0(length: Dim, given: Shape) -> Dim:
    """Cutting the first element off Concat(x[:1], x) leaves the size of x, also if that is 0."""
    for names, _ in length.terms if isinstance(length, dims.Expr) else ():
        match dims.arguments(dims.symbol(names[0]), "min") if names else ():
            case (1, size) if name := dims.name_of(size):
                usual = simplest(length, {names[0]: "1"})
                empty = simplest(length, {names[0]: "0", name: "0"})
                agree = dims.maximum(empty, 0) == simplest(usual, {name: "0"})
                if agree and dims.is_nonnegative(usual):
                    return usual
    return dims.maximum(length, 0, given)


def position(bound: Dim, size: Dim, given: Shape) -> Dim | None:
    """A bound counted from the front, if it is known from which end it counts."""
    if isinstance(bound, int) and isinstance(size, dims.Expr) and _is_beyond(bound, given):
        return size if bound > 0 else -1
    if dims.is_nonnegative(bound, given):
        return bound
    return bound + size if dims.is_negative(bound, given) else None


def _is_beyond(bound: int, shape: Shape) -> bool:
    """Whether a tensor that reaches the bound would have more elements than int32 can count."""
    others = math.prod(size for size in shape if isinstance(size, int)) or 1
    return abs(bound) >= _LARGE_BOUND and abs(bound) * others >= _INT32_MAX


@infers("Concat")
def concat(node: Node, *inputs: Type) -> Type:
    dtype = next((type.dtype for type in inputs if type.dtype), inputs[0].dtype)
    shapes = [type.shape for type in inputs if type.shape is not None]
    if not shapes:
        return Type(dtype)
    axis = axis_in(len(shapes[0]), node.attrs.int("axis"))
    complete = len(shapes) == len(inputs)
    # The runtime skips an input that is empty along the axis, whatever its other sizes are.
    binding = [shape for shape in shapes if dims.is_positive(shape[axis])]

    def size(index: int, sizes: Sequence[Dim]) -> Dim:
        if index == axis:
            return dims.bounded(dims.sum_of(sizes)) if complete else OPEN
        if complete and sizes.count(sizes[0]) == len(sizes):
            return sizes[0]
        return same_size(*[shape[index] for shape in binding]) if binding else OPEN

    shape = tuple([size(index, sizes) for index, sizes in enumerate(zip(*shapes, strict=True))])
    if not element_count(dtype, shape) or not complete:
        return Type(dtype, shape)
    if axis == 0:
        return holding(dtype, shape, [entry for type in inputs for entry in entries(type) or ()])
    parts = [grid(type) for type in inputs if entries(type)]
    return holding(dtype, shape, np.concatenate(parts, axis).flat)


@infers("Split")
def split(node: Node, x: Type, *_: Type) -> list[Type]:
    count = len(node.outputs)
    if x.shape is None:
        return [Type(x.dtype)] * count
    axis = axis_in(len(x.shape), node.attrs.int("axis"))
    size, parts = x.shape[axis], parameter(node, "split")
    if parts is None:
        parts = [None] * count
    elif not parts and "num_outputs" in node.attrs:
        chunk = dims.ceildiv(size, count)
        parts = [chunk] * (count - 1) + [size - chunk * (count - 1)]
        if count > 2 and not dims.is_nonnegative(parts[-1]):  # The chunks may run out earlier.
            parts = [dims.maximum(dims.minimum(chunk, size - chunk * n), 0) for n in range(count)]
    elif not parts:
        parts = [dims.floordiv(size, count)] * count
    shapes = [with_size(x.shape, axis, as_size(part)) for part in parts]
    if not x.elements or (sizes := dims.static(parts)) is None:
        return [Type(x.dtype, shape) for shape in shapes]
    pieces = np.split(grid(x), np.cumsum(sizes[:-1], dtype=int), axis)
    return [holding(x.dtype, s, piece.flat) for s, piece in zip(shapes, pieces, strict=True)]


@infers("Pad")
def pad(node: Node, x: Type, *_: Type) -> Type:
    if x.shape is None:
        return Type(x.dtype)
    axes = node.ints("axes", range(len(x.shape)))
    if axes is None:
        return Type(x.dtype, (OPEN,) * len(x.shape))
    pads: Sequence[Element] = parameter(node, "pads") or [None] * 2 * len(axes)
    if len(pads) != 2 * len(axes):
        raise Impossible
    shape = list(x.shape)
    for axis, before, after in zip(
        axes_in(len(shape), axes), pads, pads[len(axes) :], strict=False
    ):
        if before is None or after is None:
            shape[axis] = OPEN
        elif before or after:
            shape[axis] = as_size(dims.bounded(x.shape[axis] + before + after))
    return Type(x.dtype, tuple(shape))
