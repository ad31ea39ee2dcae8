"""Bringing what is known of the types in line with what a reader of the result would know."""

from dataclasses import dataclass

from graphmill.ir import Graph
from graphmill.ir.inference import infer_shapes
from graphmill.passes import ModelPass, register


@register
@dataclass(kw_only=True)
class ReinferShapes(ModelPass):
    """Forget the types that rules have handed on, and infer them from the graph as it now is.

    A size keeps the formula that it got in the source, where the new graph may give a simpler one.
    Without this pass, optimizing a result again could find more to do.
    """

    def run_on_model(self, model: Graph) -> bool:
        before = _knowledge(model)
        infer_shapes(model)
        return _knowledge(model) != before


def _knowledge(model: Graph) -> object:
    types = [value.type for graph in model.graphs() for value in graph.values()]
    return types, model.header.symbols, dict(model.header.marks)
