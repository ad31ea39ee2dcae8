"""Computing each size once."""

from __future__ import annotations

from graphmill.ir import DType, Graph, Node, Value, editing
from graphmill.ir.builder import Builder
from graphmill.ir.inference import refresh_shapes
from graphmill.passes import ModelPass, register
from graphmill.passes.framework.avoiding import adds_avoided
from graphmill.passes.shapes.known_sizes import KnownSizes, symbolic_elements

_MAX_CHAIN = 64
"""How many of the nodes that lead to a value are counted."""


@register
class FoldShapeValues(ModelPass):
    """Compute each size once, and each vector of sizes by the fewest nodes.

    A value whose symbolic elements equal those of an earlier one is that value. Others are made
    anew from earlier sizes and the shapes of the inputs, where that saves nodes or takes a Shape
    off a computed tensor. Values that are plain numbers are left to `constant-folding`.
    """

    def run_on_model(self, model: Graph) -> bool:
        refresh_shapes(model)
        # Merging comes first, since it decides which nodes a rebuilt value would free.
        changed = self._walk(model, KnownSizes(), rebuild=False)
        while self._walk(model, KnownSizes(), rebuild=True):
            changed = True
        return changed

    def _walk(self, graph: Graph, known: KnownSizes, *, rebuild: bool) -> bool:
        changed = False
        for value in graph.inputs:
            known.add_input(value)
        for node in graph.nodes():
            for body in node.bodies:
                changed |= self._walk(body, KnownSizes(known), rebuild=rebuild)
            for value in node.outputs:
                if not node.is_live or not value.is_used or not symbolic_elements(value):
                    continue
                if self._is_free(node) and (
                    self._merge(node, value, known) or (rebuild and self._rebuild(node, known))
                ):
                    self.context.recorder.fire(self.name)
                    changed = True
                else:
                    known.add(value)
        return changed

    def _is_free(self, node: Node) -> bool:
        return "no_fold" not in node.marks and not self.transformation_callback(node)

    def _merge(self, node: Node, value: Value, known: KnownSizes) -> bool:
        first = known.find(value.type)
        if first is None or editing.needs_copy(value, first):
            return False
        if first.producer:
            editing.inherit(first.producer, [node], self.name)
        editing.substitute([(value, first)], by=self.name)
        editing.remove_dead([node])
        return True

    def _rebuild(self, node: Node, known: KnownSizes) -> bool:
        value = node.output
        wanted = symbolic_elements(value)
        if not wanted or len(node.outputs) > 1 or value.dtype is not DType.INT64:
            return False
        if value.rank not in (0, 1) or _cost(_freed(node, set())) <= 2:
            return False
        builder = Builder(node.graph)
        best, most = None, 0
        with builder.activate():
            ways = list(known.ways(builder, wanted, scalar=not value.rank))
        for way in ways:
            added = builder.needed([way])[0]
            freed = _freed(node, {operand for new in added for operand in new.operands})
            if adds_avoided(node.graph, added, freed):
                continue
            saved = _cost(freed) - _cost(added)
            if saved > most and way.type == value.type and all(map(self._is_free, freed)):
                best, most = (way, freed), saved
        if best is None:
            return False
        way, freed = best
        for new in builder.commit([way], before=node, hint=node.name or value.name):
            editing.inherit(new, reversed(freed), self.name)
            known.add(new.output)
        if not value.is_output:
            way.name, value.name = value.name, way.name
        node.graph.replace(node, [way], by=self)
        return True


def _freed(node: Node, kept: set[Value]) -> list[Node]:
    """The node, and those before it that serve nothing else."""
    freed = {node: None}
    pending = [value.producer for value in node.operands]
    while pending and len(freed) < _MAX_CHAIN:
        other = pending.pop()
        if other is None or other in freed or other.op == "Constant":
            continue
        if all(
            value not in kept and not value.is_output and all(u in freed for u, _ in value.uses)
            for value in other.outputs
        ):
            freed[other] = None
            pending += [value.producer for value in other.operands]
    return list(freed)


def _cost(nodes: list[Node]) -> int:
    """Two for a node, and one more for a Shape of a computed tensor."""
    return sum(2 + (node.op == "Shape" and node.operands[0].producer is not None) for node in nodes)
