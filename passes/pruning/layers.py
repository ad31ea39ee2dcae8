"""Convolutions and matrix products, where masks start and end."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from graphmill.ir import Array, Const, Node, Value
from graphmill.ir.dims import static
from graphmill.passes import Decline
from graphmill.passes.pruning.channels import Channels, Crossing, Flags, Ledger, along, shape_of
from graphmill.passes.pruning.constants import array_of, is_stored, pieces_of
from graphmill.passes.pruning.cutting import Cutter
from graphmill.passes.pruning.spatial import is_padded

LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_BIAS = 2


@dataclass(frozen=True)
class _Layer:
    node: Node
    weight_slot: int
    filter_axis: int
    """Of the weights, 0 or 1. The other of the two runs over the input's channels."""
    input_axis: int
    output_axis: int

    @property
    def weight(self) -> Value:
        return self.node.operands[self.weight_slot]

    @property
    def shape(self) -> tuple[int, ...]:
        return static(self.weight.shape) or ()

    @property
    def filters(self) -> int:
        return self.shape[self.filter_axis]

    def bias(self) -> Array:
        """A Gemm's may be a scalar or a matrix."""
        if (bias := self.node.input(_BIAS)) is None:
            return np.zeros(self.filters)
        return array_of(bias).astype(np.float64) * self.node.attrs.float("beta", 1.0)

    def measure(self, constant: Flags, numbers: Array) -> tuple[Array, Array]:
        """For each filter, its largest weight on live channels and its sum over constant ones."""
        peaks, sums = np.zeros(self.filters), np.zeros(self.filters)
        for rows, piece in pieces_of(self.weight):
            block = piece.reshape(*piece.shape[:2], -1).astype(np.float64)
            outputs, inputs = (slice(None), rows) if self.filter_axis else (rows, slice(None))
            block = block.swapaxes(0, self.filter_axis)
            chosen = constant[inputs]
            peak = np.abs(block).max(axis=2)[:, ~chosen].max(axis=1, initial=0)
            peaks[outputs] = np.maximum(peaks[outputs], peak)
            sums[outputs] += block[:, chosen].sum(axis=2) @ numbers[inputs][chosen]
        if not np.isfinite(sums).all():
            raise Decline("the weights are not finite")
        return peaks, sums * self.node.attrs.float("alpha", 1.0)


def cross_layer(node: Node, ledger: Ledger, threshold: float) -> Crossing:
    layer = _layer_of(node)
    if node.attrs.int("group", 1) != 1:
        return _cross_depthwise(layer, ledger, threshold)
    data_slot, width = 1 - layer.weight_slot, layer.shape[1 - layer.filter_axis]
    given = ledger.channels.get(node.operands[data_slot])
    if given and (given.axis != layer.input_axis or len(given.ids) != width):
        given = None
    constant, numbers = np.zeros(width, bool), np.zeros(width)
    if given:
        constant, numbers = given.dead, given.numbers.astype(np.float64)
        if obstacle := _why_only_zeros(layer):
            constant = given.zero
            ledger.pin(node, obstacle, given, ~constant)
        ledger.keep(given.ids[~constant])

    peaks, sums = layer.measure(constant, numbers)
    rows = np.atleast_2d(layer.bias() + sums)
    dead = (peaks <= threshold) & (rows == rows[0]).all(axis=0)
    ids = ledger.new_ids(layer.filters)
    output = Channels(layer.output_axis, ids, dead, rows[0].astype(node.output.dtype.numpy))

    def edit(cutter: Cutter) -> None:
        filters = cutter.kept(output)
        inputs = cutter.kept(given) if given else np.ones(width, bool)
        if numbers[~inputs].any():
            _shift(layer, layer.measure(~inputs, numbers)[1], filters, cutter)
        elif (bias := node.input(_BIAS)) and shape_of(bias)[-1:] == (layer.filters,):
            cutter.cut(node, _BIAS, {len(shape_of(bias)) - 1: filters})
        kept = {layer.filter_axis: filters, 1 - layer.filter_axis: inputs}
        cutter.cut(node, layer.weight_slot, kept)

    return Crossing(output, [data_slot] if given else [], edit)


def _layer_of(node: Node) -> _Layer:
    slot = 0 if node.op == "MatMul" and not is_stored(node.input(1)) else 1
    weight, bias = node.operands[slot], node.input(_BIAS)
    if not is_stored(weight) or not (bias is None or is_stored(bias)):
        raise Decline("the weights are not constant")
    if not (weight.dtype.is_float and node.output.dtype.is_float):
        raise Decline("the layer computes in integers")
    if node.op == "Gemm":
        return _Layer(node, 1, 1 - node.attrs.int("transB"), 1 - node.attrs.int("transA"), 1)
    if node.op != "MatMul":
        return _Layer(node, 1, int(node.op == "ConvTranspose"), 1, 1)
    if weight.rank != 2:
        raise Decline("the weights are not a matrix")
    last = len(shape_of(node.operands[1 - slot])) - 1
    axis = last if slot else max(0, last - 1)
    return _Layer(node, slot, slot, axis, axis)


def _why_only_zeros(layer: _Layer) -> str | None:
    """Why a channel that is another constant cannot move into the bias."""
    node = layer.node
    if node.op == "ConvTranspose" or is_padded(node):
        return "a constant other than 0 meets padding"
    if any(one.produced_by("DequantizeLinear") for one in (layer.weight, *node.operands[_BIAS:])):
        return "a constant other than 0 meets quantized weights"
    return None


def _shift(layer: _Layer, shift: Array, filters: Flags, cutter: Cutter) -> None:
    """Add what the removed channels gave each filter to its bias."""
    node, dtype = layer.node, layer.node.output.dtype
    if node.op != "MatMul":
        cutter.put(node, _BIAS, (layer.bias() + shift)[..., filters], dtype)
        node.set_attr("beta", None)
        return
    rank = len(shape_of(node.output)) - layer.output_axis
    add = node.output.only_user
    if add is not None and add.op == "Add":
        for slot, bias in enumerate(add.inputs):
            if isinstance(bias, Const) and bias.shape == along(shift, 0, rank).shape:
                # The Add's own edit comes later, and cuts this.
                cutter.put(add, slot, bias.f64() + along(shift, 0, rank), dtype)
                return
    cutter.add_after(node, along(shift[filters], 0, rank))


def _cross_depthwise(layer: _Layer, ledger: Ledger, threshold: float) -> Crossing:
    node, groups = layer.node, layer.node.attrs.int("group")
    if node.op != "Conv" or layer.shape[1] != 1:
        raise Decline("a grouped convolution")
    given = ledger.data_of(node, axis=1)
    if len(given.ids) != groups:
        raise Decline("a grouped convolution")
    fed = given.take(np.arange(groups).repeat(layer.filters // groups))
    peaks, _ = layer.measure(np.array([False]), np.zeros(1))
    _, sums = layer.measure(np.array([True]), np.ones(1))
    constant = fed.zero if is_padded(node) else fed.dead
    numbers = layer.bias() + sums * np.where(constant, fed.numbers.astype(np.float64), 0)
    output = Channels(
        1, fed.ids, constant | (peaks <= threshold), numbers.astype(fed.numbers.dtype)
    )

    def edit(cutter: Cutter) -> None:
        for slot in (1, _BIAS):
            cutter.cut(node, slot, {0: cutter.kept(output)})
        node.set_attr("group", int(cutter.kept(given).sum()))

    return Crossing(output, edit=edit)
