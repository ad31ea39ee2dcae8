"""The axes of reductions, counted from the end so that they compare without a rank."""

from __future__ import annotations

from graphmill.ir import Node
from graphmill.passes import Decline


def reduced_axes(*reductions: Node) -> list[int]:
    """The sorted negative axes, which must be the same for all the nodes."""
    first, *others = map(_axes, reductions)
    if any(axes != first for axes in others):
        raise Decline("the reductions have different axes")
    return first


def _axes(node: Node) -> list[int]:
    axes, rank = node.ints("axes"), node.operands[0].rank
    if axes is None or (not axes and node.attrs.int("noop_with_empty_axes", 0)):
        raise Decline("axes are not known")
    if rank is None and (not axes or max(axes) >= 0):
        raise Decline("rank is unknown")
    rank = rank or 0
    return sorted({axis - rank if axis >= 0 else axis for axis in axes or range(rank)})
