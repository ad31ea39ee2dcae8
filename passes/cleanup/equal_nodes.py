"""Common subexpressions."""

from collections import ChainMap
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

from graphmill.ir import Graph, Node
from graphmill.ir.editing import can_copy, inherit, needs_copy
from graphmill.passes import ModelPass, register


@register
@dataclass(kw_only=True)
class MergeEqualNodes(ModelPass):
    """Keep one of the nodes that compute the same thing. A body also reuses the nodes before it.

    Random and unknown operators stay. Constants are left to `merge-equal-constants`.
    """

    skip: tuple[str, ...] = ()
    """Operators that are never merged."""

    def run_on_model(self, model: Graph) -> bool:
        copied = list(self._merge(model, ChainMap()))
        changed = bool(copied)
        while any(copied):  # A new Identity may equal an old one.
            copied = list(self._merge(model, ChainMap()))
        return changed

    def _merge(self, graph: Graph, outer: ChainMap[Hashable, Node]) -> Iterator[bool]:
        """For each merge, whether it left an Identity to give an output its name."""
        seen = outer.new_child()
        for node in graph.nodes():
            for body in node.bodies:
                yield from self._merge(body, seen)
            if node.op == "Constant" or node.op in self.skip or not node.is_pure:
                continue
            # The runtime fuses these with their neighbours, but only within one graph.
            scope = seen.maps[0] if node.op in ("QuantizeLinear", "DequantizeLinear") else seen
            first = scope.setdefault(node.key(), node)
            if first is node or self.transformation_callback(node):
                continue
            pairs = zip(node.outputs, first.outputs, strict=True)
            copies = [new for old, new in pairs if needs_copy(old, new)]
            if len(copies) > (node.op != "Identity") or not all(map(can_copy, copies)):
                self.context.recorder.decline(self.name, "outputs need names of their own", node)
                continue
            inherit(first, [node], self.name)
            graph.replace(node, first.outputs, by=self)
            self.context.recorder.fire(self.name)
            yield bool(copies)
