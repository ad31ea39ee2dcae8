"""What an input means, told by the operators that it reaches."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import islice

from graphmill.ir import Const, DType, Node, Value


class Kind(IntEnum):
    """Where an input has several uses, the later kind wins, as it allows fewer values."""

    NUMBER = 0
    MASK = 1
    COUNT = 2
    LENGTH = 3
    INDEX = 4
    AXES = 5
    SHAPE = 6


@dataclass
class Role:
    kind: Kind = Kind.NUMBER
    table_sizes: list[int | None] = field(default_factory=list)
    """The size of each table that the input indexes. None is one that only a run can tell."""
    compared_with: list[int] = field(default_factory=list)
    partner_sizes: list[int] = field(default_factory=list)
    """The dimensions of the constants that it meets, which a dynamic one may have to equal."""
    is_picked_apart: bool = False
    """Whether it is only read in parts, as a vector of settings is."""


_VIEWS = frozenset(
    {"Cast", "CastLike", "Expand", "Flatten", "Identity", "Reshape", "Squeeze", "Tile"}
    | {"Transpose", "Unsqueeze"}
)
_PICKERS = frozenset({"Gather", "Slice", "Split"})
_CARRIERS = _VIEWS | _PICKERS | {"OptionalGetElement", "Pad", "SequenceAt"}
"""Operators whose outputs hold the values of their first input."""
_MIXERS = frozenset({"Concat", "Max", "Min", "Clip", "Where"})
_COMPARISONS = frozenset({"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"})
_ALONG_AXIS = frozenset({"Gather", "GatherElements", "Scatter", "ScatterElements"})
_KINDS: dict[tuple[str, int], Kind] = {
    **dict.fromkeys([("LSTM", 4), ("GRU", 4), ("RNN", 4), ("ReverseSequence", 1)], Kind.LENGTH),
    **dict.fromkeys(
        [("Loop", 0), ("TopK", 1), ("Range", 1), ("Range", 2), ("Tile", 1), ("Pad", 1)], Kind.COUNT
    ),
    **dict.fromkeys(
        [("ConstantOfShape", 0), ("Expand", 1), ("OneHot", 1), ("Resize", 3), ("Pow", 1)],
        Kind.COUNT,
    ),
    **dict.fromkeys([("Slice", 2), ("Slice", 4), ("BitShift", 1)], Kind.COUNT),
    **dict.fromkeys([("Slice", 1), ("SequenceAt", 1), ("RoiAlign", 2)], Kind.INDEX),
    ("CumSum", 1): Kind.AXES,
    ("Reshape", 1): Kind.SHAPE,
}
_MAX_COMPARED = 4096
_MAX_OPERANDS = 64
_MAX_STEPS = 1024
"""Of uses and views that are looked at. Many inputs may lead into the same nodes."""


def find_role(start: Value) -> Role:
    """Follow an input as far as its values stay the same but for a constant offset."""
    role = Role(is_picked_apart=all(node.op in _PICKERS for node in start.users))
    pending, seen = [(start, 0)], {start}
    left = len(start.uses) + _MAX_STEPS
    while pending:
        value, offset = pending.pop()
        for node, slot in islice(value.uses, left):
            left -= 1
            _note_use(role, node, slot, offset)
            for follower, shift in _followers(node, slot):
                if follower not in seen:
                    seen.add(follower)
                    pending.append((follower, offset + shift))
    return role


def _followers(node: Node, slot: int) -> Iterator[tuple[Value, int]]:
    functions = node.graph.root.header.functions
    if function := functions.get((node.domain, node.op_type, node.overload)):
        yield from ((value, 0) for value in function.body.inputs[slot : slot + 1])
    elif (node.op in _CARRIERS and slot == 0) or node.op in _MIXERS:
        yield from ((value, 0) for value in node.outputs)
    elif node.op == "Add":
        addend = _whole_numbers(node.input(1 - slot))
        if addend:
            yield node.output, max(addend)
    elif node.op in ("Loop", "Scan") and node.bodies:
        yield from ((value, 0) for value in node.bodies[0].inputs[slot : slot + 1])


def _note_use(role: Role, node: Node, slot: int, offset: int) -> None:
    kind = _KINDS.get((node.op, slot), Kind.NUMBER)
    if node.schema is not None and node.schema.input_index.get("axes") == slot:
        kind = Kind.AXES
    elif sizes := _indexed_sizes(node, slot):
        kind = Kind.INDEX
        role.table_sizes += [None if size is None else size - max(offset, 0) for size in sizes]
    elif node.op in _COMPARISONS:
        other = node.input(1 - slot)
        role.compared_with += [number - offset for number in _whole_numbers(other)]
        if node.op != "Equal" and other is not None and _origin(other).produced_by("Range"):
            kind = Kind.LENGTH
    elif _reads_as_mask(node, slot):
        kind = Kind.MASK
    role.kind = max(role.kind, kind)
    for constant in node.inputs[:_MAX_OPERANDS]:
        if isinstance(constant, Const):
            is_shape = node.op in ("Reshape", "Expand", "Split")
            role.partner_sizes += _whole_numbers(constant) if is_shape else constant.shape


def _reads_as_mask(node: Node, slot: int) -> bool:
    if node.op == "Cast":
        return node.attrs.get("to") == DType.BOOL
    return node.op == "Sub" and slot == 1 and _whole_numbers(node.input(0)) == [1]


def _indexed_sizes(node: Node, slot: int) -> list[int | None]:
    table = node.input(0)
    if node.op in _ALONG_AXIS and slot == 1:
        return [_size(table, node.attrs.get("axis") or 0)]
    if node.op == "com.microsoft::GatherBlockQuantized" and slot == 1:
        return [_size(table, node.attrs.get("gather_axis") or 0)]
    if node.op in ("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss") and slot == 1:
        return [_size(table, 1)]
    if node.op in ("GatherND", "ScatterND") and slot == 1:
        return [_size(table, 0), None]
    if node.op == "com.microsoft::EmbedLayerNormalization" and slot < 2:
        return [_size(node.input(2 + 2 * slot), 0)]
    if node.op == "OneHot" and slot == 0:
        return [*_whole_numbers(node.input(1))] or [None]
    return []


def _size(table: Value | None, axis: int) -> int | None:
    while table is not None:
        dims = table.shape
        if dims is None:
            ports = (port for port in table.graph.input_ports if port.value is table)
            declared = next((port.declared for port in ports), None)
            if declared and declared.dims:
                dims = tuple(dim if isinstance(dim, int) else 0 for dim in declared.dims)
        if dims is not None and -len(dims) <= axis < len(dims):
            size = dims[axis]
            return size if isinstance(size, int) and size > 0 else None
        producer = table.produced_by("Cast", "DequantizeLinear", "Identity")
        table = producer.input(0) if producer else None
    return None


def _origin(value: Value) -> Value:
    """The value that this one is a view or a conversion of."""
    for _ in range(_MAX_STEPS):
        if not ((producer := value.produced_by(*_VIEWS)) and producer.operands):
            break
        value = producer.operands[0]
    return value


def _whole_numbers(value: Value | None) -> list[int]:
    """The distinct elements of a small constant, if all are integers."""
    constant = None if value is None else _origin(value)
    if not isinstance(constant, Const) or constant.size > _MAX_COMPARED:
        return []
    if not (constant.dtype.is_integer or constant.dtype.is_float):
        return []
    numbers = dict.fromkeys(constant.f64().ravel().tolist())
    return [int(n) for n in numbers] if all(n.is_integer() for n in numbers) else []
