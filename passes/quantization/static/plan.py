"""The choices of static int8: which layers run on integers, with what factors and ranges."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from graphmill.ir import Array, Const, Graph, Node, Value
from graphmill.passes import PassContext
from graphmill.passes.quantization.layers import Layer, find_heads, find_layers
from graphmill.passes.quantization.smoothing import smoothing_factors
from graphmill.passes.quantization.static.activations import (
    Quantizer,
    quantize_input,
    quantize_region,
)
from graphmill.passes.quantization.static.equalization import equalize
from graphmill.passes.quantization.static.measuring import Scaled, find_ranges, measure
from graphmill.passes.quantization.static.region import find_logits, find_region, result_of
from graphmill.runtime.statistics import Method, Statistics


@dataclass
class LayerPlan:
    """The layer reads `x / input_factors` and writes `y / output_factors`."""

    seen: Statistics | None = None
    """Of the input before it was divided."""
    remark: str = ""
    """Why the layer cannot or should not run on integers."""
    input_factors: Array | None = None
    output_factors: Array | None = None
    input_step: float = 0.0
    """The scale of the input's quantizer, if it has one."""
    output_noise: float = 0.0
    """The power of the error of the output's quantizer, as a share of the output's."""


class Plan:
    """What suits the model if nothing is excluded. Making it leaves the model as it is."""

    def __init__(
        self, context: PassContext, model: Graph, layers: Sequence[Layer], method: Method
    ) -> None:
        self._model = model
        self.layers = {node: LayerPlan(remark=why) for node, why in _remarks(model, layers).items()}
        reachable = {layer.node: layer for layer in layers if _is_reachable(model, layer)}
        self._convs = [n for n in reachable if n.op == "Conv" and not self.layers[n].remark]
        values = find_region(model, self._convs, lambda node: False).measured
        inputs, self._seen = measure(context, model, list(reachable.values()), values)
        self._unseen = set(values) - self._seen.keys()
        for node in reachable:
            plan = self.layers[node]
            plan.seen = inputs.get(node)
            if plan.seen is None or (node.op == "Conv" and result_of(node) in self._unseen):
                plan.remark = plan.remark or "the samples give it no finite range"
        self._convs = [node for node in self._convs if not self.layers[node].remark]
        self._region = find_region(model, self._convs, self._is_unseen)
        self._groups = equalize(model, reachable, self._region, self._seen)

        factors = {value: group.factors for group in self._groups for value in group.values}
        self._scaled: dict[Value | Node, Scaled] = {
            value: Scaled(
                value,
                self._seen[value],
                factors.get(value, np.ones(1)),
                axis=1,
                is_feature_map=self._region.writes(value),
            )
            for value in self._region.measured
        }
        self._siblings = _by_input(
            [
                layer
                for n, layer in reachable.items()
                if not (layer.is_conv or self.layers[n].remark)
            ]
        )
        for first, *others in self._siblings:
            seen, matrices = inputs[first.node], [layer.matrix() for layer in (first, *others)]
            s = smoothing_factors(seen.minimum, seen.maximum, seen.variance, matrices)
            self._scaled[first.node] = Scaled(first.input, seen, s, first.input_axis)
        self._ranges = find_ranges(context, model, self._scaled, method)

    def place(self, is_kept: Callable[[Node], bool], *, symmetric: bool, by: str) -> None:
        """Edit the activations, and note in `layers` what the weights must then make up for."""
        quantizers = {key: Quantizer.of(*r, symmetric=symmetric) for key, r in self._ranges.items()}
        convs = [node for node in self._convs if not is_kept(node)]
        region = find_region(self._model, convs, lambda n: is_kept(n) or self._is_unseen(n))
        groups = [
            group for group in self._groups if not region.grids.keys().isdisjoint(group.values)
        ]
        for group in groups:
            for node in group.readers:
                self.layers[node].input_factors = group.factors
            for node in group.writers:
                self.layers[node].output_factors = group.factors
        grids = {value: quantizers[self._region.grids[value]] for value in region.grids}
        for node in convs:
            plan, result = self.layers[node], result_of(node)
            plan.input_step = grids[node.operands[0]].scale
            plan.output_noise = _noise_share(self._scaled[result], grids[result].scale)
        quantize_region(region, groups, grids, by)

        for siblings in self._siblings:
            scaled, quantizer = self._scaled[siblings[0].node], quantizers[siblings[0].node]
            if not (nodes := [layer.node for layer in siblings if not is_kept(layer.node)]):
                continue
            equalized = self.layers[nodes[0]].input_factors
            factors = (1.0 if equalized is None else equalized) / scaled.factors
            quantize_input(nodes, factors, scaled.axis, quantizer, by)
            for node in nodes:
                self.layers[node].input_factors = scaled.factors
                self.layers[node].input_step = quantizer.scale

    def _is_unseen(self, node: Node) -> bool:
        return result_of(node) in self._unseen


def _remarks(model: Graph, layers: Sequence[Layer]) -> dict[Node, str]:
    """For each layer, why it is to compute in float, as far as the graph tells."""
    heads, logits = find_heads(model, find_layers(model)), find_logits(model)
    musts, shoulds = {}, {}
    for layer in layers:
        node, conv = layer.node, layer.is_conv
        musts[node] = shoulds[node] = ""
        if node.graph is not model:
            musts[node] = shoulds[node] = "calibration cannot see into a body"
        elif not _is_reachable(model, layer):
            musts[node] = shoulds[node] = "its bias is no constant"
        elif node in heads or (conv and set((layer.input.shape or ())[2:]) == {1}):
            shoulds[node] = "it sees one row for each sample"
        elif conv and node.output in logits:
            shoulds[node] = "it writes logits"
    return musts if all(shoulds.values()) else shoulds


def _is_reachable(model: Graph, layer: Layer) -> bool:
    return layer.node.graph is model and (layer.bias is None or isinstance(layer.bias, Const))


def _by_input(products: Sequence[Layer]) -> list[list[Layer]]:
    siblings: dict[tuple[Value, bool], list[Layer]] = {}
    for layer in products:
        siblings.setdefault((layer.input, layer.input_axis == 0), []).append(layer)
    return list(siblings.values())


def _noise_share(scaled: Scaled, step: float) -> float:
    seen = scaled.seen
    noise = np.mean(np.square(step * scaled.factors)) / 12
    power = np.mean(seen.variance + np.square(seen.mean))
    return float(noise / power) if power > 0 else 0.0
