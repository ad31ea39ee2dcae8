"""What a file says about a model's inputs and outputs."""

from __future__ import annotations

from graphmill.ir.graph import Port
from graphmill.ir.types import Declared


def required_declaration(port: Port) -> Declared | None:
    """ONNX wants a type at each port of the main graph: the declared one, or else the inferred."""
    known = port.value.type
    if port.declared is not None or not known.dtype:
        return port.declared
    if known.shape is None:
        return Declared(known.dtype, None, known.containers)
    dims = tuple(dim if isinstance(dim, int) else None for dim in known.shape)
    return Declared(known.dtype, dims, known.containers)
