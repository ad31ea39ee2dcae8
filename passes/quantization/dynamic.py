"""The precision `int8-dynamic`."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from graphmill.ir import Array, DType, Value
from graphmill.ir.builder import Builder
from graphmill.passes import register
from graphmill.passes.quantization.compression import Compression, Outcome
from graphmill.passes.quantization.fitting import Inputs, round_matrix
from graphmill.passes.quantization.layers import Layer
from graphmill.passes.quantization.replacing import (
    add_rows,
    commit,
    read_stored,
    replace_layer,
    store,
)
from graphmill.passes.quantization.rounding import pair_bounded_grid
from graphmill.passes.quantization.smoothing import input_step, smoothing_factors
from graphmill.passes.quantization.storage import int8_blocks, named
from graphmill.passes.quantization.weights import Weight
from graphmill.runtime.statistics import Statistics

_MOST_TERMS = 2**31 // (255 * 127)
"""A longer sum could overflow int32."""
_TINY = 1e-30


@register
@dataclass(kw_only=True)
class QuantizeInt8Dynamic(Compression):
    """Multiply matrices in int8, with each input's range measured on every run.

    With samples the channels of an input are evened out; without, its rows are. All other
    weights are stored as int8 and multiplied in float.
    """

    needs = (11, "DynamicQuantizeLinear")

    def takes_own_form(self, weight: Weight, is_head: bool) -> bool:
        return not _stays_float(weight, is_head)

    def compress(self, weight: Weight, seen: Statistics | None, is_head: bool) -> Outcome:
        if cause := _stays_float(weight, is_head):
            noise = store(weight, int8_blocks, seen, by=self)
            return Outcome(noise, f"only the weights: {cause}")
        return Outcome(self._smoothed(weight.layers[0], seen) if seen else self._by_rows(weight))

    def _smoothed(self, layer: Layer, seen: Statistics) -> float:
        matrix = layer.matrix()
        s = smoothing_factors(seen.minimum, seen.maximum, seen.variance, [matrix])
        step = input_step(seen.minimum / s, seen.maximum / s)
        inputs = Inputs.of(layer, seen).divided(s[:, None])
        rounded = round_matrix(matrix * s[:, None], pair_bounded_grid, inputs, step)

        m, name = Builder(layer.node.graph), layer.weight.name
        x = _rows(m, layer)
        if np.any(s != 1):
            x = m.op.Mul(x, named(m, 1 / s, f"{name}_smoothing"))
        integers = named(m, rounded.integers, f"{name}_quantized")
        self._finish(m, layer, _product(m, x, integers, rounded.grid.scale[0]), rounded.shift)
        return rounded.noise

    def _by_rows(self, weight: Weight) -> float:
        """Each row is divided by its own peak, so that one large token coarsens no other."""
        layers = weight.layers
        rounded = round_matrix(layers[0].matrix(), pair_bounded_grid)
        stored = add_rows(weight, rounded, self) if len(layers) < len(weight.readers) else None
        if stored:
            integers = stored.integers
        else:
            m = Builder(weight.constant.graph)
            integers = named(m, rounded.integers, f"{weight.constant.name}_quantized")
            commit(m, [integers], before=None, sources=weight.readers, by=self)
        for node in [layer.node for layer in layers]:
            layer, m = Layer.of(node), Builder(node.graph)  # It may read the one before.
            assert layer is not None
            x, w = _rows(m, layer), m.op.Transpose(integers) if stored else integers
            peak = m.op.Add(
                m.op.ReduceMax(m.op.Abs(x), axes=[-1]), m.const(_TINY, like=DType.FLOAT)
            )
            product = _product(m, m.op.Div(x, peak), w, rounded.grid.scale[0])
            self._finish(m, layer, m.op.Mul(product, peak))
        if stored:
            read_stored(weight, stored, self)
        return rounded.noise

    def _finish(self, m: Builder, layer: Layer, product: Value, shift: Array | None = None) -> None:
        bias = layer.shifted_bias(m, shift)
        replace_layer(m, layer, product if bias is None else m.op.Add(product, bias), self)


def _rows(m: Builder, layer: Layer) -> Value:
    return m.op.Transpose(layer.input) if layer.input_axis == 0 else layer.input


def _product(m: Builder, x: Value, integers: Value, scale: Array) -> Value:
    """onnxruntime makes one kernel of this, provided that the two scales are multiplied first."""
    q, step, zero_point = m.node_with_outputs(3, "DynamicQuantizeLinear", x).outputs
    sums = m.op.Cast(m.op.MatMulInteger(q, integers, zero_point), to=int(DType.FLOAT))
    return m.op.Mul(sums, m.op.Mul(step, m.const(scale)))


def _stays_float(weight: Weight, is_head: bool) -> str:
    layers = weight.layers
    if not layers:
        return "a table" if weight.lookups else "not a product with a constant matrix"
    if layers[0].is_conv:
        return "ConvInteger is slower than float"
    if is_head:
        return "a classifier head"
    if layers[0].shape[0] > _MOST_TERMS:
        return "its sums could overflow"
    views = {(layer.output_axis, layer.node.attrs.float("alpha", 1.0)) for layer in layers}
    # A table has a scale for each row, so it serves only the products that have it transposed.
    if len(views) > 1 or (len(layers) < len(weight.readers) and views != {(0, 1.0)}):
        return "they are shared, and read in different ways"
    return ""
