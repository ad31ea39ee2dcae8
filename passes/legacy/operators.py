"""Doing without the operators that a runtime lacks."""

from dataclasses import dataclass

import onnx

from graphmill.ir import Graph
from graphmill.ir.census import all_graphs
from graphmill.ir.schemas import qualified
from graphmill.passes import ModelPass, PassProperty, PassRefused, PassSpecError, register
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
        marks = model.header.marks
        before = marks.pop("avoid_ops", [])  # A decomposition may pass through an avoided form.
        changed = self.decompose and self._write_out(model)
        marks["avoid_ops"] = sorted({*before, *self.ops})
        return changed or marks["avoid_ops"] != before

    def _write_out(self, model: Graph) -> bool:
        found = [n for graph in all_graphs(model) for n in graph.nodes() if n.op in self.ops]
        if not found:
            return False
        decomposer = Decomposer(self)
        for root in found:
            pending, label = [(root, 0)], f'{root.op} "{root.label}"'
            while pending:
                node, steps = pending.pop()
                if not node.is_live or node.op not in self.ops:
                    continue
                kept = self.transformation_callback(node) or decomposer.is_kept(node)
                made = None if kept or steps > _MOST_STEPS else decomposer.decompose(node)
                if made is None:
                    why = "a callback keeps" if kept else "there is no other form of"
                    what = f"the {node.op} in it" if steps else "it"
                    raise PassRefused(None, f"cannot avoid {label}: {why} {what}")
                pending += [(inner, steps + 1) for new in made for inner in new.walk()]
        return True
