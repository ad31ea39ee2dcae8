"""What the Transposes on a region's border cost, as it is and in its new layout."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from graphmill.ir import Const, Graph, Node, Value
from graphmill.ir.schemas import VIEW_OPS
from graphmill.passes.layout.rearrangement import (
    Perm,
    compose,
    inverse,
    moves_data,
    permuted,
)
from graphmill.passes.layout.sinking.frames import is_single, padding_of
from graphmill.passes.layout.sinking.regions import MAX_USES, Region, data_of
from graphmill.passes.layout.sinking.values import byte_estimate, is_weight, layouts, origin
from graphmill.passes.layout.weights import absorbs


class Cost(NamedTuple):
    """Compared in this order."""

    nodes: int = 0
    separations: int = 0
    """Transposes between an operator and the QuantizeLinear or DequantizeLinear of its own."""
    bytes: int = 0


def change_in_cost(graph: Graph, region: Region) -> Cost | None:
    """Negative if the new layout is better. None if it adds nodes or separations."""
    roots: dict[Value, None] = {}
    paddings = set()
    gathers = 0
    for node, move in region.items():
        lists = [node.input(name) for name in move.frame.lists]
        gathers += sum(value is not None and not isinstance(value, Const) for value in lists)
        for slot, value in data_of(node, move):
            if not is_weight(value):
                roots[origin(value, graph)[0]] = None
                if axes := padding_of(move.frame, slot, value, move.perm):
                    paddings.add((value, move.input_order(slot), axes))
    roots |= {value: None for node in region for value in node.outputs}
    if any(len(root.uses) > MAX_USES + 2 * len(region) for root in roots):
        return None
    transposed = (root for root in roots if any(user.op == "Transpose" for user, _ in root.uses))
    now = _total(cost for root in transposed for cost in _costs(graph, root, {}))
    then = Cost(gathers + len(paddings))
    for root in roots:
        for cost in _costs(graph, root, region):
            then = _total([then, cost])
        if then.nodes > now.nodes or then.separations > now.separations:
            return None
    return Cost(*(new - old for new, old in zip(then, now, strict=True)))


def _total(costs: Iterable[Cost]) -> Cost:
    return Cost(*map(sum, zip(*costs, strict=True)))


def _costs(graph: Graph, root: Value, region: Region) -> list[Cost]:
    """One Transpose for each other layout in which the value is read."""
    if is_single(root):
        return []
    readers: dict[Perm, list[Node | None]] = defaultdict(list)
    for value, perm in layouts(root, graph):
        if value.is_output:
            readers[perm].append(None)
        for user, slot in value.uses:
            move = region.get(user)
            if move and slot in move.frame.inputs:
                readers[compose(perm, move.input_order(slot))].append(user)
            elif user.op != "Transpose" or user.graph is not graph:
                readers[perm].append(user)
    move = region.get(root.producer) if root.producer else None
    made = move.output_order if move else tuple(range(root.rank or 0))
    is_only = len(readers) == 1
    return [
        _transpose_cost(root, made, wanted, users, is_only)
        for wanted, users in readers.items()
        if wanted != made
    ]


def _transpose_cost(
    root: Value, made: Perm, wanted: Perm, users: list[Node | None], is_only: bool
) -> Cost:
    shape, perm = permuted(root.shape or (), made), compose(inverse(made), wanted)
    reader = users[0] if len(users) == 1 else None
    moves = moves_data(shape, perm)
    if moves:
        vanishes = reader is not None and absorbs(reader, shape, perm)
    else:
        after_view = is_only and root.produced_by(*VIEW_OPS) is not None
        vanishes = after_view or (reader is not None and reader.op in VIEW_OPS)
    if vanishes:
        return Cost()
    dequantized = root.produced_by("DequantizeLinear") and any(users)
    quantized = root.producer and any(user and user.op == "QuantizeLinear" for user in users)
    return Cost(1, bool(dequantized) + bool(quantized), byte_estimate(root) if moves else 0)
