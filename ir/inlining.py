"""Copying a body or a local function into the graph around a node."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace

from graphmill.ir import editing
from graphmill.ir.attributes import Attr, AttrKind
from graphmill.ir.graph import Graph, Port
from graphmill.ir.inference import refresh_node
from graphmill.ir.inference.interface import initial_type
from graphmill.ir.ledger import active_ledger
from graphmill.ir.node import Node
from graphmill.ir.value import Const, Value


class Inliner:
    """Replaces a node with copies of a body: `copy` once or for each iteration, then `finish`.

    The copies stand before the node and inherit its provenance. They share the body's initializers.
    """

    def __init__(
        self,
        node: Node,
        *,
        by: str,
        rename: Callable[[str], str] | None = None,
        attributes: Mapping[str, Attr | None] | None = None,
    ) -> None:
        """`rename` names the copies, by default afresh. `attributes` are those of a call."""
        self._node = node
        self._by = by
        self._rename = rename or node.graph.fresh_name
        self._attributes = attributes or {}
        self._copies: dict[Value, Value | None] = {}
        self._made: list[Node] = []
        self._shared: list[Value] = []

    def copy(self, body: Graph, arguments: Sequence[Value | None] = ()) -> list[Value | None]:
        """Insert the body's nodes, typed, and return its outputs. None is a value left out."""
        graph = self._node.graph
        self._copies |= dict.fromkeys(body.inputs)
        self._copies |= zip(body.inputs, arguments, strict=False)
        for value in body.initializers:
            if value not in self._copies:
                self._shared.append(self._initializer(value, graph))
        for node in body.nodes():
            self._made.append(self._copy_node(node, graph, before=self._node))
        for port in body.output_ports:
            if (result := self._copies.get(port.value)) and _needs_declaration(result):
                result.declared = result.declared or port.declared
        for copy in self._made[len(self._made) - len(body.nodes()) :]:
            refresh_node(copy)
        return [self._copies.get(value, value) for value in body.outputs]

    def finish(self, results: Sequence[Value | None]) -> list[Node]:
        """Put the results in the place of the node's outputs, and return the copies that stay."""
        made = set(self._made)
        for old, new in zip(self._node.outputs, results, strict=False):
            if new is None or not old.is_used:
                continue
            if new.producer in made and not new.is_output:
                new.name = old.name
                if _needs_declaration(new):
                    new.declared = new.declared or old.declared
            editing.substitute([(old, new)], by=self._by)
        # A node without outputs is there for its effect.
        editing.remove_dead([*(node for node in self._made if node.outputs), self._node])
        for value in self._shared:
            if not value.is_used:
                value.graph.initializers.pop(value, None)
        return [node for node in self._made if node.is_live]

    def _name(self, name: str) -> str:
        return name and self._rename(name)

    def _initializer(self, value: Value, graph: Graph) -> Value:
        if isinstance(value, Const):
            copy: Value = Const(graph, self._name(value.name), value.tensor)
        else:
            copy = Value(graph, self._name(value.name), initial_type(value))
        graph.initializers[self._link(value, copy)] = None
        return copy

    def _link(self, value: Value, copy: Value) -> Value:
        copy.default, copy.doc = value.default, value.doc
        copy.metadata, copy.marks = dict(value.metadata), deepcopy(value.marks)
        if _needs_declaration(copy):
            copy.declared = value.declared
        self._copies[value] = copy
        if ledger := active_ledger():
            ledger.copied(value, copy, self._by)
        return copy

    def _copy_node(self, node: Node, graph: Graph, before: Node | None = None) -> Node:
        inputs = [value and self._copies.get(value, value) for value in node.inputs]
        # Only a function's caller leaves out more than the node itself did.
        while inputs and inputs[-1] is None and node.inputs[len(inputs) - 1] is not None:
            inputs.pop()
        attrs = {}
        for name, written in node.attrs.entries.items():
            if attr := (self._attributes.get(written.ref) if written.ref else written):
                attrs[name] = self._copy_attribute(attr)
        outputs = [self._name(value.name) for value in node.outputs]
        copy = Node(graph, node.op_type, inputs, attrs, outputs, domain=node.domain)
        copy.name, copy.overload, copy.doc = self._name(node.name), node.overload, node.doc
        copy.metadata, copy.extra = dict(node.metadata), deepcopy(node.extra)
        copy.marks, copy.sources, copy.rules = deepcopy(node.marks), node.sources, node.rules
        editing.inherit(copy, [self._node], self._by)
        if ledger := active_ledger():
            ledger.copied(node, copy, self._by)
        for value, output in zip(node.outputs, copy.outputs, strict=True):
            self._link(value, output)
        graph.insert(copy, before)
        return copy

    def _copy_attribute(self, attr: Attr) -> Attr:
        if attr.kind is AttrKind.GRAPH:
            return replace(attr, value=self._copy_body(attr.value))
        if attr.kind is AttrKind.GRAPHS:
            return replace(attr, value=tuple(map(self._copy_body, attr.value)))
        return attr

    def _copy_body(self, body: Graph) -> Graph:
        copy = Graph(self._node.graph.header, body.name)
        copy.doc, copy.metadata = body.doc, dict(body.metadata)
        for value in body.inputs:
            self._link(value, Value(copy, self._name(value.name)))
        copy.set_inputs(map(self._port, body.input_ports))
        for value in body.initializers:
            self._initializer(value, copy)
        for node in body.nodes():
            self._copy_node(node, copy)
        copy.set_outputs(map(self._port, body.output_ports))
        return copy

    def _port(self, port: Port) -> Port:
        return replace(port, value=self._copies.get(port.value) or port.value)


def _needs_declaration(value: Value) -> bool:
    """Only the file can say what an unknown operator gives. All else is inferred anew."""
    return value.producer is not None and value.producer.schema is None
