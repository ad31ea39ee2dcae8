"""Graphs: a model's main graph, the bodies of its control flow, and those of its functions."""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol

from graphmill.ir import editing
from graphmill.ir.errors import ModelError
from graphmill.ir.header import Header
from graphmill.ir.ledger import active_ledger
from graphmill.ir.names import Names
from graphmill.ir.node import Node
from graphmill.ir.tensor import Tensor
from graphmill.ir.types import Declared
from graphmill.ir.value import Const, Value


@dataclass(frozen=True, eq=False)
class Port:
    """A place in a graph's interface. What it declares stays when its value is replaced."""

    value: Value
    declared: Declared | None = None
    doc: str = ""
    metadata: dict[str, str] = field(default_factory=dict)


class Author(Protocol):
    """The pass or rule that makes a change."""

    @property
    def name(self) -> str: ...


class Graph:
    """Nodes in topological order. A model is its main graph, the one without an owner."""

    def __init__(self, header: Header, name: str = "") -> None:
        self.header = header
        self.name = name
        self.doc = ""
        self.metadata: dict[str, str] = {}
        self.extra: dict[str, Any] = {}
        """Fields of the file's graph that the IR has no use for, as JSON."""
        self.owner: Node | None = None
        """The If, Loop or Scan whose body this is."""
        self.input_ports: tuple[Port, ...] = ()
        self.initializers: dict[Value, None] = {}
        """Constants and sparse initializers. One that a caller may replace is an input instead."""
        self.has_history = True
        """False from `forget_history` on, which need not be repeated until a pass edits."""
        self._ports: list[Port] = []
        self._slots: dict[Value, list[int]] = {}
        """Where each output stands in `_ports`."""
        self._first: Node | None = None
        self._last: Node | None = None
        self._count = 0
        self._names: Names | None = None

    def __repr__(self) -> str:
        return f"<Graph {self.name!r} with {self._count} nodes>"

    @property
    def root(self) -> Graph:
        return self if self.owner is None else self.owner.graph.root

    @property
    def inputs(self) -> list[Value]:
        return [port.value for port in self.input_ports]

    @property
    def outputs(self) -> list[Value]:
        return [port.value for port in self.output_ports]

    @cached_property
    def output_ports(self) -> tuple[Port, ...]:
        return tuple(self._ports)

    @property
    def first(self) -> Node | None:
        return self._first

    def ports_of(self, output: Value) -> list[Port]:
        return [self._ports[slot] for slot in self._slots.get(output, ())]

    def nodes(self) -> list[Node]:
        """This graph's own nodes as they are now. Check `is_live` after removing later ones."""
        nodes, node = [], self._first
        while node is not None:
            nodes.append(node)
            node = node.next
        return nodes

    def walk(self) -> Iterator[Node]:
        """All nodes at any depth, each before those of its bodies."""
        for node in self.nodes():
            yield node
            for body in node.bodies:
                yield from body.walk()

    def graphs(self) -> Iterator[Graph]:
        """This graph, then the bodies at any depth. Local functions are not among them."""
        yield self
        for node in self.nodes():
            for body in node.bodies:
                yield from body.graphs()

    def values(self) -> Iterator[Value]:
        """The values that this graph itself defines."""
        yield from self.inputs
        yield from self.initializers
        for node in self.nodes():
            yield from (value for value in node.outputs if value.name)

    def set_inputs(self, ports: Iterable[Port]) -> None:
        self.input_ports = tuple(ports)
        self.mark_stale()

    def set_outputs(self, ports: Iterable[Port]) -> None:
        for port in self._ports:
            port.value.output_of.remove(self)
        self._ports, self._slots = list(ports), {}
        for slot, port in enumerate(self._ports):
            self._place_output(port, slot)
        self._outputs_changed()

    def swap_output(self, old: Value, new: Value) -> None:
        """Costs the same however many outputs there are."""
        for slot in self._slots.pop(old):
            old.output_of.remove(self)
            self._place_output(replace(self._ports[slot], value=new), slot)
        self._outputs_changed()

    def _place_output(self, port: Port, slot: int) -> None:
        self._ports[slot] = port
        self._slots.setdefault(port.value, []).append(slot)
        port.value.output_of.append(self)

    def _outputs_changed(self) -> None:
        vars(self).pop("output_ports", None)
        self.mark_stale()

    def mark_stale(self) -> None:
        """Have shape inference look at the owner again, whose outputs depend on this body."""
        if self.owner is not None:
            self.owner.mark_stale()

    def fresh_name(self, hint: str) -> str:
        """A name that no node or value of the model has: the hint, or it with `_2`, `_3`."""
        root = self.root
        if root._names is None:
            root._names = Names(root)
        return root._names.fresh(hint)

    def constant(self, tensor: Tensor, hint: str = "const") -> Const:
        """Add an initializer. It goes to the main graph, where every body can read it."""
        value = Const(self.root, self.fresh_name(hint), tensor)
        value.graph.initializers[value] = None
        return value

    def insert(self, node: Node, before: Node | None = None) -> None:
        """Add a node, by default at the end. It may be one that was removed from another graph."""
        node.graph = self
        for value in node.outputs:
            value.graph = self
        self._link(node, before)
        node.is_live = True
        node.link_inputs()
        node.mark_stale()

    def remove(self, node: Node) -> None:
        """Take a node out. Its bodies still count as users of what they capture: see `discard`."""
        if ledger := active_ledger():
            ledger.removing(node)
        self._unlink(node)
        node.unlink_inputs()
        node.is_live = False
        self.mark_stale()

    def replace(self, node: Node, values: Sequence[Value | None], *, by: Author) -> None:
        """Make the users of a node's outputs read these values, and remove what is then dead.

        None stands for an output that nothing uses. The interface keeps its names.
        """
        pairs = [(old, new) for old, new in zip(node.outputs, values, strict=True) if new]
        editing.substitute(pairs, by=by.name)
        editing.remove_dead([node])

    def sort(self) -> bool:
        """Restore topological order, moving as little as possible. True if anything moved."""
        nodes = self.nodes()
        position = {node: index for index, node in enumerate(nodes)}
        waiting = [0] * len(nodes)
        followers: list[list[int]] = [[] for _ in nodes]
        for index, node in enumerate(nodes):
            for value in node.reads():
                if value.producer is not None and value.producer in position:
                    waiting[index] += 1
                    followers[position[value.producer]].append(index)
        ready = [index for index, count in enumerate(waiting) if not count]
        order = []
        while ready:
            order.append(nodes[index := heapq.heappop(ready)])
            for follower in followers[index]:
                waiting[follower] -= 1
                if not waiting[follower]:
                    heapq.heappush(ready, follower)
        if len(order) < len(nodes):
            stuck = next(node for node, count in zip(nodes, waiting, strict=True) if count)
            raise ModelError(f'the graph has a cycle at or before node "{stuck.label}"')
        if order == nodes:
            return False
        self._first, self._last, self._count = None, None, 0
        for node in order:
            self._link(node, None)
        return True

    def forget_history(self) -> None:
        """Drop what the tables do not hold: the order in which uses came and names were taken.

        A pass then does the same to this model as to one that was saved and loaded.
        """
        self.has_history = False
        nodes: list[Node] = []
        for root in (self, *(function.body for function in self.header.functions.values())):
            root._names = None
            nodes += root.walk()
        for node in nodes:
            for value in node.inputs:
                if value is not None and value.uses:
                    value.uses = {}
        for node in nodes:
            node.link_inputs()

    def _link(self, node: Node, before: Node | None) -> None:
        node.previous, node.next = self._last if before is None else before.previous, before
        self._join(node.previous, node)
        self._join(node, before)
        self._count += 1

    def _unlink(self, node: Node) -> None:
        self._join(node.previous, node.next)
        node.previous = node.next = None
        self._count -= 1

    def _join(self, left: Node | None, right: Node | None) -> None:
        if left is None:
            self._first = right
        else:
            left.next = right
        if right is None:
            self._last = left
        else:
            right.previous = left
