"""Type and shape inference with symbolic dimensions."""

from graphmill.ir.inference import control_flow  # noqa: F401 - registers its rules
from graphmill.ir.inference.engine import find_conflicts, infer_shapes, refresh_node, refresh_shapes

__all__ = ["find_conflicts", "infer_shapes", "refresh_node", "refresh_shapes"]
