"""Making what is expanded to a hard-coded size follow the inputs."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from itertools import permutations

import numpy as np

from graphmill.ir import Const, Graph, Node, Value
from graphmill.ir.builder import Builder
from graphmill.ir.dims import static
from graphmill.ir.editing import inherit
from graphmill.ir.graph import Author
from graphmill.passes.batching import layers
from graphmill.passes.batching.batch import followed
from graphmill.passes.batching.freeing import RULES
from graphmill.passes.batching.trail import Place

_EXPAND_OPSET, _RANGE_OPSET = 8, 11


class Expansions:
    """Each method says whether it changed the node. Results at the old shapes stay as they are."""

    def __init__(self, model: Graph, by: Author) -> None:
        self._model, self._by = model, by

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
    def _labels(self) -> dict[tuple[Value, int], dict[Value, Place]]:
        return {
            (value, axis): followed(self._model, {value: axis}).places
            for value in self._model.inputs
            for axis, size in enumerate(value.shape or ())
            if size != 0
        }

    def _origin(self, value: Value, axis: int) -> tuple[Value, int] | None:
        """The input and its axis that some later node needs this axis to equal."""
        own = followed(self._model, {value: axis + (value.rank or 0)}).places
        for partner, place in _partners(own):
            for label, places in self._labels.items():
                if places.get(partner) == place:
                    return label
        return None

    def _set(self, builder: Builder, node: Node, slot: int, new: Value) -> None:
        for staged in builder.commit([new], before=node, hint="sizes"):
            inherit(staged, [node], self._by.name)
        old = node.inputs[slot]
        node.set_input(slot, new)
        if old is not None and not old.is_used:
            old.graph.initializers.pop(old, None)


def _partners(places: dict[Value, Place]) -> Iterator[tuple[Value, Place]]:
    """Other operands, each with an axis that must be as long as the followed one."""
    for node in dict.fromkeys(user for value in places for user in value.users):
        is_concat = node.op == "Concat"
        if not is_concat and RULES.get(node.op) is not layers.elementwise:
            continue
        for own, other in permutations(node.operands, 2):
            if own not in places or places[own].is_merged or not own.shape or not other.shape:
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
