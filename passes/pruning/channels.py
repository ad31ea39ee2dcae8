"""What is known of the channels of a value, and which of them can only go together."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from numpy.typing import NDArray

from graphmill.ir import Array, Dim, Node, Value
from graphmill.passes import Decline

if TYPE_CHECKING:
    from graphmill.passes.pruning.cutting import Cutter

Flags: TypeAlias = NDArray[np.bool_]
Ids: TypeAlias = NDArray[np.intp]

PINNED = 0
"""The id of the channels that no layer can drop, such as those of an input."""


@dataclass(frozen=True)
class Channels:
    """The indices along one axis of a value. Each array has an entry for each of them."""

    axis: int
    ids: Ids
    """The filter that a channel comes from."""
    dead: Flags
    """Whether all elements of a channel are one known number."""
    numbers: Array
    """That number, in the value's type. It means nothing for a live channel."""

    @property
    def zero(self) -> Flags:
        return self.dead & np.equal(self.numbers, 0).astype(np.bool_)

    def where(self, still_dead: Flags | bool) -> Channels:
        return replace(self, dead=self.dead & still_dead)

    def take(self, indices: Ids) -> Channels:
        return Channels(self.axis, self.ids[indices], self.dead[indices], self.numbers[indices])


@dataclass(frozen=True)
class Crossing:
    """How channels get through a node."""

    output: Channels
    slots: Sequence[int] = (0,)
    """The inputs that may lose channels. All others keep theirs."""
    edit: Callable[[Cutter], None] | None = None
    """Adapts the node's constants and attributes, once it is settled what goes."""


class Ledger:
    """The channels of all values. Filters that are tied form a set, which goes or stays whole."""

    def __init__(self) -> None:
        self.channels: dict[Value, Channels] = {}
        self.obstacles: list[tuple[Node, str]] = []
        """The nodes that keep a dead channel, each with its reason."""
        self._parents = [PINNED]

    def new_ids(self, count: int) -> Ids:
        first = len(self._parents)
        self._parents += range(first, first + count)
        return np.arange(first, first + count)

    def data_of(self, node: Node, axis: int | None = None) -> Channels:
        """The channels of a node's first input, which must lie on `axis` if that is given."""
        channels = self.channels.get(node.operands[0])
        if channels is None or axis not in (None, channels.axis):
            raise Decline("the channels are not on the operator's channel axis")
        return channels

    def tie(self, left: Ids, right: Ids) -> None:
        for one, other in zip(left.tolist(), right.tolist(), strict=True):
            low, high = sorted((self._root(one), self._root(other)))
            self._parents[high] = low

    def pin(self, node: Node, reason: str, channels: Channels, which: Flags | bool = True) -> None:
        """Keep these channels, and all that they are tied to."""
        kept = channels.ids[np.broadcast_to(which, channels.ids.shape)]
        self.keep(kept)
        if (channels.dead & which).any():
            self.obstacles.append((node, reason))

    def keep(self, ids: Ids) -> None:
        self.tie(ids, np.full_like(ids, PINNED))

    def sets(self) -> Ids:
        """For each id, the lowest one that it is tied to."""
        return np.array([self._root(one) for one in range(len(self._parents))], np.intp)

    def _root(self, one: int) -> int:
        parents = self._parents
        while parents[one] != one:
            parents[one] = parents[parents[one]]
            one = parents[one]
        return one


def shape_of(value: Value) -> tuple[Dim, ...]:
    if value.shape is None:
        raise Decline("rank is unknown")
    return value.shape


def along(array: Array, axis: int, rank: int) -> Array:
    """A vector as a tensor of this rank, in which all other axes have size 1."""
    return array.reshape([-1 if index == axis else 1 for index in range(rank)])
