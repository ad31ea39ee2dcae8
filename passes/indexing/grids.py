"""Gathers and scatters whose indices are a regular grid, as exporters write `x[a:b]`."""

from __future__ import annotations

from itertools import combinations
from typing import NamedTuple

import numpy as np

from graphmill.ir import Const, Dim, DType, Shape, Tensor, Type, Value
from graphmill.ir.dims import is_nonnegative, product
from graphmill.ir.inference.slicing import UNCLAMPED
from graphmill.ir.inference.views import with_size
from graphmill.passes import Decline, Match, op, p, rule
from graphmill.passes.indexing.affine import Affine, IndexReader, unflatten
from graphmill.passes.indexing.cuts import END, Cut, axis_of, behind_views, sliced
from graphmill.passes.layout.views import view

_MAX_WHERE_COLUMNS = 32
"""Where visits every column, so it pays only if there are few."""
_WHERE_TYPES = (DType.FLOAT, DType.DOUBLE, DType.INT32, DType.INT64)


class Span(NamedTuple):
    """The places that a grid takes of one axis."""

    start: int
    length: Dim
    step: int = 1

    @property
    def end(self) -> Dim:
        return self.start + (self.length - 1) * self.step + 1


def _spans(entries: list[Affine], sizes: Shape) -> list[Span]:
    """One for each axis of the data. The grid must walk the axes in their order, each once."""
    spans, walked = [], []
    for (shape, start, strides), size in zip(entries, sizes, strict=False):
        axes = [axis for axis, stride in enumerate(strides) if stride != 0]
        length, step = (shape[axes[0]], strides[axes[0]]) if axes else (1, 1)
        if len(axes) > 1 or not isinstance(start, int) or not isinstance(step, int) or step < 0:
            raise Decline("the grid is no box in the order of the axes")
        span = Span(start, length, step)
        if start < 0:
            if not isinstance(size, int) or not is_nonnegative(-span.end):
                raise Decline("the grid is no box in the order of the axes")
            span = span._replace(start=start + size)
        spans.append(span)
        walked += axes
    if walked != [axis for axis, size in enumerate(entries[0].shape) if size != 1]:
        raise Decline("the grid is no box in the order of the axes")
    return spans + [Span(0, size) for size in sizes[len(entries) :]]


@rule(op["Gather", "GatherND"](p.x, p.indices), proves_shape=True)
def gather_to_slice(m: Match, x: Value, indices: Value) -> Value | Decline:
    """Gather or GatherND of a box, with indices made of Ranges -> Slice and a view

    A Gather may index axes that a view has flattened. The rule fires if it leaves fewer nodes.
    """
    is_nd = m.root.op == "GatherND"
    if not x.shape or x.elements or m.root.attrs.int("batch_dims", 0) or not indices.producer:
        return Decline("no computed indices into data of a known rank")
    reader = IndexReader()
    if is_nd:
        spans = _spans(reader.read_tuples(indices), x.shape)
    else:
        flat = reader.read(indices)
        x, first, last = _before_flattening(x, axis_of(m.root))
        sizes = x.shape or ()
        whole = [Span(0, size) for size in sizes]
        inner = _spans(unflatten(flat, sizes[first:last]), sizes[first:last])
        spans = whole[:first] + inner + whole[last:]
    m.must_save(1)
    return view(m, _box(m, x, spans, reader.limits), m.root.output.shape)


def _before_flattening(x: Value, axis: int) -> tuple[Value, int, int]:
    """The value that x is a view of, and the range of its axes that this one stands for."""
    source, shape = behind_views(x), x.shape or ()
    sizes = source.shape or ()
    outer = product(shape[:axis]), product(shape[axis + 1 :])
    for first, last in combinations(range(len(sizes) + 1), 2):
        if (product(sizes[:first]), product(sizes[last:])) == outer:
            return source, first, last
    return x, axis, axis + 1


def _box(m: Match, x: Value, spans: list[Span], limits: dict[Dim, Value]) -> Value:
    shape = x.shape or ()
    for axis, (span, size) in enumerate(zip(spans, shape, strict=True)):
        if span == Span(0, size):
            continue
        # An empty span may end below 0, where a Slice would count from the end.
        ends = _vector_of(m, span.end, limits if is_nonnegative(span.end) else {})
        steps = [span.step] if span.step > 1 else None
        node = m.node("Slice", x, starts=[span.start], ends=ends, axes=[axis], steps=steps)
        node.marks[UNCLAMPED] = True  # Or else the Gather would have failed.
        node.output.type = Type(x.dtype, with_size(x.shape or (), axis, span.length))
        x = node.output
    return x


@rule(op.ScatterND(p.x, p.indices, p.updates), proves_shape=True)
def scatter_to_concat(m: Match, x: Value, indices: Value, updates: Value) -> Value | Decline:
    """ScatterND into x[..., a:b] -> Concat(x[..., :a], updates, x[..., b:])

    One of a few columns is written by a Where with a constant condition instead.
    """
    if not x.shape or m.root.attrs.string("reduction", "none") != "none":
        return Decline("not a plain write into data of a known rank")
    entries = IndexReader().read_tuples(indices)
    spans = _spans(entries, x.shape)
    updates = view(m, updates, tuple(span.length for span in spans))
    partial = [axis for axis, size in enumerate(x.shape) if spans[axis] != Span(0, size)]
    if not partial:
        return updates
    axis = partial[0]
    span, size = spans[axis], x.shape[axis]
    if len(partial) > 1 or span.step != 1 or not is_nonnegative(size - span.end):
        return Decline("not one stretch of one axis")
    m.must_save(0)
    is_column = span.length == 1 and len(entries) == len(x.shape) and x.dtype in _WHERE_TYPES
    if is_column and isinstance(size, int) and size <= _MAX_WHERE_COLUMNS:
        column = np.arange(size).reshape(-1, *[1] * (len(x.shape) - 1 - axis)) == span.start
        return m.op.Where(m.const(column), updates, x)
    before = [sliced(m, x, {axis: Cut(0, span.start)})] if span.start else []
    after = [sliced(m, x, {axis: Cut(span.end, END)})] if span.end != size else []
    return m.op.Concat(*before, updates, *after, axis=axis)


@rule(op.Where(p.outer, p.a, op.Where(p.inner, p.b, p.x).single_use()))
def merge_wheres(
    m: Match, outer: Const, a: Value, inner: Const, b: Value, x: Value
) -> Value | Decline:
    """Where(c, a, Where(d, b, x)) -> one Where, if a and b are equal or constant"""
    if max(outer.size, inner.size) > _MAX_WHERE_COLUMNS:
        return Decline("the conditions are large")
    if a is not b:
        if not (isinstance(a, Const) and isinstance(b, Const)) or max(a.size, b.size) > 1024:
            return Decline("the values are neither equal nor small constants")
        a = m.const(Tensor.of(np.where(outer.array(), a.array(), b.array()), a.dtype))
    return m.op.Where(m.const(outer.array() | inner.array()), a, x)


@rule(op.And(op.GreaterOrEqual(p.grid, p.bound).single_use(), p.x))
def eliminate_range_check(m: Match, grid: Value, bound: Const, x: Value) -> Value | Decline:
    """(Range(0, n) >= 0) and x -> Expand(x), as in a mask that lets every query attend"""
    if not grid.dtype.is_integer or bound.size != 1 or bound.rank > (grid.rank or 0):
        return Decline("not integers and one bound")
    reader = IndexReader()
    shape, least, strides = reader.read(grid)
    if not all(map(is_nonnegative, (least - int(bound.array().item()), *strides))):
        return Decline("the comparison may fail")
    sizes = [_vector_of(m, size, reader.limits) for size in shape]
    m.must_save(0)
    return m.op.Expand(x, m.op.Concat(*sizes, axis=0)) if sizes else x


def _vector_of(m: Match, size: Dim, limits: dict[Dim, Value]) -> Value:
    if isinstance(size, int) and size >= 0:
        return m.const([size])
    if size not in limits or limits[size].dtype is not DType.INT64:
        raise Decline("no value holds the end of the box")
    return view(m, limits[size], (1,))
