"""What one step between neighbouring opsets asks of a node."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

from graphmill.ir import Node, Value
from graphmill.ir.builder import NotExpressible
from graphmill.ir.schemas import KNOWN_OPSETS, NEWEST_OPSET, Schema, find_schema
from graphmill.ir.signatures import signature_faults
from graphmill.passes import Decline
from graphmill.passes.opsets import converters  # noqa: F401 - it fills the table
from graphmill.passes.opsets.conversion import CONVERTERS, Conversion

_RUNTIME_OPS = {"LayerNormalization", "SimplifiedLayerNormalization", "ThresholdedRelu"}
"""onnxruntime has these in the standard domain, with one meaning, at opsets where ONNX has not."""


@dataclass(frozen=True)
class Replacement:
    name: str
    conversion: Conversion
    results: list[Value]


def is_affected(node: Node, source: int, target: int) -> bool:
    if node.domain not in ("", "ai.onnx"):
        return False
    schema = find_schema(node.op_type, max(source, target))
    if schema is None:
        return node.op not in _RUNTIME_OPS and not _is_call(node)
    return schema.since == max(source, target) or source > NEWEST_OPSET


def _is_call(node: Node) -> bool:
    return (node.domain, node.op_type, node.overload) in node.graph.header.functions


def stage(node: Node, source: int, target: int) -> Replacement | None:
    """The node's form at the target, which the header must state already. None if it is its own.

    Raises Decline if there is no such form.
    """
    old, new = find_schema(node.op_type, source), find_schema(node.op_type, target)
    converter = CONVERTERS.get((node.op, source, target))
    if old is None and node.op in _RUNTIME_OPS:
        old = new
    if old is None:
        raise Decline("ONNX does not define it")
    if source not in KNOWN_OPSETS or target not in KNOWN_OPSETS:
        raise Decline(f"its change in opset {max(source, target)} is not known")
    if converter is None and (new is None or new.onnx.deprecated):
        raise Decline(f"opset {target} does not have it")
    if converter is None and not _only_adds(node.op, source, target):
        raise Decline(f"it means something else in opset {target}")
    if converter is not None and any(attr.ref for attr in node.attrs.entries.values()):
        raise Decline("it takes an attribute from its function's caller")

    conversion = Conversion(node, source)
    try:
        with conversion.activate():
            outcome = converter.convert(conversion) if converter else None
            if outcome is None and any(conversion.is_idle(name, node.op) for name in node.attrs):
                outcome = conversion.again()
    except NotExpressible as reason:
        raise Decline(str(reason)) from None
    if outcome is None:
        _check(node)
        return None
    if isinstance(outcome, Node):
        outcome = list(outcome.outputs)
    results = [outcome] if isinstance(outcome, Value) else outcome
    for staged in conversion.needed(results)[0]:
        _check(staged)
    return Replacement(converter.name if converter else "convert-defaults", conversion, results)


@cache
def _only_adds(op: str, source: int, target: int) -> bool:
    """Whether the later schema has only gained types and optional parts.

    Those among the targets that do so and yet change the meaning all have converters.
    """
    old, new = (find_schema(op, version) for version in sorted((source, target)))
    if old is None or new is None:
        return op in _RUNTIME_OPS
    return (
        old.attribute_kinds.items() <= new.attribute_kinds.items()
        and all(old.defaults.get(name) == new.defaults.get(name) for name in old.attribute_kinds)
        and old.input_index.items() <= new.input_index.items()
        and len(old.onnx.outputs) <= len(new.onnx.outputs)
    )


def _check(node: Node) -> None:
    schema = node.schema
    if schema is None:
        raise Decline(f"opset {node.opset} does not have it")
    for name in sorted(node.attrs.keys() - schema.attribute_kinds.keys()):
        raise Decline(f"opset {node.opset} does not have its {name}")
    for name in _foreign_types(node, schema):
        raise Decline(f"opset {node.opset} does not have it for {name}")
    for fault in signature_faults(node):
        raise Decline(f"in opset {node.opset} it {fault}")


def _foreign_types(node: Node, schema: Schema) -> list[str]:
    names = []
    for formals, values in ((schema.onnx.inputs, node.inputs), (schema.onnx.outputs, node.outputs)):
        for slot, value in enumerate(values):
            if value is None or not value.name or not value.type.dtype:
                continue
            name = f"tensor({value.type.dtype})"
            for container in reversed(value.type.containers):
                name = f"{container.replace('sequence', 'seq')}({name})"
            if ":" not in name and name not in formals[min(slot, len(formals) - 1)].types:
                names.append(name)
    return names
