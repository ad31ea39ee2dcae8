"""The normal form of a run of views and Transposes: one permutation of blocks of elements."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import prod
from typing import TypeAlias

from graphmill.ir import Dim, Shape
from graphmill.ir.dims import exact_quotient

Perm: TypeAlias = tuple[int, ...]


def inverse(perm: Sequence[int]) -> Perm:
    return tuple(sorted(range(len(perm)), key=perm.__getitem__))


def compose(first: Sequence[int], second: Sequence[int]) -> Perm:
    return tuple([first[axis] for axis in second])


def is_identity(perm: Perm) -> bool:
    return perm == tuple(range(len(perm)))


def permuted(shape: Shape, perm: Sequence[int]) -> Shape:
    return tuple(shape[axis] for axis in perm)


def moves_data(shape: Shape, perm: Sequence[int]) -> bool:
    """False if a Transpose of this shape leaves the elements in their order."""
    long_axes = [axis for axis in perm if shape[axis] != 1]
    return long_axes != sorted(long_axes)


@dataclass(frozen=True)
class Rearrangement:
    """View the elements as `sizes`, and transpose them. No two axes could be one, and none is 1."""

    sizes: Shape
    perm: Perm

    def then(self, shape: Shape, perm: Perm) -> Rearrangement | None:
        """This, a view as the shape and a Transpose. None if no one permutation does all that."""
        axes = _cut(permuted(self.sizes, self.perm), shape)
        if axes is None:
            return None
        pieces = [((self.perm[block], axis), size) for axis in perm for block, size in axes[axis]]
        place = {key: index for index, key in enumerate(sorted(key for key, _ in pieces))}
        blocks: list[tuple[int, Dim]] = []
        previous = -2
        for key, size in pieces:
            if place[key] == previous + 1:
                blocks[-1] = blocks[-1][0], blocks[-1][1] * size
            else:
                blocks.append((place[key], size))
            previous = place[key]
        order = inverse([start for start, _ in blocks])
        return Rearrangement(tuple(blocks[index][1] for index in order), inverse(order))

    def undone(self) -> Rearrangement:
        return Rearrangement(permuted(self.sizes, self.perm), inverse(self.perm))

    def on_axes(self, source: Shape, result: Shape) -> Perm | None:
        """The Transpose of the source's own axes that does this, ending in `result` if one can."""
        axes = _cut(self.sizes, source)
        if axes is None or any(len(pieces) > 1 for pieces in axes):
            return None
        ones = [axis for axis, pieces in enumerate(axes) if not pieces]
        perm = [axis for axis, pieces in enumerate(axes) if pieces]
        perm.sort(key=lambda axis: self.perm.index(axes[axis][0][0]))
        places = [axis for axis, dim in enumerate(result) if dim == 1]
        if len(result) != len(source) or len(places) != len(ones):
            places = ones
        for place, axis in zip(places, ones, strict=True):
            perm.insert(place, axis)
        return tuple(perm)


@lru_cache(maxsize=1024)
def combine(transposes: tuple[tuple[Shape, Perm], ...]) -> Rearrangement | None:
    """What Transposes of these shapes do together, with views between them."""
    if any(0 in shape for shape, _ in transposes):
        return None
    size: Dim = prod(transposes[0][0])
    total: Rearrangement | None = (
        Rearrangement((), ()) if size == 1 else Rearrangement((size,), (0,))
    )
    for shape, perm in transposes:
        total = total and total.then(shape, perm)
    return total


@lru_cache(maxsize=1024)
def spellings(whole: Rearrangement, source: Shape, result: Shape) -> list[tuple[Shape, Perm]]:
    """Ways to write it as a view in that shape, a Transpose and a view as the result."""
    found = []
    if (back := whole.undone().on_axes(result, source)) is not None:
        found.append((permuted(result, back), inverse(back)))
    if (perm := whole.on_axes(source, result)) is not None:
        found.append((source, perm))
    return [*found, (whole.sizes, whole.perm)]


def _cut(sizes: Shape, shape: Shape) -> list[list[tuple[int, Dim]]] | None:
    """For each axis of the shape, the pieces of `sizes` that it covers: their index and size."""
    rest = list(enumerate(sizes))[::-1]
    axes: list[list[tuple[int, Dim]]] = []
    for wanted in shape:
        axes.append([])
        while wanted != 1:
            if not rest or wanted == 0:
                return None
            index, size = rest.pop()
            if (missing := exact_quotient(wanted, size)) is None:
                if (left := exact_quotient(size, wanted)) is None:
                    return None
                rest.append((index, left))
                size, missing = wanted, 1
            axes[-1].append((index, size))
            wanted = missing
    return None if rest else axes
