"""What sinking asks about a value: where it comes from, and what it costs to transpose."""

from __future__ import annotations

from collections.abc import Iterator
from math import prod

from graphmill.ir import Const, Dim, Graph, Value
from graphmill.ir.tensor import CHUNK_BYTES
from graphmill.passes.layout.rearrangement import Perm, compose
from graphmill.passes.layout.sinking.frames import frame_of
from graphmill.passes.layout.transposes import permutation

_TYPICAL_SIZE = 32


def origin(value: Value, graph: Graph) -> tuple[Value, Perm]:
    """The value before the graph's Transposes, and the permutation that makes this one of it."""
    perm = tuple(range(value.rank or 0))
    while (node := value.produced_by("Transpose")) and node.graph is graph:
        if node.operands[0].rank != len(perm):
            break
        value, perm = node.operands[0], compose(permutation(node), perm)
    return value, perm


def layouts(root: Value, graph: Graph) -> Iterator[tuple[Value, Perm]]:
    """The value and all that Transposes make of it in the graph, each with its permutation."""
    pending = [(root, tuple(range(root.rank or 0)))]
    for value, perm in pending:
        yield value, perm
        for user, _ in value.uses:
            if user.op == "Transpose" and user.graph is graph:
                pending.append((user.output, compose(perm, permutation(user))))


def stored(value: Value) -> Const | None:
    """The constant that a value is or dequantizes, if it is small enough to transpose here."""
    if (node := value.produced_by("DequantizeLinear")) and value.only_user and frame_of(node):
        value = node.operands[0]
    return value if isinstance(value, Const) and value.tensor.nbytes <= CHUNK_BYTES else None


def is_weight(value: Value) -> bool:
    return stored(value) is not None


def byte_estimate(value: Value) -> int:
    return prod(map(_estimate, value.shape or ())) * (value.dtype.bits if value.dtype else 32) // 8


def _estimate(dim: Dim) -> int:
    if isinstance(dim, int):
        return dim
    return max(2, sum(factor * _TYPICAL_SIZE ** len(symbols) for symbols, factor in dim.terms))
