"""Tensors of indices as affine functions of their coordinates."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from graphmill.ir import Array, Const, Dim, Node, Shape, Value
from graphmill.ir.dims import is_nonnegative, minimum, product
from graphmill.ir.schemas import VIEW_OPS
from graphmill.passes import Decline
from graphmill.passes.indexing.cuts import MAX_INDICES, axis_of, cuts_of

_MAX_STEPS = 100
_IRREGULAR = "the indices are no regular grid"


class Affine(NamedTuple):
    """The element at (i, j, ...) is offset + i * strides[0] + j * strides[1] + ..."""

    shape: Shape
    offset: Dim
    strides: tuple[Dim, ...]
    """0 on each axis of size 1."""

    @staticmethod
    def of(shape: Shape, offset: Dim, strides: tuple[Dim, ...]) -> Affine:
        pairs = zip(shape, strides, strict=True)
        return Affine(shape, offset, tuple(0 if size == 1 else stride for size, stride in pairs))

    @staticmethod
    def uniform(shape: Shape, number: Dim) -> Affine:
        return Affine(shape, number, (0,) * len(shape))

    @property
    def is_uniform(self) -> bool:
        return all(stride == 0 for stride in self.strides)

    def scaled(self, factor: Dim) -> Affine:
        return Affine(self.shape, self.offset * factor, tuple(s * factor for s in self.strides))

    def broadcast(self, shape: Shape) -> Affine:
        """An axis that varies must keep its size: if it may be 1, it may be repeated instead."""
        pairs = zip(self.strides[::-1], self.shape[::-1], shape[::-1], strict=False)
        if any(stride != 0 and size != wanted for stride, size, wanted in pairs):
            raise Decline(_IRREGULAR)
        return Affine(shape, self.offset, (0,) * (len(shape) - len(self.shape)) + self.strides)

    def reshaped(self, shape: Shape) -> Affine:
        if self.is_uniform:
            return Affine.uniform(shape, self.offset)
        long = [pair for pair in zip(self.shape, self.strides, strict=True) if pair[0] != 1]
        if [size for size, _ in long] == [size for size in shape if size != 1]:
            strides = (stride for _, stride in long)
            return Affine(shape, self.offset, tuple(0 if n == 1 else next(strides) for n in shape))
        step = long[-1][1]
        if self.strides != Affine.of(self.shape, 0, row_major(self.shape)).scaled(step).strides:
            raise Decline(_IRREGULAR)
        return Affine.of(shape, self.offset, tuple(step * s for s in row_major(shape)))


def row_major(shape: Shape) -> tuple[Dim, ...]:
    return tuple(product(shape[axis + 1 :]) for axis in range(len(shape)))


class IndexReader:
    """Follows indices back to Ranges and constants. It raises Decline at anything else."""

    def __init__(self) -> None:
        self.limits: dict[Dim, Value] = {}
        """The scalars at which the Ranges that were read end, by their content."""
        self._steps = 0

    def read(self, value: Value) -> Affine:
        node, shape = value.producer, value.shape
        self._steps += 1
        if shape is None or not value.dtype.is_integer or self._steps > _MAX_STEPS:
            raise Decline(_IRREGULAR)
        if isinstance(value, Const):
            return _fit(_array(value))
        known = set(value.elements or [None])
        if len(known) == 1 and (number := known.pop()) is not None:
            return Affine.uniform(shape, number)
        if node is None:
            raise Decline(_IRREGULAR)
        return self._read_node(node, shape)

    def _read_node(self, node: Node, shape: Shape) -> Affine:
        if node.op in VIEW_OPS:
            return self.read(node.operands[0]).reshaped(shape)
        if node.op in ("Expand", "Tile"):
            return self.read(node.operands[0]).broadcast(shape)
        if node.op == "Slice":
            return _sliced(self.read(node.operands[0]), node, shape)
        if node.op == "Concat":
            return _joined([self.read(part) for part in node.operands], axis_of(node), shape)
        if node.op == "ConstantOfShape":
            return Affine.uniform(shape, int(node.attrs.tensor("value").array().item()))
        if node.op == "Range":
            start, limit, step = node.operands
            if limit.elements and limit.elements[0] is not None:
                self.limits[limit.elements[0]] = limit
            return Affine.of(shape, self.read(start).offset, (self.read(step).offset,))
        if node.op in ("Add", "Sub", "Mul"):
            a, b = (self.read(operand).broadcast(shape) for operand in node.operands)
            if node.op != "Mul":
                b = b.scaled(1 if node.op == "Add" else -1)
                strides = tuple(s + t for s, t in zip(a.strides, b.strides, strict=True))
                return Affine(shape, a.offset + b.offset, strides)
            if a.is_uniform or b.is_uniform:
                return b.scaled(a.offset) if a.is_uniform else a.scaled(b.offset)
        raise Decline(_IRREGULAR)

    def read_tuples(self, value: Value) -> list[Affine]:
        """Each entry of the last axis by itself, as GatherND and ScatterND read them."""
        shape = value.shape
        if not shape:
            raise Decline(_IRREGULAR)
        if isinstance(value, Const):
            return [_fit(entry) for entry in np.moveaxis(_array(value), -1, 0)]
        concat = value.produced_by("Concat")
        parts = concat.operands if concat and axis_of(concat) == len(shape) - 1 else [value]
        entries = [self.read(part) for part in parts]
        if any(entry.shape != (*shape[:-1], 1) for entry in entries):
            raise Decline(_IRREGULAR)
        return [entry.reshaped(shape[:-1]) for entry in entries]


def _sliced(source: Affine, node: Node, shape: Shape) -> Affine:
    cuts = cuts_of(node)
    if cuts is None or any(cut.step < 0 or not is_nonnegative(cut.start) for cut in cuts.values()):
        raise Decline(_IRREGULAR)
    offset, strides = source.offset, list(source.strides)
    for axis, cut in cuts.items():
        offset += cut.start * strides[axis]
        strides[axis] *= cut.step
    return Affine.of(shape, offset, tuple(strides))


def _joined(parts: list[Affine], axis: int, shape: Shape) -> Affine:
    """Each part must go on where the one before it ends."""
    first = parts[0]
    start: Dim = 0
    for part in parts:
        size = part.shape[axis]
        # Where an empty part starts is of no account, and for any other min(1, size) is 1.
        start_if_any = 1 if start == minimum(1, size) else start
        follows = part.offset == first.offset + start_if_any * first.strides[axis]
        if not follows or part.strides != first.strides:
            raise Decline(_IRREGULAR)
        start += size
    return Affine.of(shape, first.offset, first.strides)


def _array(constant: Const) -> Array:
    if not 0 < constant.size <= MAX_INDICES:
        raise Decline(_IRREGULAR)
    return constant.array()


def _fit(table: Array) -> Affine:
    offset, strides = int(table.flat[0]), []
    for axis in range(table.ndim):
        steps = np.diff(table, axis=axis)
        strides.append(int(steps.flat[0]) if steps.size else 0)
        if (steps != strides[-1]).any():
            raise Decline(_IRREGULAR)
    return Affine(table.shape, offset, tuple(strides))


def unflatten(flat: Affine, sizes: Shape) -> list[Affine]:
    """An index into several axes that were flattened, as an index into each of them."""
    if len(sizes) == 1:
        return [flat]
    left = {axis: stride for axis, stride in enumerate(flat.strides) if stride != 0}
    entries = []
    for place, (size, unit) in enumerate(zip(sizes, row_major(sizes), strict=True)):
        # Only the outermost index may run on: any other would carry into the axis before it.
        found = [
            axis
            for axis, stride in left.items()
            if size != 1 and stride == unit and (place == 0 or flat.shape[axis] == size)
        ][:1]
        strides = tuple(int(axis in found) for axis in range(len(flat.shape)))
        entries.append(Affine(flat.shape, 0, strides))
        left = {axis: stride for axis, stride in left.items() if axis not in found}
    if left or flat.offset != 0:
        raise Decline(_IRREGULAR)
    return entries
