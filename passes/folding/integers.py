"""Integer results that need no kernel."""

from __future__ import annotations

import operator

import numpy as np

from graphmill.ir import Const, DType, Node, Tensor, Value
from graphmill.ir.dims import static
from graphmill.passes.folding.limits import CannotFold, size_of
from graphmill.passes.framework.context import FREE_GROWTH

_ARITHMETIC = {"Add": operator.add, "Sub": operator.sub, "Mul": operator.mul}


def is_inferred(value: Value) -> bool:
    """Whether shape inference knows all of a small value, even if its inputs are dynamic."""
    if value.elements is None or value.ints() is None:
        return False
    size = size_of(value)
    return size is not None and size <= FREE_GROWTH


def inferred_tensor(value: Value) -> Tensor:
    return _tensor(value.ints() or (), value.dtype).reshaped(static(value.shape) or ())


def is_shape_arithmetic(node: Node) -> bool:
    """A Shape of a static value, or Add, Sub or Mul of integer constants of one type and shape."""
    match node.operands:
        case [value] if node.op == "Shape":
            return static(value.shape) is not None
        case [Const() as left, Const() as right] if node.op in _ARITHMETIC:
            alike = (left.dtype, left.shape) == (right.dtype, right.shape)
            return alike and left.dtype in (DType.INT32, DType.INT64)
    return False


def shape_arithmetic(node: Node, max_elements: int) -> Tensor:
    first = node.operands[0]
    shape = static(first.shape) or ()
    if node.op == "Shape":
        dims = shape[node.attrs.int("start", 0) : node.attrs.int("end", len(shape))]
        _check_count(len(dims), max_elements)
        return _tensor(dims, DType.INT64)
    _check_count(int(np.prod(shape)), max_elements)
    left, right = (value.ints() or () for value in node.operands)
    return _tensor(tuple(map(_ARITHMETIC[node.op], left, right)), first.dtype).reshaped(shape)


def _check_count(count: int, max_elements: int) -> None:
    if count > max_elements:
        raise CannotFold("too many elements")


def _tensor(elements: tuple[int, ...], dtype: DType) -> Tensor:
    try:
        return Tensor.of(elements, dtype)
    except OverflowError:
        raise CannotFold("integer overflow") from None
