"""What the precisions that need no samples share, and the first of them: `int8-weights`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from pydantic import JsonValue

from graphmill.ir import DType, Graph, Node
from graphmill.passes import Manager, ModelPass, PassProperty, register
from graphmill.passes.opsets.targets import RaiseOpset
from graphmill.passes.quantization.fitting import observe
from graphmill.passes.quantization.layers import PRODUCTS, Layer, find_heads, find_layers
from graphmill.passes.quantization.replacing import store
from graphmill.passes.quantization.selection import is_excluded, layer_name, note_unmatched
from graphmill.passes.quantization.storage import int8_blocks
from graphmill.passes.quantization.weights import Weight, find_weights
from graphmill.runtime.statistics import Statistics


@dataclass(frozen=True)
class Outcome:
    noise: float
    remark: str = ""
    """Why the weights have another form than the precision's own."""


@dataclass(kw_only=True)
class Compression(ModelPass):
    """Replaces each weight once, for all its readers. A subclass says with what."""

    properties = PassProperty.ESSENTIAL
    needs: ClassVar[tuple[int, str]] = (0, "")
    """The opset of the precision's own form, and what in it needs that."""

    exclude: tuple[str, ...] = ()
    """Nodes that keep their float weights: globs on their names, or operator types."""

    def run_on_model(self, model: Graph) -> bool:
        raised = self._raise_opset(model)
        note_unmatched(model, self.exclude, self.context)
        weights = find_weights(model)
        # The excluded layers are observed too, so that the cached statistics serve every choice.
        layers = [layer for weight in weights if (layer := weight.only_layer) and weight.is_finite]
        heads = find_heads(model, find_layers(model))
        seen = self.prepare(model, layers)
        # Names move as nodes are replaced, so every choice is made first.
        plan = [
            (weight, [layer_name(node) for node in weight.readers], self._obstacle(weight))
            for weight in weights
        ]
        covered = {node for weight in weights for node in weight.readers}
        report = [
            _entry(layer_name(node), False, Outcome(0.0, _why_no_weights(node)))
            for node in model.walk()
            if node.op in PRODUCTS and node not in covered
        ]
        for weight, names, obstacle in plan:
            outcome = Outcome(0.0, obstacle)
            if not obstacle:
                statistics = seen.pop(weight.readers[0], None)
                outcome = self.compress(weight, statistics, heads.issuperset(weight.readers))
                self.context.recorder.fire(self.name)
            report += [_entry(name, not obstacle, outcome) for name in names]
        done = sum(len(names) for _, names, obstacle in plan if not obstacle)
        summary = f"{done} of {len(report)} layers have quantized weights; --json lists them"
        self.context.recorder.report("layers", report, summary)
        return raised or not all(obstacle for _, _, obstacle in plan)

    def prepare(self, model: Graph, layers: Sequence[Layer]) -> dict[Node, Statistics]:
        """Observe these layers' inputs, before any weight is replaced."""
        return observe(self.context, model, layers)

    def compress(self, weight: Weight, seen: Statistics | None, is_head: bool) -> Outcome:
        """Only a weight that one layer reads has statistics."""
        raise NotImplementedError

    def takes_own_form(self, weight: Weight, is_head: bool) -> bool:
        """Whether this weight gets the form that `needs` speaks of."""
        return False

    def _obstacle(self, weight: Weight) -> str:
        reasons = [reason for node in weight.readers if (reason := self._spares(node))]
        if reasons:
            alone = len(reasons) == len(weight.readers)
            return reasons[0] if alone else "its weights are shared with a node that stays in float"
        return "" if weight.is_finite else "its weights are not finite"

    def _spares(self, node: Node) -> str:
        if "keep_precision" in node.marks:
            return "marked keep_precision"
        excluded = is_excluded(node, self.exclude) or self.transformation_callback(node)
        return "excluded" if excluded else ""

    def _raise_opset(self, model: Graph) -> bool:
        before, (opset, cause) = model.header.opset, self.needs
        if before >= opset:
            return False
        heads = find_heads(model, find_layers(model))
        if not any(
            self.takes_own_form(weight, heads.issuperset(weight.readers))
            and not self._obstacle(weight)
            for weight in find_weights(model)
        ):
            return False
        manager = Manager(self.get_pass_config())
        manager.register_pass(RaiseOpset, opset=opset)
        manager.run_passes(model, self.context)
        self.context.recorder.note(f"the opset is raised from {before} to {opset}, for {cause}")
        return True


def _entry(name: str, quantized: bool, outcome: Outcome) -> JsonValue:
    return {"name": name, "quantized": quantized, "reason": outcome.remark, "noise": outcome.noise}


def _why_no_weights(node: Node) -> str:
    if node.output.dtype.is_float and node.output.dtype is not DType.FLOAT:
        return f"it computes in {node.output.dtype.numpy}"
    return "its weights have other uses" if Layer.of(node) else "it has no constant float32 weights"


@register
@dataclass(kw_only=True)
class QuantizeInt8Weights(Compression):
    """Store weights and embedding tables as int8, in blocks. The model still computes in float."""

    def compress(self, weight: Weight, seen: Statistics | None, is_head: bool) -> Outcome:
        return Outcome(store(weight, int8_blocks, seen, by=self))
