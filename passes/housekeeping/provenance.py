"""Where each node comes from."""

from dataclasses import dataclass

from graphmill.ir import Graph
from graphmill.ir.census import all_graphs
from graphmill.ir.ledger import ledger_of
from graphmill.passes import ModelPass, register


@register
@dataclass(kw_only=True)
class InitNodeInfo(ModelPass):
    """Make each node that has no provenance its own source.

    A node without a name goes by its operator and first output. Rewrites hand provenance on, so a
    fused node lists the nodes that it stands for, up to 256.
    """

    ledger: bool = False
    """Take the model as it is now for the source of a later `generate-mapping-file`."""

    def needs_ledger(self) -> bool:
        return self.ledger

    def run_on_model(self, model: Graph) -> bool:
        changed = self.ledger
        if self.ledger and (ledger := ledger_of(model)):
            ledger.start()
        for graph in all_graphs(model):
            for node in graph.nodes():
                if not node.sources and not self.transformation_callback(node):
                    node.sources, changed = (node.label,), True
                    self.context.recorder.fire(self.name)
        return changed
