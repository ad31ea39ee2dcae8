"""Reading a node's parameter for a pattern, be it an attribute, an input or a default."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from graphmill.ir import Const, DType, Node, Tensor, Value
from graphmill.ir.attributes import AttrKind

Literal: TypeAlias = int | float | str | Sequence[int] | Sequence[float] | None
"""None asks for a parameter that the node does not give."""

_DTYPES = {AttrKind.INT: DType.INT64, AttrKind.FLOAT: DType.FLOAT, AttrKind.STRING: DType.STRING}


def parameter_value(node: Node, name: str) -> Value | None:
    """An attribute comes as a constant that is not part of the graph."""
    if (value := node.input(name)) is not None:
        return value
    attr = node.attrs.find(name)
    if attr is None:
        return None
    is_tensor = attr.kind is AttrKind.TENSOR
    tensor = attr.value if is_tensor else Tensor.of(attr.value, _DTYPES[attr.kind.item])
    return Const(node.graph.root, "", tensor)


def parameter_equals(node: Node, name: str, wanted: Literal) -> bool:
    if wanted is None:
        return not node.has(name)
    if isinstance(wanted, str):
        return node.attrs.string(name, "") == wanted
    items: list[float] = np.ravel(wanted).tolist()
    found = node.floats(name)
    if found is None or len(found) != len(items):
        return False
    if name in ("axis", "axes"):
        counted = node.output if node.op == "Unsqueeze" else node.operands[0]
        rank = counted.rank or 0
        return all(a == b or abs(a - b) == rank for a, b in zip(found, items, strict=True))
    return all(a == b or a == float(np.float32(b)) for a, b in zip(found, items, strict=True))
