"""Unique names."""

from dataclasses import dataclass

from graphmill.ir import Graph
from graphmill.ir.names import make_names_unique
from graphmill.passes import ModelPass, register


@register
@dataclass(kw_only=True)
class ResolveNameCollisions(ModelPass):
    """Make the names of nodes and of values unique across all bodies, with `_2`, `_3`.

    The model's inputs and outputs keep theirs. Each local function has names of its own.
    """

    def run_on_model(self, model: Graph) -> bool:
        roots = [model, *(function.body for function in model.header.functions.values())]
        renamed = sum(make_names_unique(root, self.transformation_callback) for root in roots)
        for _ in range(renamed):
            self.context.recorder.fire(self.name)
        return renamed > 0
