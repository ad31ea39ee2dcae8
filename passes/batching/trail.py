"""Where one axis of the inputs lies in each value, and the edits that let its size change.

The invariant: what belongs to entry n of that axis, in the edited model, is what the unedited
model computes for that entry. A value without a place is the same for all entries.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import TypeAlias

import numpy as np

from graphmill.ir import Const, Dim, Graph, Node, Shape, Value
from graphmill.ir.builder import Builder
from graphmill.ir.dims import static
from graphmill.passes import PassRefused


@dataclass(frozen=True)
class Place:
    """An axis of the size outer * entries * inner, as when a batch is merged with heads."""

    axis: int
    outer: Dim = 1
    inner: Dim = 1

    @property
    def is_merged(self) -> bool:
        return (self.outer, self.inner) != (1, 1)

    def at(self, axis: int) -> Place:
        return Place(axis, self.outer, self.inner)


class Editor(Builder):
    """Stages nodes that may depend on the new number of entries."""

    def __init__(self, graph: Graph, count: Value) -> None:
        super().__init__(graph)
        self.count = count
        """A vector of one element."""

    def sizes(self, fixed: Sequence[int], axis: int) -> Value:
        """These sizes, with one multiplied by the number of entries."""
        scaled = np.where(np.arange(len(fixed)) == axis, fixed, 0).astype(np.int64)
        rest = np.array(fixed, np.int64) - scaled
        if isinstance(self.count, Const):
            return self.const(scaled * self.count.array() + rest)
        return self.op.Add(self.op.Mul(self.count, scaled.tolist()), rest.tolist())

    def reshape(self, value: Value, shape: Sequence[int], axis: int) -> Value:
        return self.op.Reshape(value, [-1 if n == axis else size for n, size in enumerate(shape)])


Change: TypeAlias = Callable[[Editor, Value], Value]


@dataclass
class Trail:
    """Following edits nothing, so a refusal leaves the model as it is."""

    count: Dim
    """The number of entries that the model has now."""
    what: str = "batch"
    places: dict[Value, Place] = field(default_factory=dict)
    operand_edits: list[tuple[Node, int, Change]] = field(default_factory=list)
    replacements: dict[Node, Change] = field(default_factory=dict)
    """Each takes the node's first operand."""
    output_edits: dict[Value, Change] = field(default_factory=dict)
    anchors: set[str] = field(default_factory=set)
    """The operators that were reached on the axis that is their batch."""
    is_pinned: bool = False
    """Whether a constant target of a Reshape spells the number of entries."""

    def mixes(self, node: Node | None, how: str) -> PassRefused:
        return PassRefused(node, f"{how}, so the entries of the {self.what} axis would mix")

    def unproved(self, node: Node | None, why: str) -> PassRefused:
        problem = f"cannot prove that the entries of the {self.what} axis stay apart"
        return PassRefused(node, f"{problem}: {why}")

    def shape(self, node: Node | None, value: Value) -> Shape:
        if value.shape is None:
            raise self.unproved(node, f'the rank of "{value.name}" is unknown')
        return value.shape

    def fixed(self, node: Node | None, sizes: Sequence[Dim]) -> tuple[int, ...]:
        if (numbers := static(sizes)) is None or 0 in numbers:
            raise self.unproved(node, "other sizes are dynamic here; fix them with --input-shape")
        return numbers

    def ints(self, node: Node, parameter: str, default: Sequence[int] = ()) -> tuple[int, ...]:
        if (numbers := node.ints(parameter, default)) is None:
            raise self.unproved(node, f"only a run can tell its {parameter}")
        return numbers

    def only(self, node: Node, slot: int = 0) -> Place:
        """The place in this operand, where no other may have one."""
        for other, value in enumerate(node.inputs):
            if other != slot and value in self.places:
                raise self.unproved(node, f"its input {other} differs between them")
        return self.places[operand(node, slot)]

    def give(self, node: Node, place: Place) -> None:
        self.places.update(dict.fromkeys(node.outputs, place))

    def edit(self, node: Node, slot: int, change: Change) -> None:
        self.operand_edits.append((node, slot, change))

    def whole(self, node: Node, value: Value, axis: int) -> Place:
        """The place on this axis of a value, with the entries outermost."""
        return Place(axis, 1, self.shape(node, value)[axis] if self.count == 1 else 1)

    def require(self, node: Node, slot: int, place: Place) -> None:
        """Have an operand carry the entries in this place, and at full size."""
        value = operand(node, slot)
        if value not in self.places:
            self._repeat(node, slot, place)
        elif self.places[value] != place:
            self.edit(node, slot, self.move(node, value, place))

    def move(self, node: Node | None, value: Value, new: Place) -> Change:
        """At one entry, a Reshape may have stood for a Transpose or have chosen another 1."""
        old = self.places[value]
        if self.count != 1:
            raise self.mixes(node, f'"{value.name}" has them on axis {old.axis}, not {new.axis}')
        shape = self.fixed(node, self.shape(node, value))
        outers = self.fixed(node, [old.outer, new.outer])
        before, after = prod(shape[: old.axis]) * outers[0], prod(shape[: new.axis]) * outers[1]

        def change(e: Editor, x: Value) -> Value:
            if before != after and before > 1:
                x = e.op.Reshape(x, [before, -1, prod(shape) // before])
                x = e.op.Transpose(x, perm=[1, 0, 2])
            if before != after and after > 1:
                x = e.op.Reshape(x, [-1, after, prod(shape) // after])
                x = e.op.Transpose(x, perm=[1, 0, 2])
            return e.reshape(x, shape, new.axis)

        return change

    def _repeat(self, node: Node, slot: int, place: Place) -> None:
        value = operand(node, slot)
        shape = self.shape(node, value)
        outer, count, inner = self.fixed(node, [place.outer, self.count, place.inner])
        if shape[place.axis] != outer * count * inner:
            raise self.unproved(node, f'"{value.name}" has another size on axis {place.axis}')
        if count > 1 and not _is_uniform(value, place.axis, (outer, count, inner)):
            raise self.mixes(node, f'"{value.name}" may differ along axis {place.axis}')
        first = np.arange(outer * count * inner).reshape(outer, count, inner)[:, :1]

        def change(e: Editor, x: Value) -> Value:
            if shape[place.axis] == 1 and node.opset >= 8:
                return e.op.Expand(x, e.sizes([1] * len(shape), place.axis))
            index = e.op.Tile(e.const(first.astype(np.int64)), e.sizes([1, 1, 1], 1))
            return e.op.Gather(x, e.op.Reshape(index, [-1]), axis=place.axis)

        self.edit(node, slot, change)


def operand(node: Node, slot: int) -> Value:
    value = node.inputs[slot]
    assert value is not None
    return value


def _is_uniform(value: Value, axis: int, factors: tuple[int, int, int]) -> bool:
    """Whether the value is the same for each index of the middle factor of an axis."""
    if isinstance(value, Const):
        rows = value.array().reshape(prod(value.shape[:axis]) * factors[0], factors[1], -1)
        return all(np.array_equal(rows[:, 0], rows[:, n]) for n in range(1, factors[1]))
    if node := value.produced_by("Expand"):
        shape, back = operand(node, 0).shape, axis - len(value.shape or ())
        return shape is not None and (len(shape) < -back or shape[back] == 1)
    return value.produced_by("ConstantOfShape") is not None
