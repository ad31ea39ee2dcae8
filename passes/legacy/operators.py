"""Doing without the operators that a runtime lacks."""

from dataclasses import dataclass

import onnx

from graphmill.ir import Const, Graph, Node, Value, editing
from graphmill.ir.builder import Builder
from graphmill.ir.census import all_graphs
from graphmill.ir.inference import refresh_shapes
from graphmill.ir.schemas import qualified
from graphmill.passes import ModelPass, PassProperty, PassRefused, PassSpecError, register
from graphmill.passes.cleanup.functions import InlineFunctions, drop_uncalled_functions
from graphmill.passes.framework.avoiding import MARK, avoided
from graphmill.passes.interface.names import nearest
from graphmill.passes.opsets.decomposing import Decomposer

_MOST_STEPS = 8
"""One decomposition may make what another has to write out."""


@register
@dataclass(kw_only=True)
class AvoidOps(ModelPass):
    """Write these operators out in others, or refuse the model. No later rule adds one."""

    properties = PassProperty.ESSENTIAL

    ops: tuple[str, ...]
    """Their names: `Gelu`, or `domain::Name` outside the standard domain."""
    decompose: bool = True
    """False leaves those that are present, so that optimizations may remove them first."""

    def __post_init__(self) -> None:
        known = {qualified(s.domain, s.name) for s in onnx.defs.get_all_schemas_with_history()}
        for name in self.ops:
            if name not in known and name.rpartition("::")[0] in ("", "ai.onnx", "ai.onnx.ml"):
                raise PassSpecError(f'unknown operator "{name}"; {nearest(name, sorted(known))}')

    def run_on_model(self, model: Graph) -> bool:
        before = list(avoided(model))
        model.header.marks[MARK] = after = sorted({*before, *self.ops})
        if not self.decompose:
            return after != before
        changed = self._inline(model)
        decomposer = Decomposer(self)
        # Where a replacement meets an output it may leave an Identity, so look again.
        while found := self._found(model):
            refresh_shapes(model)
            for node in found:
                self._write_out(node, decomposer)
            changed = True
        for function in model.header.functions.values():
            if "Constant" in self.ops and function.body.initializers:  # Exported as such nodes.
                raise PassRefused(None, f'cannot avoid Constant in the function "{function.name}"')
        return changed or after != before

    def _found(self, model: Graph) -> list[Node]:
        return [n for graph in all_graphs(model) for n in graph.nodes() if self._avoids(n)]

    def _avoids(self, node: Node) -> bool:
        return qualified(node.domain, node.op_type) in self.ops

    def _inline(self, model: Graph) -> bool:
        """A function's nodes have no types and may lack attributes, so work on its calls."""
        functions = model.header.functions.values()
        if not any(
            qualified(function.domain, function.name) in self.ops
            or ("Constant" in self.ops and function.body.initializers)
            or any(map(self._avoids, function.body.walk()))
            for function in functions
        ):
            return False
        inliner = InlineFunctions()
        inliner.context = self.context
        inliner.set_pass_config(self.get_pass_config())
        return inliner.run_on_model(model) | bool(drop_uncalled_functions(model))

    def _write_out(self, root: Node, decomposer: Decomposer) -> None:
        origin = f", which comes from {root.rules[-1]}" if root.rules else ""
        pending, label = [(root, 0)], f'{root.op} "{root.label}"{origin}'
        while pending:
            node, steps = pending.pop()
            if not node.is_live or not self._avoids(node):
                continue
            made = None
            if self.transformation_callback(node) or decomposer.is_kept(node):
                why = "a callback keeps"
            elif any(attr.ref for attr in node.attrs.entries.values()):
                why = "a function's caller gives an attribute to"
            else:
                why = "there is no other form of"
                made = self._replace(node, decomposer) if steps <= _MOST_STEPS else None
            if made is None:
                what = f"the {node.op} in it" if steps else "it"
                raise PassRefused(None, f"cannot avoid {label}: {why} {what}")
            pending += [(inner, steps + 1) for new in made for inner in new.walk()]

    def _replace(self, node: Node, decomposer: Decomposer) -> list[Node] | None:
        """The new nodes, or None if there is no other form."""
        if node.op == "Identity":
            return self._bypass(node, node.operands[0])
        if node.op == "Constant" and isinstance(value := node.output, Const):
            return self._bypass(node, node.graph.constant(value.tensor, value.name))
        return decomposer.decompose(node)

    def _bypass(self, node: Node, value: Value) -> list[Node] | None:
        """An output that needs a node of its own gets one that changes nothing."""
        made: list[Node] = []
        if editing.needs_copy(node.output, value):
            m = Builder(node.graph)
            if value.type.containers:
                return None
            if value.dtype and "Cast" not in self.ops:
                value = m.op.Cast(value, to=int(value.dtype))
            elif value.rank and "Concat" not in self.ops:
                value = m.op.Concat(value, axis=0)
            else:
                return None
            made = m.commit([value], before=node, hint=node.name or node.output.name)
            editing.inherit(made[0], [node], self.name)
        editing.substitute([(node.output, value)], by=self.name)
        editing.remove_dead([node])
        self.context.recorder.fire(self.name)
        return made
