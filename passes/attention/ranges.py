"""The numbers that a mask can hold, proved from the way in which it is made."""

from __future__ import annotations

from dataclasses import dataclass
from math import inf

import numpy as np

from graphmill.ir import Const, DType, Node, Tensor, Value

_MAX_DEPTH = 24
_COPIES = frozenset(
    (
        *("Cast", "Expand", "Flatten", "Gather", "GatherElements", "GatherND", "Identity"),
        *("Reshape", "Slice", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"),
    )
)


@dataclass(frozen=True)
class Range:
    """Holds for a value that is never NaN or +inf. `low` and `high` bound its finite elements."""

    low: float = inf
    high: float = -inf
    blocks: bool = False
    """Whether -inf may occur too."""

    def __or__(self, other: Range) -> Range:
        low, high = min(self.low, other.low), max(self.high, other.high)
        return Range(low, high, self.blocks or other.blocks)


ZERO = Range(0, 0)


def range_of(value: Value) -> Range | None:
    """None if the value may hold NaN or +inf."""
    known: dict[Value, Range | None] = {}

    def find(value: Value, depth: int) -> Range | None:
        if value not in known:
            found = None
            if isinstance(value, Const):
                found = _of_tensor(value.tensor)
            elif depth and (node := value.producer) and (sources := _sources(node)) is not None:
                parts = [part for source in sources if (part := find(source, depth - 1))]
                found = _of_node(node, parts) if len(parts) == len(sources) else None
            known[value] = _in_type(found, value)
        return known[value]

    return find(value, _MAX_DEPTH)


def _sources(node: Node) -> list[Value] | None:
    """The operands whose numbers decide those of the result."""
    if node.op in _COPIES or node.op == "Trilu":
        return node.operands[:1]
    if node.op in ("Add", "Sub", "Mul", "Concat", "Max", "Min", "Where"):
        return node.operands
    if node.op == "ScatterND" and node.attrs.string("reduction", "none") == "none":
        return node.operands[::2]
    return [] if node.op == "ConstantOfShape" else None


def _of_node(node: Node, parts: list[Range]) -> Range | None:
    match node.op, parts:
        case "ConstantOfShape", _:
            return _of_tensor(node.attrs.tensor("value")) if "value" in node.attrs else ZERO
        case "Trilu", [x]:
            return x | ZERO
        case "Where", [condition, a, b]:
            return a if condition.low else a | b if condition.high else b
        case "Add", [a, b]:
            return Range(a.low + b.low, a.high + b.high, a.blocks or b.blocks)
        case "Sub", [a, b]:
            return None if b.blocks else Range(a.low - b.high, a.high - b.low, a.blocks)
        case "Mul", [a, b]:
            corners = [x * y for x in (a.low, a.high) for y in (b.low, b.high)]
            return None if a.blocks or b.blocks else Range(min(corners), max(corners))
    hull = Range()
    for part in parts:
        hull |= part
    return hull


def _of_tensor(tensor: Tensor) -> Range | None:
    if not (tensor.dtype.is_float or tensor.dtype.is_integer or tensor.dtype is DType.BOOL):
        return None
    hull = Range()
    for _, piece in tensor.reshaped([tensor.size]).rows():
        numbers = piece.astype(np.float64)
        if not (numbers < inf).all():
            return None
        finite = numbers[numbers > -inf]
        hull |= Range(finite.min(initial=inf), finite.max(initial=-inf), finite.size < piece.size)
    return hull


def _in_type(found: Range | None, value: Value) -> Range | None:
    """What is left of a range after rounding, overflow or wrapping."""
    dtype = value.dtype
    if dtype.is_integer or dtype is DType.BOOL:
        limits = Range(*dtype.limits)
        converted = value.produced_by("Cast") is not None
        return found if found and not converted and found | limits == limits else limits
    if found is None or not dtype.is_float:
        return None
    low, high = map(float, np.array([found.low, found.high], np.float64).astype(dtype.numpy))
    if high == inf:
        return None
    return Range(max(low, dtype.limits[0]), high, found.blocks or low == -inf)
