"""The precision `int4-weights`."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from graphmill.ir import Array, DType
from graphmill.ir.builder import Builder
from graphmill.passes import register
from graphmill.passes.quantization.compression import Compression, Outcome
from graphmill.passes.quantization.fitting import Inputs, round_matrix
from graphmill.passes.quantization.layers import Layer
from graphmill.passes.quantization.replacing import replace_layer, store
from graphmill.passes.quantization.rounding import Grid, uint4_grid
from graphmill.passes.quantization.storage import INT4_BLOCK, int8_blocks, named, uint4_blocks
from graphmill.passes.quantization.weights import Weight
from graphmill.runtime.statistics import Statistics

_LARGE_TABLE = 0.5
"""Nothing compensates a table's errors, so it gets 4 bits only above this share of the weights."""
_FEWEST_CHANNELS = 16
"""A Conv with fewer is a first or a depthwise one: small, and sensitive."""


@register
@dataclass(kw_only=True)
class QuantizeInt4Weights(Compression):
    """Store weights and large embedding tables in 4 bits, in blocks of 32. It may need opset 21.

    Classifier heads, and weights that are small or sensitive, get 8 bits.
    """

    needs = (21, "4-bit weights in blocks")

    def takes_own_form(self, weight: Weight, is_head: bool) -> bool:
        """The others are expanded on loading: onnxruntime has no 4-bit kernel for them."""
        layer = weight.only_layer
        if layer is None or layer.is_conv or _needs_int8(weight, is_head):
            return False
        plain_bias = layer.bias is None or layer.bias.shape == layer.shape[1:]
        return layer.input_axis != 0 and plain_bias

    def compress(self, weight: Weight, seen: Statistics | None, is_head: bool) -> Outcome:
        if cause := _needs_int8(weight, is_head):
            return Outcome(store(weight, int8_blocks, seen, by=self), f"8 bits: {cause}")
        layer = weight.only_layer
        if layer and self.takes_own_form(weight, is_head):
            return Outcome(self._dequantize(layer, seen))
        variance = layer.by_row(seen.variance) if layer and seen and layer.groups == 1 else None
        return Outcome(store(weight, lambda part: uint4_blocks(part, variance), seen, by=self))

    def _dequantize(self, layer: Layer, seen: Statistics | None) -> float:
        """The form that onnxruntime runs as MatMulNBits, without ever expanding the weights."""
        inputs = Inputs.of(layer, seen) if seen else None

        def choose_grid(part: Array) -> Grid:
            return uint4_grid(part, INT4_BLOCK).narrowed(part, inputs.variance if inputs else None)

        rounded = round_matrix(layer.matrix(), choose_grid, inputs)
        m, name, grid = Builder(layer.node.graph), layer.weight.name, rounded.grid
        uint4 = DType.UINT4.numpy
        weights = m.op.DequantizeLinear(
            named(m, rounded.integers.view(np.uint8).view(uint4), f"{name}_quantized"),
            named(m, grid.scale, f"{name}_scale"),
            named(m, grid.zero_point.astype(np.uint8).view(uint4), f"{name}_zero_point"),
            axis=0,
            block_size=INT4_BLOCK,
        )
        shift = rounded.shift
        if shift is None and layer.bias is None and layer.output.only_user:
            # onnxruntime would take a residual as a Gemm's bias, and then not fuse the weights.
            is_added = layer.output.only_user.op in ("Add", "Sum")
            shift = np.zeros(layer.shape[1]) if is_added else None
        replace_layer(m, layer, layer.rebuild(m, layer.input, weights, shift), self)
        return rounded.noise


def _needs_int8(weight: Weight, is_head: bool) -> str:
    constant, layer = weight.constant, weight.only_layer
    terms = layer.shape[0] if layer else constant.size // constant.shape[0]
    if is_head:
        return "a classifier head"
    if len(weight.layers) + len(weight.lookups) < len(weight.readers):
        return "not a plain product or table"
    if weight.lookups and weight.layers:
        return "a table that is also a layer's weights"
    all_bytes = constant.graph.header.source_bytes
    if weight.lookups and constant.tensor.nbytes <= _LARGE_TABLE * all_bytes:
        return "a table that is the lesser part of the weights"
    if terms < INT4_BLOCK or terms % 2:
        return "its sums do not divide into blocks"
    if constant.rank > 2 and constant.shape[1] < _FEWEST_CHANNELS:
        return "few input channels"
    return ""
