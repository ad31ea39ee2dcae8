"""Finding the nodes that change their layout together."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from graphlib import TopologicalSorter
from typing import TypeAlias

from graphmill.ir import Graph, Node, Value
from graphmill.ir.schemas import VIEW_OPS
from graphmill.passes.layout.rearrangement import Perm, is_identity, moves_data
from graphmill.passes.layout.sinking.frames import Frame, frame_of, is_single, order_of
from graphmill.passes.layout.sinking.values import byte_estimate, is_weight, origin

_MOST_VISITS = 8
"""How many permutations are tried on a node in one sweep. This keeps the time linear."""
MAX_USES = 512
"""A value with more keeps its layout, or each region around it would count them all."""


@dataclass(frozen=True)
class Move:
    """A node's frame, and the permutation that it gets."""

    frame: Frame
    perm: Perm

    def input_order(self, slot: int) -> Perm:
        return order_of(self.frame.inputs[slot], self.perm)

    @property
    def output_order(self) -> Perm:
        return order_of(self.frame.output, self.perm)


Region: TypeAlias = dict[Node, Move]


def data_of(node: Node, move: Move) -> Iterator[tuple[int, Value]]:
    """The operands whose layout matters."""
    for slot in move.frame.inputs:
        if (value := node.inputs[slot]) is not None and not is_single(value):
            yield slot, value


class Explorer:
    """Grows regions in one graph, and none of them twice."""

    def __init__(self, graph: Graph, is_fixed: Callable[[Node], bool]) -> None:
        self._graph, self._is_fixed = graph, is_fixed
        self._frames: dict[Node, Frame | None] = {}
        self._seen: set[tuple[Node, Perm]] = set()
        self._visits: Counter[Node] = Counter()

    def grow(self, value: Value, order: Perm) -> Region:
        """All that would change with this value, if it were transposed so."""
        pending = list(self._around(value, order))
        if all((node, move.perm) in self._seen for node, move in pending):
            return {}
        region: Region = {}
        reached = {value}
        for node, move in pending:
            if node in region:
                continue
            self._seen.add((node, move.perm))
            self._visits[node] += 1
            if self._visits[node] > _MOST_VISITS:
                return {}
            region[node] = move
            for other, wanted in _neighbours(node, move):
                if other not in reached:
                    reached.add(other)
                    pending += self._around(other, wanted)
        return region

    def _around(self, value: Value, order: Perm) -> Iterator[tuple[Node, Move]]:
        if is_identity(order) or is_weight(value) or len(value.uses) > MAX_USES:
            return
        ends: list[tuple[Node, int | None]] = [*value.uses]
        if value.producer:
            ends.append((value.producer, None))
        for node, slot in ends:
            if frame := self._frame(node):
                axes = frame.output if slot is None else frame.inputs.get(slot)
                if axes is not None and frame.allows(perm := frame.lift(axes, order)):
                    yield node, Move(frame, perm)

    def _frame(self, node: Node) -> Frame | None:
        if node not in self._frames:
            frame = frame_of(node) if node.graph is self._graph else None
            self._frames[node] = None if frame is None or self._is_fixed(node) else frame
        return self._frames[node]


def _neighbours(node: Node, move: Move) -> Iterator[tuple[Value, Perm]]:
    for value in node.outputs:
        yield value, move.output_order
    for slot, value in data_of(node, move):
        order, shape = move.input_order(slot), value.shape or ()
        # A mask that many regions share would make one of them, and a view adapts it for free.
        is_mask = move.frame.broadcasts and shape != node.output.shape and not value.only_user
        if not is_mask or moves_data(shape, order):
            yield value, order


def parts(region: Region) -> list[Region]:
    """The region, and the parts of it that lie after, before and between its Transposes.

    A Concat of many inputs or a Split into many outputs is better left out. Each part is in
    topological order, and the smallest comes first.
    """
    sources = {node: _sources(node, move) for node, move in region.items()}
    feeders = {
        node: [
            maker for value in values if (maker := origin(value, node.graph)[0].producer) in region
        ]
        for node, values in sources.items()
    }
    order = [node for node in TopologicalSorter(feeders).static_order() if node]
    after: set[Node] = set()
    for node in order:
        if any(v.produced_by("Transpose") or v.producer in after for v in sources[node]):
            after.add(node)
    before: set[Node] = set()
    for node in reversed(order):
        users = (user for value in node.outputs for user, _ in value.uses)
        if any(user.op == "Transpose" or user in before for user in users):
            before.add(node)
    found: list[Region] = []
    for members in (after & before, after, before, set(order)):
        part = _peeled({node: region[node] for node in order if node in members}, sources)
        if part and all(part.keys() != other.keys() for other in found):
            found.append(part)
    return sorted(found, key=len)


def _sources(node: Node, move: Move) -> list[Value]:
    return [value for _, value in data_of(node, move) if not is_weight(value)]


def _peeled(region: Region, sources: dict[Node, list[Value]]) -> Region:
    """Without the nodes that gain nothing, and that the runtime fuses with one outside."""
    for node in list(region):
        match sources[node]:
            case [x] if x.only_user and x.producer not in region and not x.produced_by("Transpose"):
                frame = region[node].frame
                is_simple = len(node.outputs) == 1 and x.shape == node.output.shape
                if x.produced_by(*VIEW_OPS) and not _moves_output(node, region[node]):
                    continue
                if is_simple and not frame.lists and byte_estimate(node.output) <= byte_estimate(x):
                    del region[node]
    for node in [node for node in region if node.op == "DequantizeLinear"]:
        free = ("Transpose", *(() if _moves_output(node, region[node]) else VIEW_OPS))
        if not any(user in region or user.op in free for user in node.output.users):
            del region[node]
    return region


def _moves_output(node: Node, move: Move) -> bool:
    return moves_data(node.output.shape or (), move.output_order)
