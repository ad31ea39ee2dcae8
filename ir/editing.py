"""The edits that every rewrite is made of. Each costs what it touches, never a scan."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from graphmill.ir.ledger import active_ledger
from graphmill.ir.node import Node
from graphmill.ir.value import Const, Value

PROTECTIVE_MARKS = ("keep_precision", "no_fold")
"""Marks that a node hands on to whatever replaces it."""
MAX_SOURCES = 256
"""A node lists no more, since each rewrite along a chain copies the list."""
MARKUP = "markup"
"""The mark of the low-precision pipeline. It describes ports, so only an equal operator gets it."""


def needs_copy(old: Value, new: Value) -> bool:
    """Whether `old` is an output whose place `new` can take only behind an Identity.

    That is so if `new` has to keep a name of its own, or is defined outside the graph.
    """
    if not old.is_output:
        return False
    if new.is_output or new.graph is not old.graph:
        return True
    return new.producer is None and not (isinstance(new, Const) and new.graph.owner is None)


def can_copy(value: Value) -> bool:
    """Whether Identity takes this value: sequences need opset 14, optionals 16, and maps fail."""
    first_opset = {(): 1, ("sequence",): 14, ("optional",): 16, ("optional", "sequence"): 16}
    needed = first_opset.get(value.type.containers)
    return needed is not None and value.graph.header.opset >= needed


def substitute(pairs: Sequence[tuple[Value, Value]], *, by: str, exact: bool = True) -> None:
    """Make all that reads the first value of each pair read the second, which it must equal.

    Without `exact` it only comes close, as after quantization.
    """
    for old, new in pairs:
        if old is new:
            continue
        if ledger := active_ledger():
            ledger.substituting(old, new, by, exact=exact)
        for user, slot in list(old.uses):
            if user is not new.producer:
                user.reroute(slot, old, new)
        if old.is_output:
            _take_output(old, _copy(old, new, by) if needs_copy(old, new) else new)


def _copy(old: Value, new: Value, by: str) -> Value:
    graph = old.graph
    copy = Node(graph, "Identity", [new], outputs=[old.name], name=graph.fresh_name("Identity"))
    copy.output.type = old.type
    inherit(copy, [old.producer] if old.producer else [], by)
    graph.insert(copy, before=old.producer)
    if ledger := active_ledger():
        ledger.aliased(new, copy.output)
    return copy.output


def _take_output(old: Value, new: Value) -> None:
    new.name, new.declared = old.name, None
    old.name = old.graph.fresh_name(old.name)
    for graph in dict.fromkeys(old.output_of):
        graph.swap_output(old, new)


def inherit(node: Node, replaced: Iterable[Node], by: str) -> None:
    """Give a new node the provenance and the protective marks of those that it replaces."""
    sources, rules = dict.fromkeys(node.sources), dict.fromkeys(node.rules)
    for old in replaced:
        if ledger := active_ledger():
            ledger.copied(old, node, by)
        sources.update(dict.fromkeys(old.sources))
        rules.update(dict.fromkeys(old.rules))
        for mark in PROTECTIVE_MARKS:
            if mark in old.marks:
                node.marks[mark] = old.marks[mark]
                if (key := f"graphmill.{mark}") in old.metadata:  # So the file says it too.
                    node.metadata[key] = old.metadata[key]
        if MARKUP in old.marks and old.op == node.op:
            node.marks[MARKUP] = old.marks[MARKUP]
    node.sources, node.rules = tuple(sources)[:MAX_SOURCES], tuple(rules | {by: None})


def remove_dead(nodes: Iterable[Node]) -> list[Value]:
    """Remove those of the nodes that nothing uses, and all that only they needed.

    Returns the values that lost a user.
    """
    touched: list[Value] = []
    pending = list(nodes)
    while pending:
        node = pending.pop()
        if not node.is_live or any(value.is_used for value in node.outputs):
            continue
        reads = node.reads()
        discard(node)
        for value in reads:
            touched.append(value)
            if value.producer is not None:
                pending.append(value.producer)
            elif not value.is_used:
                value.graph.initializers.pop(value, None)
    return touched


def discard(node: Node) -> None:
    """Remove a node for good, with everything in its bodies."""
    node.graph.remove(node)
    for body in node.bodies:
        body.set_outputs([])
        for inner in body.nodes():
            discard(inner)
