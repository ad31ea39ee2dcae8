"""Making what is expanded to a hard-coded size follow the inputs."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from heapq import heappop, heappush
from itertools import islice

import numpy as np

from graphmill.ir import Const, Graph, Node, Value
from graphmill.ir.builder import Builder
from graphmill.ir.dims import static
from graphmill.ir.editing import inherit
from graphmill.ir.graph import Author
from graphmill.passes import PassRefused
from graphmill.passes.batching import layers
from graphmill.passes.batching.freeing import RULES, step
from graphmill.passes.batching.trail import Place, Trail

_EXPAND_OPSET, _RANGE_OPSET = 8, 11
_HORIZON = 100
"""How many nodes after an Expand are asked what its sizes have to equal."""


class Expansions:
    """Each method says whether it changed the node. Results at the old shapes stay as they are."""

    def __init__(self, model: Graph, by: Author) -> None:
        self._model, self._by = model, by
        self._positions = {node: position for position, node in enumerate(model.nodes())}

    def free(self, node: Node) -> bool:
        if node.op == "Expand":
            return self._free_expand(node)
        if node.op in ("GRU", "LSTM", "RNN") and node.opset >= _EXPAND_OPSET:
            return self._free_state(node, 5) | self._free_state(node, 6)
        return False

    def _free_state(self, node: Node, slot: int) -> bool:
        state, axis = node.input(slot), 0 if node.has("layout") and node.attrs.int("layout") else 1
        if not isinstance(state, Const) or len(state.shape) != 3 or 0 in state.shape:
            return False
        row = state.array().take([0], axis)
        if not (state.array() == row).all():
            return False
        b = Builder(self._model)
        sizes = [_ints(b, 1)] * 3
        sizes[axis] = b.op.Gather(b.op.Shape(node.operands[0]), [axis])
        self._set(b, node, slot, b.op.Expand(b.const(row), b.op.Concat(*sizes, axis=0)))
        return True

    def _free_expand(self, node: Node) -> bool:
        """Axes count from the end here, as broadcasting aligns them."""
        data, target = node.operands
        had, asked = static(data.shape), static(target.elements)
        if had is None or not asked or static(node.output.shape) is None:
            return False
        axes = range(-len(asked), 0)
        kept = [n for n in axes if -n <= len(had) and had[n] == asked[n] > 1]
        ramp = next((n for n in kept if node.opset >= _RANGE_OPSET and _counts(data, n)), None)
        is_spelled = isinstance(target, Const)
        is_freed = is_spelled and self._free_target(node, asked, kept, ramp)
        if ramp is None or isinstance(node.operands[1], Const):
            return is_freed
        if is_spelled and self._origin(node.output, ramp) is None:
            return is_freed
        b = Builder(self._model)
        zero, one, slot = (b.const(np.array(n, np.int64)) for n in (0, 1, len(asked) + ramp))
        counted = b.op.Range(zero, b.op.Gather(node.operands[1], slot), one)
        shaped = b.op.Reshape(counted, [-1 if size > 1 else 1 for size in had])
        self._set(b, node, 0, b.op.Cast(shaped, to=int(data.dtype)))
        return True

    def _free_target(
        self, node: Node, asked: tuple[int, ...], kept: list[int], ramp: int | None
    ) -> bool:
        """An entry that repeats the operand's size becomes 1, which keeps any size."""
        copied = [] if isinstance(node.operands[0], Const) else kept
        axes = range(-len(asked), 0)
        origins = {n: self._origin(node.output, n) for n in axes if n not in kept or n == ramp}
        numbers = [1 if n in copied else asked[n] for n in axes]
        if not copied and not any(origins.values()):
            return False
        b = Builder(self._model)
        if any(origins.values()):
            sizes = [
                b.op.Gather(b.op.Shape(origin[0]), [origin[1]])
                if (origin := origins.get(n))
                else _ints(b, numbers[n])
                for n in axes
            ]
            self._set(b, node, 1, b.op.Concat(*sizes, axis=0))
        else:
            self._set(b, node, 1, _ints(b, *numbers))
        return True

    @cached_property
    def _labels(self) -> dict[tuple[Value, Place], tuple[Value, int]]:
        """For each axis that comes from the inputs, the first input and its axis."""
        labels: dict[tuple[Value, Place], tuple[Value, int]] = {}
        for value in self._model.inputs:
            for axis in (axis for axis, size in enumerate(value.shape or ()) if size != 0):
                trail = _trail_from(value, axis)
                deque(self._reached(trail), maxlen=0)
                for place in trail.places.items():
                    labels.setdefault(place, (value, axis))
        return labels

    def _origin(self, value: Value, axis: int) -> tuple[Value, int] | None:
        """The input and its axis that some later node needs this axis to equal."""
        trail = _trail_from(value, axis + (value.rank or 0))
        for node in islice(self._reached(trail), _HORIZON):
            for partner in _partners(node, trail.places):
                if label := self._labels.get(partner):
                    return label
        return None

    def _reached(self, trail: Trail) -> Iterator[Node]:
        """Follow the trail through the nodes that read it, in the graph's order."""
        queue: list[tuple[int, Node]] = []
        seen: set[Node] = set()
        values: Sequence[Value] = list(trail.places)
        while True:
            for user in (u for value in values if value in trail.places for u in value.users):
                if user not in seen and user in self._positions:
                    seen.add(user)
                    heappush(queue, (self._positions[user], user))
            if not queue:
                return
            yield (node := heappop(queue)[1])
            with suppress(PassRefused):
                step(trail, node)
            values = node.outputs

    def _set(self, builder: Builder, node: Node, slot: int, new: Value) -> None:
        for staged in builder.commit([new], before=node, hint="sizes"):
            inherit(staged, [node], self._by.name)
        old = node.inputs[slot]
        node.set_input(slot, new)
        if old is not None and not old.is_used:
            old.graph.initializers.pop(old, None)


def _trail_from(value: Value, axis: int) -> Trail:
    return Trail((value.shape or ())[axis], places={value: Place(axis)})


def _partners(node: Node, places: dict[Value, Place]) -> Iterator[tuple[Value, Place]]:
    """Other operands, each with an axis that must be as long as the followed one."""
    is_concat = node.op == "Concat"
    if not is_concat and RULES.get(node.op) is not layers.elementwise:
        return
    for own in (value for value in node.operands if value in places):
        for other in node.operands:
            if other is own or places[own].is_merged or not own.shape or not other.shape:
                continue
            axis, size = places[own].axis, own.shape[places[own].axis]
            aligned = axis + len(other.shape) - len(own.shape)
            is_bound = axis != node.attrs.int("axis") % len(own.shape) if is_concat else size != 1
            if is_bound and aligned >= 0 and other.shape[aligned] == size:
                yield other, Place(aligned)


def _counts(value: Value, axis: int) -> bool:
    """Whether it is the constant 0..n-1 along this axis, with no other axis longer than 1."""
    if not isinstance(value, Const) or value.array().dtype.kind not in "iuf":
        return False
    return np.array_equal(value.array().ravel(), np.arange(value.shape[axis]))


def _ints(builder: Builder, *numbers: int) -> Value:
    return builder.const(np.array(numbers, np.int64))
