"""The order of nodes."""

from dataclasses import dataclass

from graphmill.ir import Graph
from graphmill.passes import ModelPass, register


@register
@dataclass(kw_only=True)
class EnumerateNodes(ModelPass):
    """Sort the nodes topologically, moving as few as possible, and mark each with its `index`.

    The count runs through the whole model: the nodes of a body follow their owner.
    """

    def run_on_model(self, model: Graph) -> bool:
        changed = False
        for graph in list(model.graphs()):
            changed |= graph.sort()
        for index, node in enumerate(model.walk()):
            if node.marks.get("index") != index and not self.transformation_callback(node):
                node.marks["index"], changed = index, True
                self.context.recorder.fire(self.name)
        return changed
