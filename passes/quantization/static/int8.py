"""The precision `int8`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from graphmill.ir import Array, Const, Graph, Node, Tensor, editing
from graphmill.ir.builder import Builder
from graphmill.passes import Composite, PassProperty, PassRefused, Step, register
from graphmill.passes.low_precision.saturation import adds_pairs
from graphmill.passes.quantization.compression import Compression, Outcome
from graphmill.passes.quantization.fitting import Inputs, Rounded, is_trusted, round_matrix
from graphmill.passes.quantization.layers import Layer
from graphmill.passes.quantization.replacing import commit, replace_layer, store
from graphmill.passes.quantization.rounding import Grid, pair_bounded_grid, symmetric_grid
from graphmill.passes.quantization.selection import layer_name
from graphmill.passes.quantization.static.plan import LayerPlan, Plan
from graphmill.passes.quantization.storage import named, stored_layer
from graphmill.passes.quantization.weights import Weight
from graphmill.runtime.statistics import Method, Statistics

_LARGEST_BIAS = 2.0**29
"""In steps. The rest of int32 is for the sum of the products."""


@register
@dataclass(kw_only=True)
class QuantizeInt8(Composite):
    """Quantize weights and activations to 8 bits, with ranges from the calibration samples."""

    properties = PassProperty.ESSENTIAL

    exclude: tuple[str, ...] = ()
    """Nodes that stay in float: globs on their names, or operator types."""
    method: Method = "minmax"
    """How an activation's range is chosen. The other two run the samples a second time."""
    symmetric: bool = False
    """Write int8 with zero points of 0, as TensorRT requires."""
    form: Literal["qdq", "qoperator", "integer"] = "qdq"
    """Float operators between Q and DQ, QLinear operators, or ConvInteger and MatMulInteger."""

    def steps(self) -> Sequence[Step]:
        shared = {"exclude": self.exclude, "symmetric": self.symmetric}
        return [
            Step.of("pot-transformations"),
            Step.of(PlaceQuantizers, method=self.method, **shared),
            Step.of("low-precision", form=self.form, **shared),
        ]


@register
@dataclass(kw_only=True)
class PlaceQuantizers(Compression):
    """Calibrate, even out the channels, round the weights, and put FakeQuantize on activations."""

    needs = (13, "DequantizeLinear with a scale for each channel")

    method: Method = "minmax"
    """How an activation's range is chosen. The other two run the samples a second time."""
    symmetric: bool = False
    """Give activations zero points of 0 in int8."""

    def run_on_model(self, model: Graph) -> bool:
        if not self.context.samples:
            raise PassRefused(None, "int8 needs calibration samples; int8-dynamic works without")
        return super().run_on_model(model)

    def takes_own_form(self, weight: Weight, is_head: bool) -> bool:
        layer = weight.only_layer
        return layer is not None and layer.node.graph.owner is None and not is_head

    def prepare(self, model: Graph, layers: Sequence[Layer]) -> dict[Node, Statistics]:
        layers = [self._with_plain_bias(layer) for layer in layers]
        plan = Plan(self.context, model, layers, self.method)
        plan.place(lambda node: bool(self._spares(node)), symmetric=self.symmetric, by=self.name)
        self._plans = plan.layers
        for layer in layers:
            if self._spares(layer.node):
                self._rescale(layer, plan.layers[layer.node])
        return {node: p.seen for node, p in plan.layers.items() if p.seen and is_trusted(p.seen)}

    def compress(self, weight: Weight, seen: Statistics | None, is_head: bool) -> Outcome:
        if weight.only_layer is None:
            cause = "they are shared" if weight.layers else "not a product with a constant matrix"
            noise = store(weight, symmetric_grid, by=self)
            return Outcome(noise, f"only the weights: {'a table' if weight.lookups else cause}")
        layer = Layer.of(weight.readers[0])  # It reads a quantizer by now.
        assert layer is not None
        plan, m = self._plans.pop(layer.node), Builder(layer.node.graph)
        rounded = _round(layer, plan, seen)
        if plan.remark:
            # Or the pipeline would round a pooled input on the grid from before the pool.
            layer.node.marks["keep_precision"] = True
            replace_layer(m, layer, stored_layer(m, layer, rounded), self)
            return Outcome(rounded.noise, f"only the weights: {plan.remark}")
        name, scale = layer.weight.name, rounded.grid.scale[0]
        weights = m.op.DequantizeLinear(
            named(m, layer.operand(rounded.integers), f"{name}_quantized"),
            named(m, scale, f"{name}_scale"),
            named(m, np.zeros(len(scale), np.int8), f"{name}_zero_point"),
            axis=layer.operand_axis,
        )
        replace_layer(m, layer, layer.rebuild(m, layer.input, weights, rounded.shift), self)
        return Outcome(rounded.noise + plan.output_noise)

    def _with_plain_bias(self, layer: Layer) -> Layer:
        """An integer kernel adds one constant to each channel, so any other term gets an Add."""
        node, term = layer.node, layer.bias
        is_plain = isinstance(term, Const) and term.shape[:-1] in ((), (1,))
        if node.op != "Gemm" or term is None or is_plain or node.graph.owner is not None:
            return layer
        m = Builder(node.graph)
        total = m.op.Add(node.output, layer.shifted_bias(m))
        commit(m, [total], before=node.next, sources=[node], by=self)
        node.name = layer_name(node)
        editing.substitute([(node.output, total)], by=self.name)
        node.set_input(2, None)
        return replace(layer, bias=None)

    def _rescale(self, layer: Layer, plan: LayerPlan) -> None:
        """A layer that stays in float still has to make up for its neighbours' factors."""
        if plan.input_factors is None and plan.output_factors is None:
            return
        factors = layer.operand(_factors(layer, plan) * np.ones(layer.shape, np.float32))
        factors = factors if layer.output_axis == layer.operand_axis else factors.T
        self._set(layer.node, layer.weight, layer.weight.array() * factors)
        if plan.output_factors is not None and isinstance(layer.bias, Const):
            self._set(layer.node, layer.bias, layer.bias.array() / plan.output_factors)

    def _set(self, node: Node, old: Const, values: Array) -> None:
        """The node, or its Transpose, reads these values. Any other user keeps the old ones."""
        new = node.graph.constant(self.context.spill(Tensor.of(values, old.dtype)), old.name)
        for user, slot in list(old.uses):
            if user is node or not set(user.outputs).isdisjoint(node.inputs):
                user.set_input(slot, new)
        if not old.is_used:
            old.graph.initializers.pop(old, None)
            editing.remove_dead([old.producer] if old.producer else [])


def _factors(layer: Layer, plan: LayerPlan) -> Array:
    """What the layer's matrix is multiplied by."""
    rows = np.ones((1, 1)) if plan.input_factors is None else layer.by_row(plan.input_factors)
    factors: Array = rows if plan.output_factors is None else rows / plan.output_factors
    return factors.astype(np.float32)


def _round(layer: Layer, plan: LayerPlan, seen: Statistics | None) -> Rounded:
    """Its shift also divides the bias by the factors of the output."""
    inputs = Inputs.of(layer, seen) if seen else None
    if inputs and plan.input_factors is not None:
        inputs = inputs.divided(layer.by_row(plan.input_factors).astype(np.float32))
    bias = layer.bias.f64() if isinstance(layer.bias, Const) else np.zeros(1)
    scaled = bias if plan.output_factors is None else bias / plan.output_factors

    def choose_grid(matrix: Array) -> Grid:
        if plan.remark:
            return symmetric_grid(matrix)
        paired = adds_pairs(layer.node, layer.weight.shape)
        grid = pair_bounded_grid(matrix) if paired else symmetric_grid(matrix)
        if inputs and layer.groups == 1:
            grid = grid.narrowed(matrix, inputs.variance)
        # A channel whose weights are all but zero must not push its bias out of int32.
        least = np.abs(scaled).max() / plan.input_step / _LARGEST_BIAS
        return replace(grid, scale=np.maximum(grid.scale, np.float32(least)))

    matrix = layer.matrix() * _factors(layer, plan)
    rounded = round_matrix(matrix, choose_grid, inputs, plan.input_step)
    if plan.output_factors is None:
        return rounded
    return replace(rounded, shift=scaled - bias + (0 if rounded.shift is None else rounded.shift))
