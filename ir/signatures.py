"""Checking a node against its operator's schema: arity, attributes and element types."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import TypeAlias

import onnx

from graphmill.ir.attributes import AttrKind
from graphmill.ir.node import Node
from graphmill.ir.schemas import NEWEST_OPSET, Schema, find_schema
from graphmill.ir.value import Value

_Formal: TypeAlias = onnx.defs.OpSchema.FormalParameter
_Option: TypeAlias = onnx.defs.OpSchema.FormalParameterOption
_Slot: TypeAlias = tuple[int, tuple[str, ...]] | None
"""The element type and containers of an input or output, or None if it is left out."""

_EARLY_IN_RUNTIME = {"LayerNormalization", "MeanVarianceNormalization", "ThresholdedRelu"}
"""onnxruntime has these at opsets before the one that made them standard."""
_ANY_ATTRIBUTE = {"LayerNormalization", "RMSNormalization"}
"""Their schemas allow attributes that they do not list, which onnx does not tell Python."""


def signature_faults(node: Node, opset: int | None = None) -> tuple[str, ...]:
    """Phrases that follow the node's name, for its own opset or another. Unknown operators pass."""
    return _faults(
        node.op,
        node.opset if opset is None else opset,
        tuple(map(_slot, node.inputs)),
        tuple([_slot(value) if value.name else None for value in node.outputs]),
        tuple([(name, attr.kind) for name, attr in node.attrs.entries.items()]),
    )


def _slot(value: Value | None) -> _Slot:
    return None if value is None else (value.type.dtype, value.type.containers)


@lru_cache(maxsize=8192)
def _faults(
    op: str,
    opset: int,
    inputs: tuple[_Slot, ...],
    outputs: tuple[_Slot, ...],
    attributes: tuple[tuple[str, AttrKind], ...],
) -> tuple[str, ...]:
    if not 0 < opset <= NEWEST_OPSET:
        return ()
    if (schema := find_schema(op, opset)) is None:
        too_new = find_schema(op, NEWEST_OPSET) is not None and op not in _EARLY_IN_RUNTIME
        return (f"is a {op}, which opset {opset} does not have yet",) if too_new else ()
    spec = schema.onnx
    faults = [
        *_arity_faults(op, "input", inputs, spec.inputs, spec.min_input, spec.max_input),
        *_arity_faults(op, "output", outputs, spec.outputs, spec.min_output, spec.max_output),
    ]
    if not faults:
        faults += _type_faults(op, schema, inputs)
    return (*faults, *_attribute_faults(op, opset, schema, dict(attributes)))


def _arity_faults(
    op: str, kind: str, slots: Sequence[_Slot], formals: Sequence[_Formal], least: int, most: int
) -> Iterator[str]:
    if len(slots) < least:
        yield f"has {len(slots)} {kind}s, but {op} needs {least}"
    elif len(slots) > most:
        yield f"has {len(slots)} {kind}s, but {op} allows {most}"
    for slot, formal in zip(slots, formals, strict=False):
        if slot is None and formal.option == _Option.Single:
            yield f'leaves out the {kind} "{formal.name}", which {op} needs'


def _type_faults(op: str, schema: Schema, inputs: Sequence[_Slot]) -> Iterator[str]:
    formals = schema.onnx.inputs
    bound: dict[str, str] = {}
    for index, slot in enumerate(inputs):
        if slot is None or not slot[0] or slot[1] not in ((), ("sequence",)):
            continue
        formal = formals[min(index, len(formals) - 1)]
        given = f"seq(tensor({slot[0]}))" if slot[1] else f"tensor({slot[0]})"
        if given not in formal.types:
            yield f'gives {given} as "{formal.name}", which {op} does not take'
        elif formal.is_homogeneous and bound.setdefault(formal.type_str, given) != given:
            yield f"mixes {bound[formal.type_str]} and {given}, where {op} needs one type"


def _attribute_faults(
    op: str, opset: int, schema: Schema, given: dict[str, AttrKind]
) -> Iterator[str]:
    for name, kind in given.items():
        wanted = schema.attribute_kinds.get(name)
        if wanted is None and not name.startswith("__") and op not in _ANY_ATTRIBUTE:
            yield f'has the attribute "{name}", which {op} does not have at opset {opset}'
        elif wanted is not None and wanted is not kind:
            yield f'gives "{name}" as {kind.name}, but {op} takes {wanted.name}'
    for name, spec in sorted(schema.onnx.attributes.items()):
        if spec.required and name not in given:
            yield f'lacks the attribute "{name}", which {op} needs'
