"""The ways in which exporters read sizes and fill tensors, for the motifs to build on."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fuzzing.graphs.builder import Builder
from fuzzing.graphs.values import Value


def size_of(g: Builder, x: Value, axis: int) -> Value:
    """A scalar."""
    return g.Gather(g.Shape(x), axis)


def entry_of(g: Builder, x: Value, axis: int) -> Value:
    """A size as a vector of one element."""
    axis %= x.rank
    if g.opset >= 15 and g.chance(0.3):
        return g.Shape(x, start=axis - g.pick(0, x.rank), end=axis + 1)
    return g.pick(
        lambda: g.Gather(g.Shape(x), [axis]),
        lambda: g.Unsqueeze(size_of(g, x, axis), axes=[0]),
        lambda: g.Slice(g.Shape(x), starts=[axis], ends=[axis + 1]),
    )()


def vector(g: Builder, entries: Sequence[Value | int]) -> Value:
    if not any(isinstance(entry, Value) for entry in entries):
        return g.const(entries, "int64")
    return g.Concat(*(e if isinstance(e, Value) else [e] for e in entries), axis=0)


def entries_of(g: Builder, x: Value) -> list[Value | int]:
    """Each size of x, and most static ones as numbers."""
    return [
        dim if isinstance(dim, int) and not g.chance(0.2) else entry_of(g, x, axis)
        for axis, dim in enumerate(x.shape)
    ]


def shape_of(g: Builder, x: Value) -> Value:
    return vector(g, entries_of(g, x)) if g.chance() else g.Shape(x)


def filled(g: Builder, like: Value, number: float, dtype: Any) -> Value:
    fill = np.array([number]).astype(dtype)
    if g.chance():
        return g.ConstantOfShape(shape_of(g, like), value=fill)
    return g.Expand(fill.reshape([1] * g.integer(0, like.rank)), shape_of(g, like))


def counted(g: Builder, x: Value, axis: int) -> Value:
    """The indices of an axis in order, or nearly."""
    return g.Range(g.near(0, 1, -1), size_of(g, x, axis), g.near(1, 2))
