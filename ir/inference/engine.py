"""Walking a model, and keeping its types true while it is edited."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from graphmill.ir.inference.facts import EQUAL_SIZES, POSITIVE_SIZES, note_absorptions
from graphmill.ir.inference.fallback import infer_with_onnx
from graphmill.ir.inference.forced import learn_facts, telling_nodes
from graphmill.ir.inference.interface import declared_type, initial_type, type_inputs, without_shape
from graphmill.ir.inference.merging import contradict, settle
from graphmill.ir.inference.registry import RULES
from graphmill.ir.node import Node
from graphmill.ir.types import UNKNOWN, Type
from graphmill.ir.value import Const, Value

if TYPE_CHECKING:
    from graphmill.ir.graph import Graph

_LEARNING_ROUNDS = 4


def infer_shapes(model: Graph) -> None:
    """Forget all types, and infer them anew from the declared inputs and the constants."""
    model.header.symbols = 0
    for mark in EQUAL_SIZES, POSITIVE_SIZES:
        model.header.marks.pop(mark, None)
    forget_types(model)
    type_inputs(model)
    refresh_shapes(model)
    nodes = telling_nodes(model)
    for _ in range(_LEARNING_ROUNDS):
        if not learn_facts(model, nodes):
            break
        for graph in model.graphs():
            for value in graph.values():
                if not isinstance(value, Const):
                    assign(value, value.type)
        refresh_shapes(model)


def refresh_shapes(model: Graph) -> None:
    """Bring the stale nodes up to date, and all that their changes reach."""
    for node in model.nodes():
        if node.is_stale:
            refresh_node(node)


def refresh_node(node: Node) -> bool:
    """If the node is stale, infer its outputs again. True if that changed any.

    What was known of an output stays known. So an edit that makes a value mean something else
    must also set its type, and those computed from it, to UNKNOWN, or call `infer_shapes`.
    """
    if not node.is_stale:
        return False
    types = _infer(node)
    for body in node.bodies:
        refresh_shapes(body)
    changed = False
    for slot, value in enumerate(node.outputs):
        if isinstance(value, Const):
            continue
        new = types[slot] if slot < len(types) else UNKNOWN
        if not new.dtype and not value.type.dtype:
            new = _with_declared_dtype(new, value)
        changed |= assign(value, new)
    node.is_stale = False
    return changed


def find_conflicts(node: Node) -> list[str]:
    """Where the stored types of an up-to-date node contradict what its inputs give."""
    if node.is_stale or node.bodies:
        return []
    return [
        f'"{value.name}" is recorded as {_describe(value.type)}, '
        f'but node "{node.label}" gives {_describe(new)}'
        for value, new in zip(node.outputs, _infer(node), strict=False)
        if value.name and contradict(new, value.type)
    ]


def assign(value: Value, new: Type) -> bool:
    """Add to what is known of a value. True if that changed its type."""
    old = value.type
    if old is not UNKNOWN and value.graph.owner is None and value.is_used:
        note_absorptions(new, old, value.graph.header)
    new = settle(new, old, value.graph.header)
    if new == old:
        return False
    value.type = new
    for user, _ in value.uses:
        user.mark_stale()
    for graph in value.output_of:
        graph.mark_stale()
    return True


def forget_types(graph: Graph) -> None:
    for port in graph.input_ports:
        port.value.type = UNKNOWN
    for value in graph.initializers:
        if not isinstance(value, Const):
            value.type = initial_type(value)
    for node in graph.nodes():
        node.is_stale = True
        for value in node.outputs:
            if not isinstance(value, Const):
                value.type = UNKNOWN
        for body in node.bodies:
            forget_types(body)


def _infer(node: Node) -> Sequence[Type]:
    if node.outputs and isinstance(node.outputs[0], Const):
        return ()
    rule = RULES.get(node.op, _without_rule)
    try:
        types = rule(node, *[UNKNOWN if value is None else value.type for value in node.inputs])
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
        # Impossible shapes, or missing or mistyped inputs and attributes: no run gets past here.
        return ()
    return (types,) if isinstance(types, Type) else types


def _without_rule(node: Node, *inputs: Type) -> Sequence[Type]:
    for body in node.bodies:
        for port in body.input_ports:
            assign(port.value, without_shape(port.declared))
    function = node.graph.header.functions.get((node.domain, node.op_type, node.overload))
    if function is not None:
        return [declared_type(value) for value in function.body.outputs]
    return infer_with_onnx(node, *inputs)


def _with_declared_dtype(new: Type, value: Value) -> Type:
    hint = declared_type(value)
    if not hint.dtype:
        return new
    return replace(new, dtype=hint.dtype) if hint.containers == new.containers else hint


def _describe(type: Type) -> str:
    return f"{type} = {list(type.elements)}" if type.elements else str(type)
