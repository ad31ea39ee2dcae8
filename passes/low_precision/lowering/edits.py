"""The edits of lowering. No rule driver makes them, since none may be declined for its size."""

from __future__ import annotations

from collections.abc import Sequence

from graphmill.ir import Node, Value, editing
from graphmill.ir.builder import Builder

PASS_NAME = "lower-quantization"


def commit(m: Builder, value: Value, *, before: Node | None, sources: Sequence[Node]) -> None:
    """Add what is staged for a value, in the name of the nodes that it stands for."""
    hint = sources[0].output.name if sources else "bridge"
    for node in m.commit([value], before=before, hint=hint):
        editing.inherit(node, sources, PASS_NAME)


def supersede(m: Builder, nodes: Sequence[Node], new: Value, heir: Node | None = None) -> None:
    """Put a staged value in the place of a chain's result.

    `heir`, by default the value's producer, takes the name of the chain's first node.
    """
    first, old = nodes[0], nodes[-1].output
    commit(m, new, before=nodes[-1], sources=nodes)
    if heir := heir or new.producer:
        heir.name, heir.doc, heir.metadata = first.name, first.doc, first.metadata
    if not old.is_output:  # An output hands its name over by itself.
        new.name, old.name = old.name, new.name
    new.marks = dict(old.marks)
    editing.substitute([(old, new)], by=PASS_NAME)
    editing.remove_dead([nodes[-1]])


def feed(m: Builder, node: Node, port: int, new: Value) -> None:
    """Give one input of a node another value, staged or not, and drop what only the old needed."""
    old = node.input(port)
    commit(m, new, before=node, sources=[old.producer if old and old.producer else node])
    node.set_input(port, new)
    if old is not None and old.producer is not None:
        editing.remove_dead([old.producer])
    elif old is not None and not old.is_used:
        old.graph.initializers.pop(old, None)
