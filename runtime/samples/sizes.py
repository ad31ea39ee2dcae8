"""Guesses at sizes for a model's dynamic dimensions, the likeliest first."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TypeAlias

from graphmill.ir import Graph, Value

Dims: TypeAlias = tuple[int | str | None, ...]
Shapes: TypeAlias = dict[str, tuple[int, ...]]

_HEAVY_ELEMENTS = 50_000
"""An input with this many elements in its static dimensions gets the smallest batches."""
_MAX_ELEMENTS = 1 << 22
"""The most that the dynamic dimensions of one input may multiply to."""
_MAX_RELATED = 6
"""How many dimensions are tried in pairs and sums."""
_MAX_STRIDE = 32


@dataclass(frozen=True)
class Axis:
    """One dynamic dimension of one input."""

    input: str
    position: int
    rank: int
    ordinal: int
    """How many dynamic dimensions precede it in its input."""
    name: str | None

    @property
    def is_batch(self) -> bool:
        return self.position == 0 and self.rank > 1


Group: TypeAlias = tuple[Axis, ...]


@dataclass(frozen=True)
class Tie:
    """Which dimensions are equal, and which are sums of others."""

    groups: tuple[Group, ...]
    sums: tuple[tuple[int, tuple[int, ...], int], ...] = ()
    """A group, the groups that it is the sum of, and a number to add."""


@dataclass(frozen=True)
class Rung:
    """The dimensions other than batches get the sizes `first`, `first + step` and so on."""

    first: int
    step: int
    batch: int | None = None
    """The size of all batch dimensions, if they are not to vary."""


_LADDER = (
    Rung(5, 2),
    Rung(32, 32),  # Image models halve their input five times, and join the levels again.
    Rung(5, 2, batch=1),
    Rung(256, 64),
    Rung(128, 128, batch=1),
    Rung(512, 0, batch=1),
    Rung(224, 0, batch=1),
    Rung(1, 0, batch=1),
    Rung(12, 12, batch=12),
    Rung(2, 1),
    Rung(1024, 512, batch=1),
    Rung(16_000, 8_000, batch=1),
)


class Sizes:
    """The ways to size a model's inputs. A guess is a `Tie` and a `Rung`."""

    def __init__(
        self,
        inputs: Mapping[str, Dims],
        hints: Iterable[int],
        stride: int,
        loose: Mapping[str, Dims],
    ) -> None:
        """`hints` are sizes that occur near the inputs; `stride` is from `total_stride`."""
        self._inputs = inputs
        self._axes = [
            axis
            for name, dims in inputs.items()
            for axis in _dynamic_axes(name, _loosened(dims, loose.get(name, ())))
        ]
        self._fixed = {
            axis: size
            for axis in self._axes
            if isinstance(size := inputs[axis.input][axis.position], int) and size >= 0
        }
        self._is_heavy = any(
            math.prod(dim for dim in dims if isinstance(dim, int) and dim > 0) >= _HEAVY_ELEMENTS
            for dims in inputs.values()
        )
        self.untied = Tie(self._group(lambda axis: (axis.is_batch and axis.name) or axis))
        """Every dimension but the batch on its own, whatever its name."""
        self.ties = list(dict.fromkeys(self._ties()))
        hinted = [size for size in dict.fromkeys(hints) if 1 < size <= _MAX_ELEMENTS][:6]
        exact = [Rung(size, 0, batch) for size in hinted for batch in (None, size)]
        # A smaller input may run, but would leave the deep layers nothing but padding to see.
        strided = (
            [Rung(2 * stride, stride), Rung(2 * stride, stride, batch=1)] if stride > 2 else []
        )
        self.rungs = [*strided, *_LADDER[:4], *exact, *_LADDER[4:]]

    def shapes(self, tie: Tie, rung: Rung, variant: int) -> Shapes | None:
        """The shape of each input, unless one is too large. Variants 0 and 1 differ if they can."""
        batches = itertools.count((1 if self._is_heavy else 2) + variant)
        others = itertools.count(rung.first + variant * rung.step, rung.step)
        sizes: list[int] = []
        taken: set[int] = set()
        for group in tie.groups:
            if fixed := [self._fixed[axis] for axis in group if axis in self._fixed]:
                sizes.append(fixed[0])
            elif any(axis.is_batch for axis in group):
                sizes.append(rung.batch or next(size for size in batches if size not in taken))
            else:
                sizes.append(next(size for size in others if not rung.step or size not in taken))
            taken.add(sizes[-1])
        for total, parts, extra in tie.sums:
            sizes[total] = sum(sizes[part] for part in parts) + extra
        chosen: dict[str, dict[int, int]] = {name: {} for name in self._inputs}
        for group, size in zip(tie.groups, sizes, strict=True):
            for axis in group:
                if axis not in self._fixed:
                    chosen[axis.input][axis.position] = size
        if any(math.prod(dynamic.values()) > _MAX_ELEMENTS for dynamic in chosen.values()):
            return None
        return {
            name: tuple(chosen[name].get(i) or int(dim or 0) for i, dim in enumerate(dims))
            for name, dims in self._inputs.items()
        }

    def _group(self, key: Callable[[Axis], Hashable]) -> tuple[Group, ...]:
        groups: dict[Hashable, list[Axis]] = {}
        for axis in self._axes:
            groups.setdefault(key(axis), []).append(axis)
        return tuple(map(tuple, groups.values()))

    def _ties(self) -> Iterator[Tie]:
        named = self._group(lambda axis: axis.name or axis)
        yield Tie(named, tuple(_written_sums(named)))
        yield Tie(self._group(lambda axis: axis.name or axis.ordinal))
        # Such as a mask that covers the cached tokens and the new ones.
        lengths = [i for i, group in enumerate(named) if not any(a.is_batch for a in group)]
        for total in lengths[:_MAX_RELATED]:
            rest = [index for index in lengths[:_MAX_RELATED] if index != total]
            for parts in itertools.combinations(rest, 2):
                yield Tie(named, ((total, parts, 0),))
        yield Tie(self._group(lambda axis: axis.ordinal))
        yield Tie(self._group(lambda axis: axis.rank - axis.position))
        yield Tie(self._group(lambda axis: None))
        for first, second in itertools.combinations(range(len(named))[:_MAX_RELATED], 2):
            yield Tie(named, ((second, (first,), 0),))
        for total, part in itertools.permutations(lengths[:_MAX_RELATED], 2):
            yield Tie(named, ((total, (part,), 1),))
        yield Tie(self._group(lambda axis: axis))


def total_stride(model: Graph) -> int:
    """By how much convolutions and pools shrink an input on its way through the main graph."""
    strides: dict[Value, int] = {}
    for node in model.nodes():
        own = 1 if node.op == "ConvTranspose" else max(node.attrs.get("strides") or [1])
        stride = own * max((strides.get(value, 1) for value in node.operands), default=1)
        strides |= dict.fromkeys(node.outputs, min(stride, _MAX_STRIDE))
    return max(strides.values(), default=1)


def _loosened(dims: Dims, loose: Dims) -> Dims:
    if len(loose) != len(dims):
        return dims
    return tuple(old if isinstance(new, int) else new for old, new in zip(loose, dims, strict=True))


def _dynamic_axes(name: str, dims: Dims) -> Iterator[Axis]:
    dynamic = [(i, dim) for i, dim in enumerate(dims) if not isinstance(dim, int) or dim < 0]
    for ordinal, (position, dim) in enumerate(dynamic):
        label = dim if isinstance(dim, str) and dim not in ("", "?") else None
        yield Axis(name, position, len(dims), ordinal, label)


def _written_sums(groups: tuple[Group, ...]) -> Iterator[tuple[int, tuple[int, ...], int]]:
    """Exporters write names such as `past + length` and `past + 1`."""
    index_of = {group[0].name: index for index, group in enumerate(groups)}
    for index, group in enumerate(groups):
        terms = [term.strip() for term in (group[0].name or "").split("+")]
        if len(terms) > 1 and all(term in index_of or term.isdecimal() for term in terms):
            parts = tuple(index_of[term] for term in terms if not term.isdecimal())
            yield index, parts, sum(int(term) for term in terms if term.isdecimal())
