"""The constant-folding pass."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from graphmill.ir import Const, Graph, Node, Value
from graphmill.ir.editing import needs_copy
from graphmill.ir.inference import refresh_node
from graphmill.passes import ModelPass, register
from graphmill.passes.folding.constants import Constants
from graphmill.passes.folding.integers import (
    inferred_tensor,
    is_inferred,
    is_shape_arithmetic,
    shape_arithmetic,
)
from graphmill.passes.folding.limits import CannotFold, check_meaning
from graphmill.passes.folding.regions import OVER_BUDGET, Regions


@register
@dataclass(kw_only=True)
class ConstantFolding(ModelPass):
    """Replace what is the same on every run by its result.

    Results are onnxruntime's. Those up to 256 bytes always fold; larger ones only as far as
    they free other constants or fit the growth budget. Random operators, compressed weights,
    initializers that a caller may replace, nodes marked `no_fold` and large fills stay.
    """

    mode: Literal["full", "shape"] = "full"
    """`shape` runs no kernel and reads no weight: it folds only Constant, Shape of a static
    value, and Add, Sub and Mul of integer constants of one type and shape."""
    max_elements: int = 1024
    """The largest result that mode `shape` computes."""

    def run_on_model(self, model: Graph) -> bool:
        return _Folder(self, model).run()


class _Folder:
    """The state of one run."""

    def __init__(self, options: ConstantFolding, model: Graph) -> None:
        self._pass = options
        self._model = model
        self._constants = Constants(model, options)
        self._regions = Regions(model, options.context, self._constants)
        self._declined: dict[Node, str] = {}
        self._shielded: set[Value] = set()
        """Values whose users must not fold, since that would remove a node that has to stay."""

    def run(self) -> bool:
        changed, again = False, True
        while again:
            self._declined.clear()
            changed |= (folded := self._walk(self._model))
            # A later fold may have left a weight to one user alone, which then frees it.
            again = folded and OVER_BUDGET in self._declined.values()
            if self._regions.settle(self._declined):
                changed = again = True  # Large results can fix shapes too.
        for node, reason in self._declined.items():
            if node.is_live:
                self._pass.context.recorder.decline(self._pass.name, reason, node)
        return changed

    def _walk(self, graph: Graph) -> bool:
        changed = False
        for node in graph.nodes():
            if not node.is_live:
                continue
            for body in node.bodies:
                refresh_node(node)
                changed |= self._walk(body)
            if node.op == "DequantizeLinear" and not self._pass.transformation_callback(node):
                changed |= self._constants.localize(node)
            refresh_node(node)
            try:
                changed |= self._fold(node)
            except CannotFold as reason:
                self._declined[node] = str(reason)
        return changed

    def _fold(self, node: Node) -> bool:
        if "no_fold" in node.marks:
            self._shielded.update(node.outputs)
        if self._shielded and not self._shielded.isdisjoint(node.reads()):
            self._shielded.update(value for value in node.outputs if value.elements is not None)
            return False
        if node.op == "Constant":
            return self._hoist(node)
        used = [value for value in node.outputs if value.is_used]
        if not used:
            return False
        if self._pass.mode == "full":
            return self._fold_fully(node, used)
        if not is_shape_arithmetic(node):
            return False
        self._check(node)
        self._constants.replace(node, {used[0]: shape_arithmetic(node, self._pass.max_elements)})
        return True

    def _hoist(self, node: Node) -> bool:
        if not isinstance(value := node.output, Const):
            raise CannotFold("sparse")
        if value.is_output and node.graph is not self._model:
            return False  # The body would need an Identity in its place.
        self._check(node)
        self._constants.hoist(node, value)
        return True

    def _fold_fully(self, node: Node, used: list[Value]) -> bool:
        if node.op == "Identity" and isinstance(source := node.input(0), Const):
            if needs_copy(node.output, source) and not node.output.uses:
                return False
            self._check(node)
            self._constants.replace(node, {node.output: source})
            return True
        inferred = [value for value in used if is_inferred(value)]
        if inferred != used:
            if self._regions.reads_constants(node):
                self._check(node)
                return self._regions.add(node)
            # The node stays for its other results, so an output would only gain an Identity.
            inferred = [value for value in inferred if not value.is_output]
        if inferred:
            self._check(node)
            self._constants.replace(node, {value: inferred_tensor(value) for value in inferred})
        return bool(inferred)

    def _check(self, node: Node) -> None:
        if self._pass.transformation_callback(node):
            self._shielded.update(node.outputs)
            raise CannotFold("kept by the callback")
        check_meaning(node)
