"""Type and shape inference with symbolic dimensions."""

from __future__ import annotations

from typing import TYPE_CHECKING

from graphmill.ir.node import Node

if TYPE_CHECKING:
    from graphmill.ir.graph import Graph


def infer_shapes(model: Graph) -> None:
    """Forget all types, and infer them anew from the declared inputs and the constants."""
    raise NotImplementedError


def refresh_shapes(model: Graph) -> None:
    """Bring the stale nodes up to date, and all that their changes reach."""
    raise NotImplementedError


def refresh_node(node: Node) -> bool:
    """If the node is stale, infer its outputs again. True if that changed any."""
    raise NotImplementedError
