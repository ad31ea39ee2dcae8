"""Arithmetic on the sizes of axes, some of which are known only as the model runs."""

from __future__ import annotations

from typing import TypeAlias

from graphmill.formats.circle.emitter import Emitter
from graphmill.formats.circle.reading import Operand
from graphmill.ir import DType, Value

Size: TypeAlias = int | Value
"""A number, or an int64 vector of one element."""


def sizes_of(g: Emitter, x: Value, operand: Operand) -> list[Size]:
    """The sizes of an operand's value. Those in the file are hints, so only the rank is taken."""
    inferred = x.shape if x.shape is not None else (None,) * operand.rank
    shape = g.op.Shape(x)
    return [
        size if isinstance(size, int) else g.op.Gather(shape, [axis])
        for axis, size in enumerate(inferred)
    ]


def scaled(g: Emitter, size: Size, *, times: int = 1, plus: int = 0, over: int = 1) -> Size:
    """(size * times + plus) / over"""
    if isinstance(size, int):
        return (size * times + plus) // over
    size = size if times == 1 else g.op.Mul(size, times)
    size = size if plus == 0 else g.op.Add(size, plus)
    return size if over == 1 else g.op.Div(size, over)


def vector(g: Emitter, *sizes: Size) -> Value:
    """The sizes in one int64 vector. A value among them may hold several."""
    numbers = [size for size in sizes if isinstance(size, int)]
    if len(numbers) == len(sizes):
        return g.const(numbers, like=DType.INT64)
    return g.op.Concat(*([size] if isinstance(size, int) else size for size in sizes), axis=0)


def reshape(g: Emitter, x: Value, *sizes: Size) -> Value:
    """A single dynamic size is left for Reshape to work out."""
    if sum(isinstance(size, Value) for size in sizes) == 1 and -1 not in sizes:
        sizes = tuple(size if isinstance(size, int) else -1 for size in sizes)
    return g.op.Reshape(x, vector(g, *sizes))
