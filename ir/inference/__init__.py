"""Type and shape inference with symbolic dimensions."""

from graphmill.ir.inference import (  # noqa: F401 - each registers its rules
    containers,
    control_flow,
    elementwise,
    generators,
    indexing,
    layers,
    products,
    reductions,
    slicing,
    views,
    windows,
)
from graphmill.ir.inference.engine import find_conflicts, infer_shapes, refresh_node, refresh_shapes
from graphmill.ir.inference.facts import is_never_empty

__all__ = ["find_conflicts", "infer_shapes", "is_never_empty", "refresh_node", "refresh_shapes"]
