"""Dimensions: integers, or polynomials in symbols that stand for sizes at run time."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache, reduce
from math import gcd
from operator import and_
from typing import TypeAlias

from blake3 import blake3

Monomial: TypeAlias = tuple[str, ...]

_MAX_NAME = 240
_MAX_TERMS = 12
_MAX_DEGREE = 8
_PROOF_DEPTH = 3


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


def name_of(dim: Dim) -> str | None:
    """The inverse of `symbol`, for a dimension that is just one."""
    match _terms(dim):
        case [((name,), 1)]:
            return name
    return None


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


def call(function: str, *operands: Dim) -> Expr:
    """The symbol of a computation whose result is 0 or more, so equal ones give equal sizes."""
    name = f"{function}({', '.join(map(str, operands))})"
    return symbol(name) if len(name) <= _MAX_NAME else _digest(name)


def bounded(size: Dim) -> Dim:
    """A size of 0 or more, as one symbol if its polynomial has grown too large to be of use."""
    return _digest(str(size)) if is_unwieldy(size) else size


def is_unwieldy(dim: Dim) -> bool:
    return isinstance(dim, Expr) and (
        len(dim.terms) > _MAX_TERMS
        or any(len(symbols) > _MAX_DEGREE or abs(factor) >> 63 for symbols, factor in dim.terms)
    )


def sum_of(sizes: Iterable[Dim]) -> Dim:
    """In one step, where `sum` would copy all terms for each."""
    return _polynomial(term for size in sizes for term in _terms(size))


def product(sizes: Iterable[Dim]) -> Dim:
    total: Dim = 1
    for size in sizes:
        total = bounded(total * size)
    return total


# A prover's False only means not proved. `given` are sizes of tensors, and so 0 or more.


def is_nonnegative(dim: Dim, given: Shape = ()) -> bool:
    if isinstance(dim, int):
        return dim >= 0
    if _proves(dim, _PROOF_DEPTH):
        return True
    for size in given:
        if isinstance(size, Expr):
            fact = floordiv(size, _common_factor(size))  # 2*n - 1 >= 0 gives n - 1 >= 0.
            symbols, factor = _terms(fact)[0]
            times = dict(dim.terms).get(symbols, 0) // factor
            if times > 0 and _proves(dim - times * fact, _PROOF_DEPTH):
                return True
    return False


def is_positive(dim: Dim, given: Shape = ()) -> bool:
    return is_nonnegative(dim - 1, given)


def is_negative(dim: Dim, given: Shape = ()) -> bool:
    return is_nonnegative(-1 - dim, given)


def is_nonzero(dim: Dim) -> bool:
    """Also the proof that two sizes differ, by their difference."""
    if isinstance(dim, int):
        return dim != 0
    return _constant(dim) % _common_factor(dim) != 0 or is_positive(dim) or is_negative(dim)


@lru_cache(maxsize=4096)
def _proves(dim: Dim, depth: int) -> bool:
    """Whether dim >= 0, by putting bounds in the place of at most `depth` calls."""
    if all(factor >= 0 for _, factor in _terms(dim)):
        return True
    for symbols, factor in _terms(dim) if depth else ():
        for index, name in enumerate(symbols):
            function, operands = _parse_call(name)
            weight = _polynomial([(symbols[:index] + symbols[index + 1 :], factor)])
            rest = dim - weight * symbol(name)
            if function in ("min", "max", "broadcast"):
                # The call is one of its arguments, and min and max are bounded by each.
                holds = any if function == ("max" if factor > 0 else "min") else all
                if holds(_proves(rest + weight * part, depth - 1) for part in operands):
                    return True
            elif function == "floordiv" and isinstance(divisor := operands[1], int):
                bound = operands[0] - (divisor - 1 if factor > 0 else 0)
                if _proves(divisor * rest + weight * bound + divisor - 1, depth - 1):
                    return True
    return False


def minimum(a: Dim, b: Dim, given: Shape = ()) -> Dim:
    if is_nonnegative(b - a, given):
        return a
    return b if is_nonnegative(a - b, given) else _extreme("min", a, b)


def maximum(a: Dim, b: Dim, given: Shape = ()) -> Dim:
    if is_nonnegative(a - b, given):
        return a
    return b if is_nonnegative(b - a, given) else _extreme("max", a, b)


def _extreme(function: str, a: Dim, b: Dim) -> Dim:
    """max(n - 5, 0) is max(5, n) - 5: both arguments are left with positive terms only."""
    excess = _polynomial(term for term in _terms(a - b) if term[1] > 0)
    common = a - excess
    return common + call(function, *sorted([excess, b - common], key=str))


def broadcast(a: Dim, b: Dim) -> Dim:
    """The size that two sizes broadcast to, on the runs where they do."""
    if a == b or b == 1:
        return a
    if a == 1 or (isinstance(b, int) and isinstance(a, Expr)):
        return b
    return a if isinstance(a, int) else _broadcast(a, b)


@lru_cache(maxsize=4096)
def _broadcast(a: Dim, b: Dim) -> Dim:
    parts = sorted(
        {part for dim in (a, b) for part in arguments(dim, "broadcast") or [dim]}, key=str
    )
    for part in parts:
        if is_nonzero(part - 1):
            return part

    def is_redundant(part: Dim) -> bool:  # min(512, n) is 1 only if n is, so it has to equal n.
        limit, size = arguments(part, "min") or (0, 0)
        return size in parts and is_nonnegative(limit - 2)

    parts = [part for part in parts if not is_redundant(part)]
    return parts[0] if len(parts) == 1 else call("broadcast", *parts)


def floordiv(a: Dim, b: Dim) -> Dim:
    """a // b, for b > 0. If b is symbolic, a must be 0 or more."""
    if isinstance(b, int):
        return a // b if isinstance(a, int) else _floordiv_by_int(a, b)
    if (quotient := exact_quotient(a, b)) is not None:
        return quotient
    terms = (*_terms(a), *b.terms)
    shared = reduce(and_, (Counter(symbols) for symbols, _ in terms))
    common = _polynomial([(tuple(sorted(shared.elements())), gcd(*(n for _, n in terms)))])
    a, b = exact_quotient(a, common) or a, exact_quotient(b, common) or b
    return floordiv(a, b) if isinstance(b, int) else call("floordiv", a, b)


@lru_cache(maxsize=4096)
def _floordiv_by_int(a: Expr, divisor: int) -> Dim:
    """Whole multiples leave the call, so that what stays inside is never negative."""
    whole = _polynomial((symbols, factor // divisor) for symbols, factor in a.terms)
    rest = a - whole * divisor
    if isinstance(rest, int) or is_negative(rest - divisor):
        return whole
    if (common := gcd(divisor, _common_factor(rest))) > 1:
        reduced = _polynomial((symbols, factor // common) for symbols, factor in rest.terms)
        return whole + floordiv(reduced, divisor // common)
    offset = _constant(rest)
    match arguments(rest - offset, "floordiv"):
        case (inner, int(first)):
            return whole + floordiv(inner + offset * first, first * divisor)
    return whole + call("floordiv", rest, divisor)


def ceildiv(a: Dim, b: int) -> Dim:
    return floordiv(a + b - 1, b)


def truncdiv(a: Dim, b: int) -> Dim:
    """a / b, rounded toward zero as in C."""
    if b < 0:
        return -truncdiv(a, -b)
    if (quotient := exact_quotient(a, b)) is not None:
        return quotient
    return floordiv(maximum(a, 0), b) - floordiv(maximum(-a, 0), b)


def exact_quotient(a: Dim, b: Dim) -> Dim | None:
    """The polynomial that gives a when multiplied by b, if there is one."""
    divisor_symbols, divisor = _leading(b)
    quotient: Dim = 0
    while a != 0:
        symbols, factor = _leading(a)
        left = Counter(symbols)
        left.subtract(divisor_symbols)
        if factor % divisor or min(left.values(), default=0) < 0:
            return None
        step = _polynomial([(tuple(left.elements()), factor // divisor)])
        quotient, a = quotient + step, a - step * b
    return quotient


def _leading(dim: Dim) -> tuple[Monomial, int]:
    return max(_terms(dim), key=lambda term: (len(term[0]), term[0]))


def _constant(dim: Expr) -> int:
    symbols, factor = dim.terms[-1]
    return 0 if symbols else factor


def _common_factor(dim: Expr) -> int:
    return gcd(*(factor for symbols, factor in dim.terms if symbols))


def _digest(text: str) -> Expr:
    """Like a fresh symbol it starts with an underscore, as it may hide some."""
    return symbol(f"_h{blake3(text.encode()).hexdigest(10)}")


def arguments(dim: Dim, function: str) -> tuple[Dim, ...]:
    """The arguments, if the dimension is just one call of this function."""
    name = name_of(dim)
    return _parse_call(name)[1] if name and name.startswith(f"{function}(") else ()


@lru_cache(maxsize=4096)
def _parse_call(name: str) -> tuple[str, tuple[Dim, ...]]:
    function, _, inside = name.partition("(")
    return (function, tuple(map(parse_dim, _split(inside[:-1], ", ")))) if inside else ("", ())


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
