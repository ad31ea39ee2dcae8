"""Branches that are always taken."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache

from graphmill.ir import Graph, Node
from graphmill.ir.editing import can_copy
from graphmill.ir.inference import refresh_node
from graphmill.ir.inference.lookahead import forced_condition
from graphmill.ir.inlining import Inliner
from graphmill.passes import ModelPass, register


@register
@dataclass(kw_only=True)
class UnrollIf(ModelPass):
    """Replace an If with the branch that it takes, if that is constant or follows from shapes.

    It also follows from shapes if the other branch gives a rank that a later node must reject.
    The branch's nodes and values keep their names, unless the model has them more than once.
    """

    def run_on_model(self, model: Graph) -> bool:
        holders = cache(lambda: _count_names(model))

        def rename(name: str) -> str:
            return model.fresh_name(name) if holders()[name] > 1 else name

        changed = False
        # What a loop's body yields once it is simpler may decide an If that was passed.
        while list(self._unroll(model, rename)):
            changed = True
        return changed

    def _unroll(self, graph: Graph, rename: Callable[[str], str]) -> Iterator[Node]:
        pending = graph.nodes()[::-1]
        while pending:
            node = pending.pop()
            if not node.is_live:
                continue
            refresh_node(node)
            if node.op == "If" and (branch := self._taken_branch(node)) is not None:
                inliner = Inliner(node, by=self.name, rename=rename)
                pending += reversed(inliner.finish(inliner.copy(branch)))
                self.context.recorder.fire(self.name)
                yield node
                continue
            for body in node.bodies:
                yield from self._unroll(body, rename)

    def _taken_branch(self, node: Node) -> Graph | None:
        condition = node.operands[0].ints()
        if condition is None and (forced := forced_condition(node)) is not None:
            condition = (forced,)
        if condition is None or len(condition) != 1:
            return None
        if "no_fold" in node.marks or self.transformation_callback(node):
            return None
        branch = node.attrs.graph("then_branch" if condition[0] else "else_branch")
        if any(len(value.output_of) > 1 and not can_copy(value) for value in branch.outputs):
            self.context.recorder.decline(self.name, "Identity cannot copy an output", node)
            return None
        return branch


def _count_names(model: Graph) -> Counter[str]:
    """A node may be named as a value is, so each kind is counted apart."""
    values = Counter(value.name for graph in model.graphs() for value in graph.values())
    return values | Counter(node.name for node in model.walk())
