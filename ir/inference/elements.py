"""The content of small integer and boolean tensors."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import TypeAlias

import numpy as np

from graphmill.ir.dims import Dim, Shape, is_nonnegative, is_unwieldy, static
from graphmill.ir.dtypes import Array, DType
from graphmill.ir.inference.merging import OPEN
from graphmill.ir.inference.registry import Impossible
from graphmill.ir.node import Node
from graphmill.ir.types import MAX_ELEMENTS, Type

Element: TypeAlias = Dim | None

_BITS = {DType.INT64: 63, DType.INT32: 31, DType.BOOL: 1}
# Sizes and their products are taken to fit int32. These are the factors that leave room for that.
_MAX_FACTOR = {DType.INT64: 1 << 32, DType.INT32: 1 << 12, DType.BOOL: 0}


def element_count(dtype: DType, shape: Shape | None) -> int | None:
    """The size of a tensor that is fit to carry its elements."""
    if dtype not in _BITS or (sizes := static(shape)) is None:
        return None
    count = math.prod(sizes)
    return count if count <= MAX_ELEMENTS else None


def holding(dtype: DType, shape: Shape | None, elements: Iterable[Element] | None) -> Type:
    """A type with these elements, if it can carry them and any is known."""
    if elements is None or (count := element_count(dtype, shape)) is None:
        return Type(dtype, shape)
    content = tuple(elements)
    if len(content) != count:
        raise Impossible
    return Type(dtype, shape, None if content and content.count(None) == count else content)


def entries(type: Type) -> Sequence[Element] | None:
    """The elements, known or not, if it is known how many there are."""
    if type.elements is not None:
        return type.elements
    count = element_count(type.dtype, type.shape)
    return None if count is None else [None] * count


def parameter(node: Node, name: str) -> Sequence[Element] | None:
    """Like `Node.ints`, but with the entries that are symbolic or unknown."""
    value = node.input(name)
    if value is None:
        return node.ints(name)
    found = entries(value.type)
    return value.ints() if found is None else found


def grid(type: Type) -> Array:
    """The entries of a small tensor as an array of objects, for NumPy to move around."""
    return np.array(entries(type), dtype=object).reshape(type.shape)  # type: ignore[arg-type]


def spread(type: Type, shape: Shape, count: int) -> Sequence[Element]:
    """The entries after broadcasting to a small shape that has `count` of them."""
    if type.elements is None:
        return [None] * count
    if len(type.elements) in (1, count):
        return type.elements * count if len(type.elements) == 1 else type.elements
    return np.broadcast_to(grid(type), shape).ravel().tolist()  # type: ignore[arg-type,no-any-return]


def fitting(dtype: DType, element: Element) -> Element:
    """The result of arithmetic, unless it may have overflowed."""
    if element is None:
        return None
    if isinstance(element, int):
        return element if -(1 << _BITS[dtype]) <= element < 1 << _BITS[dtype] else None
    modest = sum(abs(factor) for _, factor in element.terms) <= _MAX_FACTOR[dtype]
    return element if modest and not is_unwieldy(element) else None


def as_size(element: Element) -> Dim:
    """An element as a size, for the operators that reject negative ones."""
    if isinstance(element, int) and not is_nonnegative(element):
        raise Impossible
    return OPEN if element is None else element
