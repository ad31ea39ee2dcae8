"""Converting a float32 model to float16, as far as that is safe."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from pydantic import JsonValue

from graphmill.ir import Const, DType, Graph, Node, Value
from graphmill.passes import Manager, ModelPass, PassProperty, PassRefused, Relation, register
from graphmill.passes.precision.interface import Retyped, RetypedInterface
from graphmill.passes.precision.masks import tame_masks
from graphmill.passes.precision.noise import half_noise
from graphmill.passes.precision.retyping import Retyping
from graphmill.passes.precision.sensitivity import (
    OVERFLOW,
    UNDERFLOW,
    MarkPrecisionSensitiveSubgraphs,
    weights_of,
)
from graphmill.passes.precision.storage import store_as_half, weight_casts
from graphmill.passes.precision.tensors import converted
from graphmill.passes.quantization.selection import is_excluded, layer_name, note_unmatched
from graphmill.passes.shapes.divides import LAYERS, MarkPrecisionSensitiveDivides
from graphmill.runtime.statistics import Statistics

_LARGE_SIZE = 256
"""From this many elements on, a constant in float16 saves more than its Cast takes."""


@register
@dataclass(kw_only=True)
class ConvertFP32ToFP16(ModelPass, name="convert-fp32-to-fp16"):
    """Store and compute in float16, but for what `mark-precision-sensitive-subgraphs` marks.

    A region without a layer or a large constant stays too, since it would only gain Casts, and so
    do the ports of bodies. A layer that stays for its range still stores its weights as float16.
    Hugely negative constants that only replace the scores of a Softmax become -10000.
    """

    properties = PassProperty.CHANGES_INTERFACE | PassProperty.CHANGE_DYNAMIC_STATE

    weights_only: bool = False
    """Store float16 behind Casts, and compute in float32."""
    keep_io_types: bool = True
    """False converts the model's inputs and outputs too, but for inputs with a default."""
    exclude: tuple[str, ...] = ()
    """Nodes that stay, with their weights: patterns of names, or operator types."""

    def relation(self) -> Relation:
        return (Retyped if self.keep_io_types else RetypedInterface)({DType.FLOAT: DType.FLOAT16})

    def run_on_model(self, model: Graph) -> bool:
        note_unmatched(model, self.exclude, self.context)
        layers = {
            node: held
            for node in model.walk()
            if (held := weights_of(node)) and held[0].dtype is DType.FLOAT
        }
        changed = not self.weights_only and tame_masks(model, self._stays, self)
        manager = Manager(self.get_pass_config())
        manager.set_per_pass_validation(False)
        manager.register_pass(MarkPrecisionSensitiveDivides)
        marking = manager.register_pass(MarkPrecisionSensitiveSubgraphs, exclude=self.exclude)
        changed |= manager.run_passes(model, self.context)
        large = self.context.recorder.results.pop(marking.name, None)
        if isinstance(large, list) and large and not self.keep_io_types:
            reason = f'output "{large[0]}" is too large for float16; leave keep_io_types on'
            raise PassRefused(None, reason)

        retyping = Retyping(
            model,
            DType.FLOAT,
            DType.FLOAT16,
            stays=lambda node: self.weights_only or bool(node.bodies) or self._stays(node),
            keep_io_types=self.keep_io_types,
            by=self,
        )
        if self.keep_io_types:
            retyping.keep_idle_regions(_gains)
        weights = {weight for held in layers.values() for weight in held}
        stored = [
            value
            for graph in model.graphs()
            for value in graph.values()
            if isinstance(value, Const)
            and (value in weights or _is_large(value))
            and self._may_round(value)
            and not all(user in retyping.moves for user in value.users)
        ]
        halved = set(stored)
        entries = [
            self._entry(node, marking.seen, node in retyping.moves, not halved.isdisjoint(held))
            for node, held in layers.items()
        ]
        moved = sum(node in retyping.moves for node in layers)
        summary = f"{moved} of {len(layers)} layers compute in float16; --json lists them"
        self.context.recorder.report("layers", entries, summary)
        for weight in stored:
            store_as_half(weight, by=self)
        return retyping.apply() or changed or bool(stored)

    def _stays(self, node: Node) -> bool:
        is_kept = "keep_precision" in node.marks or is_excluded(node, self.exclude)
        return is_kept or self.transformation_callback(node)

    def _may_round(self, weight: Const) -> bool:
        def agrees(user: Node) -> bool:
            if is_excluded(user, self.exclude) or self.transformation_callback(user):
                return False
            reason = user.marks.get("keep_precision")
            return reason is None or (reason in (OVERFLOW, UNDERFLOW) and bool(weights_of(user)))

        is_plain = weight.dtype is DType.FLOAT and not weight.is_output
        is_scale = any("Quantize" in user.op or "Dequantize" in user.op for user in weight.users)
        return is_plain and not is_scale and all(map(agrees, weight.users))

    def _entry(
        self, layer: Node, seen: Mapping[Value, Statistics], computes: bool, stores: bool
    ) -> JsonValue:
        mark = layer.marks.get("keep_precision", "it does not run in float16")
        reason = mark if isinstance(mark, str) else "it is marked keep_precision"
        if computes or (stores and self.weights_only):
            reason = ""
        elif stores:
            reason = f"only the weights: {reason}"
        return {
            "name": layer_name(layer),
            "quantized": computes or stores,
            "reason": reason,
            "noise": half_noise(layer, seen, computes=computes) if computes or stores else 0.0,
        }


def _is_large(value: Value) -> bool:
    return isinstance(value, Const) and value.dtype.is_float and value.size >= _LARGE_SIZE


def _gains(node: Node) -> bool:
    return node.op in LAYERS or bool(weights_of(node)) or any(map(_is_large, node.operands))


@register
@dataclass(kw_only=True)
class ConvertCompressedOnlyToLegacy(ModelPass):
    """Remove the Casts on weights that are stored as float16. Other models stay as they are."""

    properties = PassProperty.CHANGES_INTERFACE | PassProperty.CHANGE_DYNAMIC_STATE

    to: Literal["float16", "float32"] = "float16"
    """float16 converts the computation as `convert-fp32-to-fp16` does, and expands only the
    weights of the nodes that have to stay. float32 expands all."""

    def relation(self) -> Relation:
        return ConvertFP32ToFP16().relation() if self.to == "float16" else super().relation()

    def run_on_model(self, model: Graph) -> bool:
        if not weight_casts(model):
            return False
        changed = False
        if self.to == "float16":
            manager = Manager(self.get_pass_config())
            manager.set_per_pass_validation(False)
            manager.register_pass(ConvertFP32ToFP16)
            changed = manager.run_passes(model, self.context)
        for cast, stored in weight_casts(model):
            if not self.transformation_callback(cast):
                tensor = converted(stored, DType.FLOAT, self.context)
                cast.graph.replace(cast, [model.constant(tensor, cast.output.name)], by=self)
                changed = True
        return changed
