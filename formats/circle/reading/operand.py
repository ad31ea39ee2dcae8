"""The tensors of a subgraph."""

from __future__ import annotations

import math
from collections.abc import Set
from dataclasses import dataclass, replace

from graphmill.formats.circle.reading.enums import CIRCLE_TYPES, DTYPES, TFLITE_TYPES
from graphmill.formats.circle.reading.quantization import Quantization, read_quantization
from graphmill.formats.circle.reading.sparsity import densify
from graphmill.formats.circle.reading.tables import Corrupt, Table, Unsupported, pick, place
from graphmill.ir.dtypes import DType
from graphmill.ir.tensor import Payload, Tensor, byte_size

_MAX_RANK = 32
_MAX_ELEMENTS = 1 << 56


@dataclass(frozen=True, eq=False)
class Operand:
    """A tensor of the file. An empty shape is a scalar or, without `has_rank`, maybe unknown."""

    index: int
    name: str
    dtype: DType
    """UNDEFINED for a resource handle, and for a type that cannot be imported."""
    recorded_shape: tuple[int, ...]
    """With a placeholder, usually 1, for each dynamic size."""
    signature: tuple[int, ...]
    """The shape with -1 for each dynamic size."""
    has_rank: bool = False
    is_variable: bool = False
    is_resource: bool = False
    quantization: Quantization | None = None
    data: Tensor | None = None
    """The dense values of a constant."""
    fault: str | None = None
    """Why this tensor cannot be imported, as a sentence that names it."""

    @property
    def shape(self) -> tuple[int | None, ...]:
        return tuple(None if size < 0 else size for size in self.signature)

    @property
    def rank(self) -> int:
        return len(self.signature)

    def __str__(self) -> str:
        return f"tensor {self.index} ({self.name!r})" if self.name else f"tensor {self.index}"


def read_operands(tables: list[Table], buffers: list[Payload], written: Set[int]) -> list[Operand]:
    """`written` are the indices of the subgraph's inputs and of its operators' outputs."""
    plain = []
    for index, table in enumerate(tables):
        with place(f"tensor {index}"):
            plain.append(_read_operand(index, table, buffers, is_written=index in written))
    operands = []
    for operand, table in zip(plain, tables, strict=True):
        with place(f"tensor {operand.index}"):
            operands.append(_with_quantization(operand, table.table(4), plain))
    return operands


def _read_operand(index: int, table: Table, buffers: list[Payload], *, is_written: bool) -> Operand:
    shape, signature, code = table.ints(0), table.ints(7), table.number(1, "b")
    if len(shape) > _MAX_RANK or math.prod(max(size, 1) for size in shape) > _MAX_ELEMENTS:
        raise Corrupt(f"its shape of rank {len(shape)} is impossibly large")
    if len(signature) == len(shape):
        signature = tuple(-1 if s < 0 else size for s, size in zip(signature, shape, strict=True))
    elif signature:
        raise Corrupt(f"its shape has rank {len(shape)}, but its signature {len(signature)}")
    kind = (CIRCLE_TYPES if table.source.is_circle else TFLITE_TYPES).get(code, str(code))
    sparsity = table.table(6)
    operand = Operand(
        index,
        table.text(3),
        DTYPES.get(kind, DType.UNDEFINED),
        shape,
        signature or shape,
        has_rank=bool(table.number(8, "B")),
        is_variable=bool(table.number(5, "B")),
        is_resource=kind == "RESOURCE",
    )
    buffer = table.number(2, "I")
    stored = pick(buffers, buffer, "buffer") if buffer else Payload(b"")
    if refusal := _refusal(table, kind):
        return replace(operand, fault=f"{operand} {refusal}, which is not supported")
    if is_written or operand.is_variable or operand.is_resource:
        return operand
    if not stored.size and 0 not in shape and sparsity is None:
        return operand
    return replace(operand, signature=shape, data=_data(operand, stored, sparsity))


def _refusal(table: Table, kind: str) -> str | None:
    if kind not in DTYPES and kind != "RESOURCE":
        return f"has type {kind}"
    if table.source.is_circle:
        return "is compressed" if table.number(10, "b") else None
    return "keeps its data in another file" if table.number(10, "I") else None


def _data(operand: Operand, stored: Payload, sparsity: Table | None) -> Tensor:
    dtype, shape = operand.dtype, operand.recorded_shape
    if min(shape, default=0) < 0:
        raise Corrupt(f"a constant cannot have shape {list(shape)}")
    if sparsity is not None:
        return densify(sparsity, dtype, shape, stored)
    if stored.size != (size := byte_size(dtype, shape)):
        raise Corrupt(f"{dtype}{list(shape)} takes {size} bytes, but its buffer has {stored.size}")
    return Tensor(dtype, shape, stored)


def _with_quantization(operand: Operand, table: Table | None, others: list[Operand]) -> Operand:
    if table is None or operand.fault:
        return operand
    try:
        quantization = read_quantization(
            table, operand.dtype, operand.recorded_shape, lambda i: pick(others, i, "tensor").data
        )
    except Unsupported as refusal:
        return replace(operand, fault=f"{operand} {refusal}")
    return replace(operand, quantization=quantization)
