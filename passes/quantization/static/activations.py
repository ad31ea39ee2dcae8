"""Putting quantizers, and the Muls of equalization and smoothing, on activations."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from graphmill.ir import Array, DType, Node, Value, editing
from graphmill.ir.builder import Builder
from graphmill.passes.low_precision.toolkit.quantizers import fake_quantize
from graphmill.passes.quantization.static.equalization import Group
from graphmill.passes.quantization.static.measuring import scale_channels
from graphmill.passes.quantization.static.region import Region

_SMALLEST_RANGE = 1e-12


@dataclass(frozen=True)
class Quantizer:
    scale: float
    zero_point: int
    dtype: DType

    @staticmethod
    def of(low: float, high: float, *, symmetric: bool) -> Quantizer:
        """For a range that holds 0. One that the samples leave empty becomes [0, 1]."""
        high = high if high - low > _SMALLEST_RANGE else 1.0
        if symmetric:
            return Quantizer(max(-low, high) / 127, 0, DType.INT8)
        scale = (high - low) / 255
        return Quantizer(scale, round(-low / scale), DType.UINT8)

    def stage(self, m: Builder, x: Value) -> Value:
        return fake_quantize(m, x, self.scale, self.zero_point, self.dtype)


def quantize_region(
    region: Region, groups: Sequence[Group], quantizers: Mapping[Value, Quantizer], by: str
) -> None:
    """Divide what enters each group, quantize the region's values, and restore what leaves."""
    held: dict[Value, Value] = {}
    for group in groups:
        divide = partial(scale_channels, factors=1 / group.factors, axis=1)
        for value, uses in group.entries.items():
            held[value] = _after(value, divide, by)
            _reroute(uses, held[value])
    for value in region.grids:
        source = held.get(value, value)
        uses = [(user, slot) for user, slot in source.uses if user in region.nodes]
        quantized = _after(source, quantizers[value].stage, by)
        if region.writes(value):
            editing.substitute([(value, quantized)], by=by)
        else:
            _reroute(uses, quantized)
    for group in groups:
        restored: dict[Value, Value] = {}
        for user, slot in group.exits:
            read = user.inputs[slot]
            assert read is not None
            if read not in restored:
                restore = partial(scale_channels, factors=group.factors, axis=1)
                restored[read] = _after(read, restore, by)
            user.set_input(slot, restored[read])


def quantize_input(
    products: Sequence[Node], factors: Array, axis: int, quantizer: Quantizer, by: str
) -> None:
    """Multiply the input that these products share by the factors, and quantize it."""
    x = _after(products[0].operands[0], partial(scale_channels, factors=factors, axis=axis), by)
    _reroute([(node, 0) for node in products], _after(x, quantizer.stage, by))


def _after(value: Value, stage: Callable[[Builder, Value], Value], by: str) -> Value:
    graph, producer = value.graph, value.producer
    m = Builder(graph)
    result = stage(m, value)
    before = producer.next if producer else graph.first
    for node in m.commit([result], before=before, hint=value.name):
        editing.inherit(node, [], by)
        node.sources = producer.sources if producer else ()
    return result


def _reroute(uses: Iterable[tuple[Node, int]], value: Value) -> None:
    for user, slot in uses:
        user.set_input(slot, value)
