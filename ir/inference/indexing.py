"""Operators that read, write or find elements by index."""

from __future__ import annotations

from graphmill.ir.dims import static
from graphmill.ir.dtypes import DType
from graphmill.ir.inference.elements import as_size, element_count, grid, holding, parameter
from graphmill.ir.inference.elementwise import like_first
from graphmill.ir.inference.merging import OPEN
from graphmill.ir.inference.registry import axis_in, infers
from graphmill.ir.inference.views import with_size
from graphmill.ir.node import Node
from graphmill.ir.types import Type

infers("Scatter ScatterElements ScatterND TensorScatter ReverseSequence Trilu")(like_first)


@infers("Gather")
def gather(node: Node, x: Type, indices: Type) -> Type:
    if x.shape is None or indices.shape is None:
        return Type(x.dtype)
    axis = axis_in(len(x.shape), node.attrs.int("axis"))
    shape = with_size(x.shape, axis, *indices.shape)
    if not x.elements or not indices.elements or not element_count(x.dtype, shape):
        return Type(x.dtype, shape)
    if len(x.shape) == 1:
        picked = [x.elements[at] if isinstance(at, int) else None for at in indices.elements]
        return holding(x.dtype, shape, picked)
    places = static(indices.elements)
    return holding(x.dtype, shape, None if places is None else grid(x).take(places, axis).flat)


@infers("GatherElements")
def gather_elements(node: Node, x: Type, indices: Type) -> Type:
    return Type(x.dtype, indices.shape)


@infers("GatherND")
def gather_nd(node: Node, x: Type, indices: Type) -> Type:
    if x.shape is None or indices.shape is None or not isinstance(depth := indices.shape[-1], int):
        return Type(x.dtype)
    return Type(x.dtype, indices.shape[:-1] + x.shape[node.attrs.int("batch_dims", 0) + depth :])


@infers("TopK")
def top_k(node: Node, x: Type, *_: Type) -> list[Type]:
    [count] = parameter(node, "k") or [None]
    shape = x.shape and with_size(x.shape, node.attrs.int("axis"), as_size(count))
    return [Type(x.dtype, shape), Type(DType.INT64, shape)]


@infers("NonZero")
def non_zero(node: Node, x: Type) -> Type:
    # The runtime treats a scalar as a vector.
    return Type(DType.INT64, (OPEN if x.shape is None else len(x.shape) or 1, OPEN))


@infers("Compress")
def compress(node: Node, x: Type, condition: Type) -> Type:
    if "axis" not in node.attrs:
        return Type(x.dtype, (OPEN,))
    return Type(x.dtype, x.shape and with_size(x.shape, node.attrs.int("axis"), OPEN))
