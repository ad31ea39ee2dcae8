"""The pass that gives each region the layout with the cheapest border."""

from __future__ import annotations

from collections.abc import Iterator

from graphmill.ir import Const, Graph, Node
from graphmill.ir.inference import refresh_shapes
from graphmill.passes import ModelPass, register
from graphmill.passes.framework.avoiding import ADDS_AVOIDED
from graphmill.passes.layout.rearrangement import inverse
from graphmill.passes.layout.sinking.border import Cost, change_in_cost
from graphmill.passes.layout.sinking.regions import Explorer, Region, parts
from graphmill.passes.layout.sinking.rewriting import Relayout
from graphmill.passes.layout.transposes import permutation


@register
class SinkTransposes(ModelPass):
    """Cancel the Transposes around a region of layout-free operators, or move them to its border.

    A region takes the layout that leaves the fewest Transposes, then the fewest bytes moved.
    Conv, pooling, written-out normalizations and the interface fix the layout.
    """

    def run_on_model(self, model: Graph) -> bool:
        refresh_shapes(model)
        changed = False
        for graph in list(model.graphs()):
            while self._sweep(graph):
                graph.sort()
                changed = True
        if changed:
            refresh_shapes(model)
        return changed

    def _sweep(self, graph: Graph) -> bool:
        nodes = graph.nodes()
        transposes = [node for node in nodes if node.op == "Transpose"]
        if not transposes:
            return False
        whole = {part for node in nodes if node.op == "ReduceMean" for part in _normalization(node)}
        explorer = Explorer(graph, lambda node: node in whole or self.transformation_callback(node))
        changed = False
        for node in transposes:
            if node.is_live and node.operands[0].rank and node.output.rank:
                perm = permutation(node)
                changed |= self._improve(
                    node, explorer.grow(node.output, inverse(perm))
                ) or self._improve(node, explorer.grow(node.operands[0], perm))
        return changed

    def _improve(self, transpose: Node, region: Region) -> bool:
        if not region or self.transformation_callback(transpose):
            return False
        best, lowest = None, Cost()
        for part in parts(region):
            if (cost := change_in_cost(transpose.graph, part)) is not None and cost < lowest:
                best, lowest = part, cost
        if best is None:
            return False
        graph, recorder = transpose.graph, self.context.recorder
        symbols = graph.header.symbols
        relayout = Relayout(graph, best)
        if not relayout.is_runnable():
            recorder.decline(self.name, "the runtime has no kernel for this type", transpose)
        elif relayout.adds_avoided():
            recorder.decline(self.name, ADDS_AVOIDED, transpose)
        elif not self.context.can_grow(graph, relayout.growth):
            recorder.decline(self.name, "the model would grow", transpose)
        else:
            self.context.grow(graph, relayout.growth)
            relayout.apply(self.context, self.name)
            recorder.fire(self.name)
            return True
        graph.header.symbols = symbols
        return False


def _normalization(variance: Node) -> Iterator[Node]:
    """The nodes of the written-out normalization over the last axis that has this mean of squares.

    The runtime fuses them on loading, but only along that axis and with nothing in between.
    """
    squares = variance.operands[0]
    square = squares.produced_by("Pow", "Mul")
    if square is None or (square.op == "Mul" and square.inputs[0] is not square.inputs[1]):
        return
    if not {-1, (squares.rank or 0) - 1} & set(variance.ints("axes") or ()):
        return
    yield from (square, variance)
    value = square.operands[0]
    if cast := value.produced_by("Cast"):
        yield cast
        value = cast.operands[0]
    if (centred := value.produced_by("Sub")) and (
        mean := centred.operands[1].produced_by("ReduceMean")
    ):
        yield from (mean, *mean.output.users)
    node = variance
    for ops in (["Add"], ["Sqrt"], ["Reciprocal", "Div"], ["Mul"], ["Cast"], ["Mul"], ["Add"]):
        user = node.output.only_user
        if user is not None and user.op in ops:
            if ops == ["Add"] and not any(isinstance(value, Const) for value in user.operands):
                break
            yield (node := user)
