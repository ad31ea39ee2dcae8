"""Where each node comes from."""

from dataclasses import dataclass

from graphmill.ir import Graph
from graphmill.ir.census import all_graphs
from graphmill.passes import ModelPass, register


@register
@dataclass(kw_only=True)
class InitNodeInfo(ModelPass):
    """Make each node that has no provenance its own source.

    A node without a name goes by its operator and first output. Rewrites hand provenance on, so a
    fused node lists all the nodes that it stands for.
    """

    def run_on_model(self, model: Graph) -> bool:
        changed = False
        for graph in all_graphs(model):
            for node in graph.nodes():
                if not node.sources and not self.transformation_callback(node):
                    node.sources, changed = (node.label,), True
                    self.context.recorder.fire(self.name)
        return changed
