"""When a model's activations live, the most bytes that they hold, and the buffers they share."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from graphmill.ir.graph import Graph
from graphmill.ir.node import Node
from graphmill.ir.sizing import Sizing
from graphmill.ir.value import Const, Value


class Peak(NamedTuple):
    bytes: int
    node: str | None
    """The first node at which that many are live."""
    assumed: dict[str, int]
    """The dynamic sizes of the inputs for which this holds."""
    unsized: list[Value]
    """The activations that are left out."""


class Registers(NamedTuple):
    sizes: list[int]
    """The bytes of each buffer."""
    assigned: dict[Value, int]
    """Each activation's buffer."""


def find_peak(model: Graph, sizing: Sizing) -> Peak:
    live = most = 0
    place: Node | None = None
    unsized = []
    for value, begins in _lifetimes(model):
        if (size := sizing.nbytes(value)) is None:
            if begins:
                unsized.append(value)
            continue
        live += size if begins else -size
        if live > most:
            most, place = live, value.producer
    return Peak(most, place.label if place else None, sizing.assumed, unsized)


def assign_registers(model: Graph, sizing: Sizing) -> Registers:
    """A linear scan: each value takes the smallest free buffer that fits, or else a new one."""
    sizes: list[int] = []
    assigned: dict[Value, int] = {}
    free: dict[int, list[int]] = defaultdict(list)
    free_sizes: list[int] = []
    for value, begins in _lifetimes(model):
        if (size := sizing.nbytes(value)) is None:
            continue
        if not begins:
            capacity = sizes[assigned[value]]
            if not free[capacity]:
                insort(free_sizes, capacity)
            free[capacity].append(assigned[value])
        elif (index := bisect_left(free_sizes, size)) < len(free_sizes):
            fitting = free[free_sizes[index]]
            assigned[value] = fitting.pop()
            if not fitting:
                del free_sizes[index]
        else:
            assigned[value] = len(sizes)
            sizes.append(size)
    return Registers(sizes, assigned)


def _lifetimes(graph: Graph) -> Iterator[tuple[Value, bool]]:
    """Each activation twice, in the order of a run: with True as it begins, with False as it ends.

    A node's outputs begin before its bodies run, and what it reads or captures ends after them.
    """
    nodes = graph.nodes()
    last_user: dict[Value, Node | None] = {}
    for node in nodes:
        for value in node.reads():
            if value in last_user:
                last_user[value] = node
        for value in node.outputs:
            if value.name and not isinstance(value, Const):
                last_user[value] = node
    for value in graph.outputs:
        if value in last_user:
            last_user[value] = None
    ending: dict[Node | None, list[tuple[Value, bool]]] = defaultdict(list)
    for value, user in last_user.items():
        ending[user].append((value, False))

    for node in nodes:
        for value in node.outputs:
            if value in last_user:
                yield value, True
        for body in node.bodies:
            yield from _lifetimes(body)
        yield from ending.get(node, ())
    yield from ending[None]
