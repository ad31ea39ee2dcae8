"""Operators that reduce or accumulate along axes."""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import reduce
from operator import add, mul

from graphmill.ir.dims import Dim, Shape, maximum, minimum
from graphmill.ir.dtypes import DType
from graphmill.ir.inference.elements import Element, fitting, grid, holding
from graphmill.ir.inference.elementwise import like_first
from graphmill.ir.inference.merging import OPEN
from graphmill.ir.inference.registry import axes_in, infers
from graphmill.ir.node import Node
from graphmill.ir.schemas import REDUCE_OPS
from graphmill.ir.types import Type

_COMBINERS: dict[str, Callable[[Dim, Dim], Dim]] = {
    "ReduceProd": mul,
    "ReduceSum": add,
    "ReduceMin": minimum,
    "ReduceMax": maximum,
}

infers("CumSum CumProd Softmax LogSoftmax Hardmax")(like_first)


@infers(*REDUCE_OPS)
def reduction(node: Node, x: Type, *_: Type) -> Type:
    axes, keep = node.ints("axes"), node.attrs.int("keepdims")
    if axes == () and node.attrs.int("noop_with_empty_axes", 0):
        return Type(x.dtype, x.shape)
    if x.shape is None:
        return Type(x.dtype, () if axes == () and not keep else None)
    if axes is None:
        return Type(x.dtype, tuple(1 if dim == 1 else OPEN for dim in x.shape) if keep else None)
    rank = len(x.shape)
    reduced = set(axes_in(rank, axes) if axes else range(rank))
    shape = _reduced(x.shape, reduced, keep)
    if not x.elements or node.op not in _COMBINERS:
        return Type(x.dtype, shape)

    def combine(a: Element, b: Element) -> Element:
        result = None if a is None or b is None else fitting(x.dtype, _COMBINERS[node.op](a, b))
        # The runtime may accumulate in double precision.
        return None if isinstance(result, int) and abs(result) >> 53 else result

    moved = grid(x).transpose(sorted(range(rank), key=lambda axis: axis in reduced))
    rows = moved.reshape(*moved.shape[: rank - len(reduced)], -1)
    return holding(
        x.dtype, shape, [reduce(combine, row) for row in rows.reshape(-1, rows.shape[-1])]
    )


@infers("ArgMax ArgMin")
def arg_extreme(node: Node, x: Type) -> Type:
    if not x.shape:
        return Type(DType.INT64)
    axes = axes_in(len(x.shape), [node.attrs.int("axis")])
    return Type(DType.INT64, _reduced(x.shape, axes, node.attrs.int("keepdims")))


@infers("GlobalAveragePool GlobalLpPool GlobalMaxPool")
def global_pool(node: Node, x: Type) -> Type:
    return Type(x.dtype, x.shape and _reduced(x.shape, range(2, len(x.shape)), keep=1))


def _reduced(shape: Shape, axes: Collection[int], keep: int) -> Shape:
    return tuple(
        [1 if at in axes else dim for at, dim in enumerate(shape) if keep or at not in axes]
    )
