"""Which nodes a precision may touch, and what reports call them."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from graphmill.ir import Node


def layer_name(node: Node) -> str:
    """A node's name, or else its first output's. Given back in `exclude`, it selects the node."""
    return node.name or node.output.name


def is_excluded(node: Node, exclude: Iterable[str]) -> bool:
    """Whether any of these is the node's operator type, its name, or a glob on its name."""
    name = layer_name(node)
    return any(
        pattern in (node.op_type, node.op, name) or fnmatchcase(name, pattern)
        for pattern in exclude
    )
