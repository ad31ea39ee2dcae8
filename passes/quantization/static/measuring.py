"""What the calibration samples show of the float model, and the ranges that follow from it.

Nothing here depends on which nodes are excluded, so the cached statistics serve every choice.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from graphmill.ir import Array, Graph, Node, Value
from graphmill.ir.builder import Builder
from graphmill.passes import PassContext
from graphmill.passes.quantization.layers import Layer
from graphmill.passes.quantization.rounding import LARGEST_COVARIANCE
from graphmill.runtime.statistics import Method, Request, Statistics

_ENOUGH_ROWS = 2048
_HEADROOM = 1.15
"""A Conv's features have long tails: new images pass the peaks of a few dozen samples."""
_LARGEST_PATCH = 576
"""A Conv has a row for each position, so a larger covariance takes longer than all the rest."""


@dataclass(frozen=True)
class Scaled:
    """A value that is quantized after its channels have been divided by factors."""

    value: Value
    seen: Statistics
    factors: Array
    axis: int
    is_feature_map: bool = False


def measure(
    context: PassContext, model: Graph, layers: Sequence[Layer], values: Sequence[Value]
) -> tuple[dict[Node, Statistics], dict[Value, Statistics]]:
    """Of each layer's input, and of each value by channel, in one run. Only finite ones count."""
    readers = {layer.input: layer.node for layer in layers if layer.is_conv}
    m = Builder(model)
    probes = {value: _what_matters(m, value) for value in values if value not in readers}
    requests: dict[Value | Node, Request] = {layer.node: _request(layer) for layer in layers}
    requests |= dict.fromkeys(probes.values(), Request(axis=1))
    with _probing(m, list(probes.values())):
        found = context.statistics(model, requests)
    # The covariance is held in float32.
    found = {subject: seen for subject, seen in found.items() if np.all(seen.variance < 1e30)}
    subjects: dict[Value, Value | Node] = {**probes, **readers}
    return (
        {layer.node: found[layer.node] for layer in layers if layer.node in found},
        {value: found[subject] for value, subject in subjects.items() if subject in found},
    )


def find_ranges(
    context: PassContext, model: Graph, wanted: Mapping[Value | Node, Scaled], method: Method
) -> dict[Value | Node, tuple[float, float]]:
    """Extremes are only rescaled. A histogram mixes the channels, so it takes a second run."""
    if method == "minmax":
        return {key: _widened(item, *_extremes(item), _HEADROOM) for key, item in wanted.items()}
    m = Builder(model)
    probes = {
        key: scale_channels(m, _what_matters(m, item.value), 1 / item.factors, item.axis)
        for key, item in wanted.items()
    }
    with _probing(m, list(probes.values())):
        found = context.statistics(model, dict.fromkeys(probes.values(), Request(histogram=True)))
    return {key: _widened(wanted[key], *found[p].range(method), 1.0) for key, p in probes.items()}


def _extremes(item: Scaled) -> tuple[float, float]:
    low, high = item.seen.minimum / item.factors, item.seen.maximum / item.factors
    return float(low.min(initial=0)), float(high.max(initial=0))


def _widened(item: Scaled, low: float, high: float, headroom: float) -> tuple[float, float]:
    if item.value.produced_by("Clip"):
        return low, high
    room = max(headroom if item.is_feature_map else 1.0, _room(item.seen.count))
    return room * low, room * high


def _room(rows: int) -> float:
    """The largest of n normal values grows as sqrt(log n), so few rows get that much more room."""
    return math.sqrt(max(1.0, math.log(_ENOUGH_ROWS, max(rows, 8))))


def scale_channels(m: Builder, x: Value, factors: Array, axis: int) -> Value:
    """Stage the product with a factor for each channel, unless all are 1."""
    if np.all(factors == 1):
        return x
    behind = -1 - axis if axis < 0 else (x.rank or 2) - 1 - axis
    return m.op.Mul(x, m.const(factors.reshape(-1, *[1] * behind), like=x.dtype))


def _request(layer: Layer) -> Request:
    largest = _LARGEST_PATCH if layer.is_conv else LARGEST_COVARIANCE
    return Request(
        axis=layer.input_axis,
        covariance=layer.groups == 1 and layer.shape[0] <= largest,
        window=layer.node if layer.is_conv else None,
    )


def _what_matters(m: Builder, value: Value) -> Value:
    """In Relu(value + other), all below -other gives 0, so the range need not reach there."""
    add = value.only_user
    relu = add.output.only_user if add and add.op == "Add" else None
    if add is None or relu is None or relu.op != "Relu" or value.shape is None:
        return value
    other = add.operands[add.operands[0] is value]
    if value.shape[:2] != (add.output.shape or ())[:2] or value.rank != add.output.rank:
        return value
    return m.op.Max(value, m.op.Neg(other if other.produced_by("Relu") else m.op.Relu(other)))


@contextmanager
def _probing(m: Builder, probes: Sequence[Value]) -> Iterator[None]:
    """The staged nodes are part of the model for this long."""
    nodes, constants = m.needed(probes)
    m.commit(probes, before=None, hint="probe")
    try:
        yield
    finally:
        for node in nodes:
            m.graph.remove(node)
        for constant in constants:
            del m.graph.initializers[constant]
