"""Expanding operands, where the written form broadcasts and the fused operator does not."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from graphmill.ir import Const, Dim, Value
from graphmill.ir.dims import broadcast
from graphmill.passes import Match
from graphmill.passes.attention.keys import cache_parts, sizes, unrepeated

Axis = tuple[Value, int]
"""An axis of a value, counted from the end. The value need not have that many."""


def size_of(axis: Axis) -> Dim:
    value, index = axis
    shape = sizes(value)
    return shape[index] if -index <= len(shape) else 1


def covers(size: Dim, other: Dim) -> bool:
    """Whether broadcasting against the other size is proved to leave this one as it is."""
    return broadcast(size, other) == size


def expanded(m: Match, x: Value, partners: Mapping[int, Sequence[Axis]], rank: int) -> Value:
    """x, broadcast on some axes against those of other values, with at least this rank."""
    target: list[Value | int] = [1] * rank
    for index, axes in partners.items():
        size, wider = size_of((x, index)), []
        for axis in axes:
            if not covers(size, size_of(axis)):
                size = broadcast(size, size_of(axis))
                wider.append(axis)
        if wider and isinstance(size, int):
            target[index] = size
        elif wider:
            reads = [_read(m, axis) for axis in wider]
            target[index] = m.op.Max(*reads) if reads[1:] else reads[0]
    fixed = [entry for entry in target if isinstance(entry, int)]
    if len(fixed) < rank:
        parts = [[entry] if isinstance(entry, int) else entry for entry in target]
        return m.op.Expand(x, m.op.Concat(*parts, axis=0))
    return x if set(fixed) == {1} and rank <= (x.rank or 0) else m.op.Expand(x, fixed)


def _read(m: Match, axis: Axis) -> Value:
    """The size as a vector, from the earliest value that has it, so that all layers share it."""
    (value, index), size = axis, size_of(axis)
    if isinstance(size, int):
        return m.const([size])
    value = unrepeated(value)
    if parts := cache_parts(value):
        past, new = ((part, index) for part in parts)
        return _read(m, past) + _read(m, new) if index == -2 else _read(m, new)
    while value.producer and (source := _holder(value.producer.operands, size)):
        value = source
    start = (value.shape or ()).index(size)
    return m.op.Shape(value, start=start, end=start + 1)


def _holder(operands: Sequence[Value], size: Dim) -> Value | None:
    variables = (operand for operand in operands if not isinstance(operand, Const))
    return next((operand for operand in variables if size in (operand.shape or ())), None)
