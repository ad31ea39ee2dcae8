"""Operators that make a tensor from sizes, or sizes from a tensor."""

from __future__ import annotations

from graphmill.ir import dims
from graphmill.ir.dtypes import DType
from graphmill.ir.inference.elements import as_size, element_count, entries, fitting, holding
from graphmill.ir.inference.merging import OPEN
from graphmill.ir.inference.registry import axis_in, infers
from graphmill.ir.node import Node
from graphmill.ir.types import Type
from graphmill.ir.value import Const


@infers("Shape")
def shape_of(node: Node, x: Type) -> Type:
    if x.shape is None or x.containers:
        return Type(DType.INT64, (OPEN,))
    sizes = x.shape[node.attrs.int("start", 0) : node.attrs.int("end", len(x.shape))]
    return holding(DType.INT64, (len(sizes),), sizes)


@infers("Size")
def size_of(node: Node, x: Type) -> Type:
    known = x.shape is not None and not x.containers
    return Type(DType.INT64, (), (dims.product(x.shape or ()),) if known else None)


@infers("ConstantOfShape")
def constant_of_shape(node: Node, target: Type) -> Type:
    fill = node.attrs.tensor("value") if "value" in node.attrs else None
    dtype = DType.FLOAT if fill is None else fill.dtype
    wanted = entries(target)
    shape = None if wanted is None else tuple(map(as_size, wanted))
    if fill is None or (count := element_count(dtype, shape)) is None:
        return Type(dtype, shape)
    return Type(dtype, shape, (int(fill.array().item()),) * count)


@infers("Range")
def range_(node: Node, *inputs: Type) -> Type:
    dtype = inputs[0].dtype or inputs[1].dtype
    start, limit, step = (type.elements[0] if type.elements else None for type in inputs)
    if start is None or limit is None or not isinstance(step, int):
        return Type(dtype, (OPEN,))
    length = limit - start if step > 0 else start - limit
    if any(isinstance(dim, int) and abs(dim) >> 53 for dim in (start, limit)):
        return Type(dtype, (OPEN,))  # The runtime counts in double precision.
    shape = (dims.bounded(dims.ceildiv(dims.maximum(length, 0), abs(step))),)
    count = element_count(dtype, shape) or 0
    return holding(dtype, shape, [fitting(dtype, start + step * index) for index in range(count)])


@infers("OneHot")
def one_hot(node: Node, indices: Type, depth: Type, values: Type) -> Type:
    if indices.shape is None:
        return Type(values.dtype)
    [classes] = depth.elements or [None]
    if isinstance(constant := node.inputs[1], Const):
        classes = int(constant.array().item())
    axis = axis_in(len(indices.shape) + 1, node.attrs.int("axis"))
    return Type(values.dtype, (*indices.shape[:axis], as_size(classes), *indices.shape[axis:]))


@infers("Bernoulli EyeLike RandomNormalLike RandomUniformLike")
def generate_like(node: Node, x: Type) -> Type:
    return Type(DType(node.attrs.int("dtype", x.dtype)), x.shape)
