"""Dimensions: integers, or polynomials in symbols that stand for sizes at run time."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeAlias

Monomial: TypeAlias = tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Expr:
    """A polynomial with at least one symbol. Each symbol is an integer that is 0 or more.

    The form is canonical, so `==` means equal on every run, and `!=` only means not proved equal.
    """

    terms: tuple[tuple[Monomial, int], ...]

    def __add__(self, other: Dim) -> Dim:
        return _polynomial([*self.terms, *_terms(other)])

    def __mul__(self, other: Dim) -> Dim:
        return _polynomial(
            (tuple(sorted(left + right)), a * b)
            for left, a in self.terms
            for right, b in _terms(other)
        )

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    __radd__ = __add__
    __rmul__ = __mul__

    def __str__(self) -> str:
        return " + ".join(
            "*".join(symbols if factor == 1 and symbols else (str(factor), *symbols))
            for symbols, factor in self.terms
        )

    __repr__ = __str__

    @property
    def variables(self) -> frozenset[str]:
        """The plain symbols, those inside calls too."""
        return _variables(self)


Dim: TypeAlias = int | Expr
Shape: TypeAlias = tuple[Dim, ...]


def symbol(name: str) -> Expr:
    """The name is an identifier, or a call such as `floordiv(H + 1, 2)` that is kept opaque."""
    return Expr((((name,), 1),))


@lru_cache(maxsize=4096)
def parse_dim(text: str) -> Dim:
    """The inverse of `str`."""
    total: Dim = 0
    for term in _split(text, " + "):
        product: Dim = 1
        for factor in _split(term, "*"):
            product *= int(factor) if factor.lstrip("-").isdigit() else symbol(factor)
        total += product
    return total


def static(dims: Iterable[Dim | None] | None) -> tuple[int, ...] | None:
    """The dimensions, if all of them are integers."""
    if dims is None:
        return None
    given = tuple(dims)
    sizes = tuple(dim for dim in given if isinstance(dim, int))
    return sizes if len(sizes) == len(given) else None


def is_positive(dim: Dim) -> bool:
    return all(factor >= 0 for _, factor in _terms(dim - 1))


@lru_cache(maxsize=4096)
def _variables(dim: Expr) -> frozenset[str]:
    return frozenset(re.findall(r"[A-Za-z_]\w*\b(?!\()", str(dim)))


def _terms(dim: Dim) -> tuple[tuple[Monomial, int], ...]:
    return dim.terms if isinstance(dim, Expr) else (((), dim),)


def _polynomial(terms: Iterable[tuple[Monomial, int]]) -> Dim:
    factors: dict[Monomial, int] = defaultdict(int)
    for symbols, factor in terms:
        factors[symbols] += factor
    constant = factors.pop((), 0)
    kept = sorted(term for term in factors.items() if term[1])
    if not kept:
        return constant
    return Expr((*kept, ((), constant)) if constant else tuple(kept))


def _split(text: str, separator: str) -> Iterator[str]:
    """Split at the separators that stand outside all parentheses."""
    pending: list[str] = []
    for part in text.split(separator):
        pending.append(part)
        joined = separator.join(pending)
        if joined.count("(") == joined.count(")"):
            yield joined
            pending = []
