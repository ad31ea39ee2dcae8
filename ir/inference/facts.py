"""What the model as a whole has proved of its sizes. `forced.py` finds it, the header keeps it."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Mapping
from dataclasses import replace

from graphmill.ir import dims
from graphmill.ir.dims import Dim, Expr
from graphmill.ir.header import Header
from graphmill.ir.types import Type

EQUAL_SIZES = "equal_sizes"
"""The mark that gives, for some symbols, the simpler size that each has to equal."""
POSITIVE_SIZES = "positive_sizes"
"""The mark that lists sizes at which 0 makes the model fail. It is sorted."""
_MAX_DEPTH = 16
"""Of symbols that stand for others in turn."""


def is_never_empty(dim: Dim, header: Header) -> bool:
    """Whether this size is positive on every run that succeeds."""
    listed = header.marks.get(POSITIVE_SIZES, [])

    def is_listed(text: str) -> bool:
        place = bisect_left(listed, text)
        return text in listed[place : place + 1]

    return is_positive_given(dim, is_listed)


def is_positive_given(dim: Dim, is_listed: Callable[[str], bool]) -> bool:
    if isinstance(dim, int):
        return dim > 0
    if is_listed(str(dim)) or dims.is_positive(dim):
        return True
    if parts := dims.arguments(dim, "broadcast") or dims.arguments(dim, "min"):
        return all(is_positive_given(part, is_listed) for part in parts)
    if dims.name_of(dim) or any(factor < 0 for _, factor in dim.terms):
        return False
    return any(
        all(is_positive_given(dims.symbol(name), is_listed) for name in names)
        for names, _ in dim.terms
    )


def simplest(dim: Dim, equal: Mapping[str, str], depth: int = _MAX_DEPTH) -> Dim:
    """The size with each symbol replaced by the one that it has to equal."""
    if isinstance(dim, int) or not depth:
        return dim
    if not any(name in equal for names, _ in dim.terms for name in names):
        return dim
    total: Dim = 0
    for names, factor in dim.terms:
        term: Dim = factor
        for name in names:
            other = equal.get(name)
            if other is None:
                term *= dims.symbol(name)
            else:
                term *= simplest(dims.parse_dim(other), equal, depth - 1)
            if dims.is_unwieldy(term):
                return dim
        total += term
    return total


def with_simplest_sizes(type: Type, header: Header) -> Type:
    if not (equal := header.marks.get(EQUAL_SIZES)):
        return type
    shape = type.shape and tuple([simplest(dim, equal) for dim in type.shape])
    elements = type.elements and tuple(
        [simplest(dim, equal) if isinstance(dim, Expr) else dim for dim in type.elements]
    )
    if shape == type.shape and elements == type.elements:
        return type
    return replace(type, shape=shape, elements=elements)


def note_absorptions(new: Type, old: Type, header: Header) -> None:
    """Where an edit makes a longer broadcast of a size that was known, the two are equal."""
    if new.shape is None or old.shape is None or len(new.shape) != len(old.shape):
        return
    for longer, known in zip(new.shape, old.shape, strict=True):
        if longer == known or not (parts := dims.arguments(longer, "broadcast")):
            continue
        equal = header.marks.get(EQUAL_SIZES, {})
        absorbs = set(dims.arguments(known, "broadcast") or [known]) < set(parts)
        if absorbs and str(longer) not in equal and simplest(known, equal) == known:
            header.marks[EQUAL_SIZES] = equal | {str(longer): str(known)}
