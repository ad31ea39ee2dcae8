"""Matrix products."""

from __future__ import annotations

from collections import Counter

from graphmill.ir.dims import Dim, Shape
from graphmill.ir.dtypes import DType
from graphmill.ir.inference.elementwise import broadcast_shapes, broadcast_sizes
from graphmill.ir.inference.merging import OPEN, same_size
from graphmill.ir.inference.registry import Impossible, infers
from graphmill.ir.node import Node
from graphmill.ir.types import Type


@infers("MatMul")
def matmul(node: Node, a: Type, b: Type) -> Type:
    return Type(a.dtype or b.dtype, _product_shape(a.shape, b.shape))


@infers("MatMulInteger")
def integer_matmul(node: Node, a: Type, b: Type, *_: Type) -> Type:
    return Type(DType.INT32, _product_shape(a.shape, b.shape))


@infers("QLinearMatMul")
def quantized_matmul(node: Node, *inputs: Type) -> Type:
    return Type(inputs[7].dtype, _product_shape(inputs[0].shape, inputs[3].shape))


def _product_shape(a: Shape | None, b: Shape | None) -> Shape | None:
    if a is None or b is None:
        return None
    same_size(a[-1], b[-2] if len(b) > 1 else b[0])
    batch = broadcast_shapes(a[:-2], b[:-2]) or ()
    return batch + a[-2:-1] + (b[-1:] if len(b) > 1 else ())


@infers("Gemm")
def gemm(node: Node, a: Type, b: Type, *_: Type) -> Type:
    def size(shape: Shape | None, axis: int) -> Dim:
        return shape[axis] if shape is not None and len(shape) == 2 else OPEN

    rows = size(a.shape, 1 if node.attrs.int("transA") else 0)
    columns = size(b.shape, 0 if node.attrs.int("transB") else 1)
    return Type(a.dtype or b.dtype, (rows, columns))


@infers("Einsum")
def einsum(node: Node, *inputs: Type) -> Type:
    left, arrow, output = node.attrs.string("equation").replace(" ", "").partition("->")
    sizes: dict[str, Dim] = {}
    batch: Shape = ()
    for term, type in zip(left.split(","), inputs, strict=True):
        if type.shape is None:
            return Type(inputs[0].dtype)
        head, dots, tail = term.partition("...")
        end = len(type.shape) - len(tail)
        if end < len(head) or (not dots and end > len(head)):
            raise Impossible
        batch = broadcast_shapes(batch, type.shape[len(head) : end]) or ()
        for label, dim in zip(head + tail, type.shape[: len(head)] + type.shape[end:], strict=True):
            sizes[label] = broadcast_sizes(sizes.get(label, 1), dim)
    if not arrow:
        once = sorted(label for label, n in Counter(left).items() if n == 1 and label in sizes)
        if left not in (left.lower(), left.upper()):
            return Type(inputs[0].dtype)  # Runtimes disagree on the order of mixed cases.
        output = "..." + "".join(once)
    head, dots, tail = output.partition("...")
    if batch and not dots:
        return Type(inputs[0].dtype)
    shape = (*(sizes[label] for label in head), *batch, *(sizes[label] for label in tail))
    return Type(inputs[0].dtype, shape)
