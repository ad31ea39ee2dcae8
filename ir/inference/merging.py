"""Combining types: two that both hold, or two of which only one does."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from graphmill.ir.dims import Dim, Expr, bounded, symbol
from graphmill.ir.errors import ModelError
from graphmill.ir.header import Header
from graphmill.ir.inference.facts import with_simplest_sizes
from graphmill.ir.inference.registry import Impossible
from graphmill.ir.types import MAX_CONTAINERS, MAX_RANK, UNKNOWN, Type

OPEN = symbol("?")
"""A size that a rule cannot tell. It is not equal to itself, so nothing may compute with it.

A tensor gets a fresh symbol in its place. A sequence keeps it, since its tensors may differ.
"""


def settle(new: Type, old: Type, header: Header) -> Type:
    """The type to store: the best of what a rule gives and what the value had."""
    new = _within_bounds(with_simplest_sizes(new, header))
    if old is not UNKNOWN:
        new = _refine(new, with_simplest_sizes(old, header))
    if new.shape is None or new.containers or OPEN not in new.shape:
        return new
    shape = tuple(header.fresh_dim() if dim == OPEN else dim for dim in new.shape)
    return Type(new.dtype, shape, new.elements)


def _within_bounds(type: Type) -> Type:
    """Each node of a chain can double a rank, square a size or lengthen a polynomial."""
    if len(type.containers) > MAX_CONTAINERS or len(type.shape or ()) > MAX_RANK:
        raise ModelError(
            f"the model computes a value with more than {MAX_RANK} dimensions "
            f"or {MAX_CONTAINERS} levels of sequences, which are the limits"
        )
    if not type.shape:
        return type
    shape = tuple(
        [
            (OPEN if dim >> 63 > 0 else dim) if isinstance(dim, int) else bounded(dim)
            for dim in type.shape
        ]
    )
    return type if shape == type.shape else replace(type, shape=shape)


def _refine(new: Type, old: Type) -> Type:
    if new in (old, UNKNOWN):
        return old
    dtype = new.dtype or old.dtype
    if new.containers != old.containers or any(_shape_conflicts(new, old)):
        return replace(new, dtype=dtype)  # An edit has changed what the value is.
    shape = old.shape if new.shape is None else new.shape
    if new.shape and old.shape:
        shape = tuple(map(_simpler, new.shape, old.shape))
    elements = new.elements
    if old.elements is not None and dtype is old.dtype:
        elements = tuple(
            a if b is None else b if a is None else _simpler(a, b)
            for a, b in zip(elements or old.elements, old.elements, strict=False)
        )
    return Type(dtype, shape, elements, new.containers)


def same_size(first: Dim, *others: Dim) -> Dim:
    """The most telling of some sizes that an operator requires to be equal."""
    for other in others:
        if _differ(first, other):
            raise Impossible
        first = _simpler(first, other)
    return first


def _simpler(first: Dim, second: Dim) -> Dim:
    return first if first is second or obscurity(first) <= obscurity(second) else second


def obscurity(dim: Dim) -> int:
    """Lowest for a number, then for sizes of inputs, for calls, and for fresh symbols."""
    if isinstance(dim, int):
        return 0
    if dim == OPEN:
        return 4
    if any(name.startswith("_") for name in dim.variables):
        return 3
    return 2 if "(" in str(dim) else 1


def either(first: Type, second: Type) -> Type:
    """What holds for a value that has one of two types. ONNX wants one element type for both."""
    known = first if first.dtype else second
    if first.containers != second.containers:
        if first.dtype and second.dtype:  # A loop may turn an optional into what it holds.
            known = max(first, second, key=lambda type: len(type.containers))
        return Type(known.dtype, containers=known.containers)
    if first.shape is None or second.shape is None or len(first.shape) != len(second.shape):
        return Type(known.dtype, containers=known.containers)
    shape = tuple(a if a == b else OPEN for a, b in zip(first.shape, second.shape, strict=True))
    elements = None
    if first.elements and second.elements and first.shape == second.shape:
        pairs = zip(first.elements, second.elements, strict=True)
        elements = tuple(a if a == b else None for a, b in pairs)
    return Type(known.dtype, shape, elements, known.containers)


def contradict(first: Type, second: Type) -> bool:
    """Whether no value can have both types."""
    if first.dtype and second.dtype and first.dtype is not second.dtype:
        return True
    return any(_shape_conflicts(first, second))


def _shape_conflicts(first: Type, second: Type) -> Iterator[bool]:
    for left, right in (first.shape, second.shape), (first.elements, second.elements):
        if left is not None and right is not None:
            yield len(left) != len(right) or any(map(_differ, left, right))


def _differ(first: Dim | None, second: Dim | None) -> bool:
    return isinstance(first, int) and isinstance(second, int) and first != second


def variables_of(type: Type) -> set[str]:
    dims = (*(type.shape or ()), *(type.elements or ()))
    return {name for dim in dims if isinstance(dim, Expr) for name in dim.variables}
