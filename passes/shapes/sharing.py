"""Merging Shapes and Squeezes that are written differently and mean the same."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Hashable

from graphmill.ir import Graph, Node, Value
from graphmill.ir.editing import inherit, needs_copy
from graphmill.passes import Decline, GraphRewrite, Match, ModelPass, op, p, register, rule


@register
class SharedShapeOf(ModelPass):
    """Keep one Shape for values whose shapes are provably equal, with the same start and end.

    The default pipeline does this as part of `fold-shape-values`.
    """

    def run_on_model(self, model: Graph) -> bool:
        return self._merge(model, ChainMap())

    def _merge(self, graph: Graph, outer: ChainMap[Hashable, Node]) -> bool:
        seen, changed = outer.new_child(), False
        for node in graph.nodes():
            for body in node.bodies:
                changed |= self._merge(body, seen)
            if node.op != "Shape" or not node.is_live:
                continue
            key = node.output.elements or node.key()
            first = seen.get(key)
            if first is None or not first.is_live:
                seen[key] = node
            elif not (needs_copy(node.output, first.output) or self.transformation_callback(node)):
                inherit(first, [node], self.name)
                graph.replace(node, first.outputs, by=self)
                self.context.recorder.fire(self.name)
                changed = True
        return changed


@rule(op["Squeeze", "Unsqueeze"](p.x.where(lambda x: len(x.uses) > 1)))
def merge_equal_squeezes(m: Match, x: Value) -> Value | Decline:
    """Squeezes of x on the same axes, however they are written -> one, and so for Unsqueezes"""
    root = m.root
    if (axes := _axes(root)) is None:
        return Decline("the axes are unknown")
    twins = [
        node
        for node in m.siblings()
        if node is not root and not node.output.is_output and _axes(node) == axes
    ]
    if not twins:
        return Decline("no sibling has these axes")
    shared = m.node(root.op, x, axes=sorted(axes)).output
    for twin in twins:
        m.replace(twin.output, shared)
    return shared


def _axes(node: Node) -> set[int] | None:
    """Counted from the front if the rank is known."""
    axes, longer = node.ints("axes"), node.operands[0] if node.op == "Squeeze" else node.output
    if axes == () and node.op == "Squeeze" and node.output.shape is not None:
        axes = tuple(axis for axis, dim in enumerate(longer.shape or ()) if dim == 1)
    return {axis % longer.rank if longer.rank else axis for axis in axes} if axes else None


@register
class SharedSqueeze(GraphRewrite):
    """Merge the Squeezes, or the Unsqueezes, of one value whose axes are equal once normalized."""

    def __init__(self) -> None:
        self.add_matcher(merge_equal_squeezes)
