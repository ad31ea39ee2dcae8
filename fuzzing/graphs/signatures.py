"""What differs between opsets in how an operator is called, read from ONNX's schemas."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import onnx

from fuzzing.graphs.values import Misfit, Value

_FLOAT_KINDS = (onnx.AttributeProto.FLOAT, onnx.AttributeProto.FLOATS)
_FORMER_NAMES = {"constant_value": "value", "K": "k"}


@dataclass(frozen=True)
class Schema:
    op: str
    inputs: dict[str, str]
    """Each with its type variable, or its type."""
    attributes: dict[str, int]


@cache
def schema_of(op: str, version: int, domain: str) -> Schema | None:
    """None for an operator that ONNX does not define, whose call is taken as it is."""
    if domain not in ("", "ai.onnx.ml"):
        return None
    if not onnx.defs.has(op, version, domain):
        raise Misfit(f"{op} is not in this opset")
    schema = onnx.defs.get_schema(op, version, domain)
    inputs = {entry.name: entry.type_str for entry in schema.inputs}
    return Schema(op, inputs, {name: int(a.type) for name, a in schema.attributes.items()})


def arrange(
    schema: Schema | None,
    operands: Sequence[Any],
    named: dict[str, Any],
    opset: int,
    outputs: int | None,
) -> tuple[list[Any], dict[str, Any]]:
    """The inputs and the attributes."""
    named = {name: setting for name, setting in named.items() if setting is not None}
    inputs, attributes = list(operands), {}
    if schema is None:
        return inputs, named
    if opset < 11:
        _count_axes_from_front(schema.op, operands, named)
    if schema.op == "Split" and opset >= 18 and "split" not in named and len(operands) < 2:
        named["num_outputs"] = outputs
    for name, setting in named.items():
        if name in schema.inputs:
            index = list(schema.inputs).index(name)
            inputs += [None] * (index + 1 - len(inputs))
            inputs[index] = setting
            continue
        name = name if name in schema.attributes else _FORMER_NAMES.get(name, name)
        if name not in schema.attributes or isinstance(setting, Value):
            raise Misfit(f"{schema.op} has no such {name} in this opset")
        if schema.attributes[name] in _FLOAT_KINDS:
            setting = np.asarray(setting, float).tolist()
        elif schema.attributes[name] == onnx.AttributeProto.INTS:
            setting = [int(item) for item in setting]
        elif schema.attributes[name] == onnx.AttributeProto.INT:
            setting = int(np.asarray(setting).item())
        attributes[name] = setting
    while inputs and inputs[-1] is None:
        inputs.pop()
    return inputs, attributes


def _count_axes_from_front(op: str, operands: Sequence[Any], named: dict[str, Any]) -> None:
    """Before opset 11 no axis may be negative."""
    first = operands[0] if operands else None
    rank = first.rank if isinstance(first, Value) else np.ndim(first)
    if named.get("axis", 0) < 0:
        named["axis"] += rank
    if isinstance(axes := named.get("axes"), list | tuple):
        rank += len(axes) if op == "Unsqueeze" else 0
        named["axes"] = [axis + rank if axis < 0 else axis for axis in axes]


def type_of_operand(schema: Schema | None, given: Sequence[Any], index: int) -> Any:
    """The element type for an input that is given as plain data."""
    if schema and schema.inputs:
        variables = list(schema.inputs.values())
        variables += variables[-1:] * len(given)
        if variables[index] == "tensor(int64)":
            return "int64"
        for variable, other in zip(variables, given, strict=False):
            is_tied = variable == variables[index] or schema.op == "Pow"
            if is_tied and isinstance(other, Value) and variable not in ("V", "S"):
                return other.dtype
    data = given[index]
    if isinstance(data, np.ndarray | np.generic):
        return data.dtype
    return {"f": "float32" if np.size(data) else "int64"}.get(np.asarray(data).dtype.kind)
