"""Channel equalization: holding a value as `x / s`, with one `s` for each channel.

The convolution that writes it divides its weights, and those that read it multiply theirs. The
channels then share one range more fairly, at no cost at run time.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from graphmill.ir import Array, Const, DType, Graph, Node, Value
from graphmill.ir.schemas import VIEW_OPS
from graphmill.passes.quantization.layers import Layer
from graphmill.passes.quantization.smoothing import input_step
from graphmill.passes.quantization.static.region import Region, pads_zeros
from graphmill.runtime.statistics import Statistics

_POOLS = ("MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool")
_HOMOGENEOUS = ("Relu", "LeakyRelu", "PRelu", "Identity", *_POOLS)
"""f(x / s) = f(x) / s for any positive s. That fails for Clip, GELU, SiLU and their like."""
_SUMS = ("Add", "Sub", "Sum", "Max", "Min")
_WORTH_A_MUL = 3.0
"""Where no weights can take the factors a Mul must, if that cuts the noise so many times."""

Use: TypeAlias = tuple[Node, int]


@dataclass
class Group:
    """Values that must share their factors."""

    values: list[Value] = field(default_factory=list)
    writers: list[Node] = field(default_factory=list)
    """The convolutions that divide their weights."""
    readers: list[Node] = field(default_factory=list)
    """The layers that multiply theirs."""
    entries: dict[Value, list[Use]] = field(default_factory=dict)
    """The values whose producers cannot divide, each with its uses within the group."""
    exits: list[Use] = field(default_factory=list)
    """The uses that need a value as it was."""
    factors: Array = field(default_factory=lambda: np.ones(0))


def equalize(
    model: Graph, layers: Mapping[Node, Layer], region: Region, seen: Mapping[Value, Statistics]
) -> list[Group]:
    """The groups that gain from factors. `layers` are those whose weights may take them."""
    importance = _importance(model, layers, seen)
    groups, done = [], set[Value]()
    for start in region.measured:
        if start in done:
            continue
        group = _flood(start, layers)
        done.update(group.values)
        if _is_pinned(group, region):
            continue
        measured = [(seen[v], importance[v]) for v in group.values if region.grids.get(v) is v]
        group.factors = _factors(measured)
        gain = _WORTH_A_MUL if group.entries or group.exits else 1.0
        if gain * _noise(measured, group.factors) < _noise(measured, np.ones_like(group.factors)):
            groups.append(group)
    return groups


def _factors(measured: list[tuple[Statistics, Array]]) -> Array:
    peak = np.max([np.maximum(-seen.minimum, seen.maximum) for seen, _ in measured], axis=0)
    importance = np.sum([weights for _, weights in measured], axis=0)
    factors = _floored(peak, 1.0) ** 0.5 / _floored(importance, 0.05) ** 0.25
    rounded: Array = (factors / np.median(factors)).astype(np.float32).astype(np.float64)
    return rounded


def _floored(sizes: Array, share: float) -> Array:
    """A channel that the samples leave idle may not stay so."""
    live = sizes[sizes > 0]
    floored: Array = np.maximum(sizes, share * np.median(live) if live.size else 1.0)
    return floored


def _noise(measured: list[tuple[Statistics, Array]], s: Array) -> float:
    return sum(
        input_step(seen.minimum / s, seen.maximum / s) ** 2 * float(s**2 @ importance)
        for seen, importance in measured
    )


def _flood(start: Value, layers: Mapping[Node, Layer]) -> Group:
    group, found = Group([start]), {start}
    for value in group.values:
        producer = value.producer
        linked = list(_carried(producer)) if producer else []
        inside, outside = [], []
        for user, slot in value.uses:
            if slot < len(_carried(user)) and user.graph is value.graph:
                linked.append(user.output)
            elif slot == 0 and _absorbs(layers.get(user)):
                group.readers.append(user)
            elif user.op != "Shape":
                outside.append((user, slot))
                continue
            inside.append((user, slot))
        if producer and producer.op == "Conv" and producer in layers:
            group.writers.append(producer)
        elif not (producer and _carried(producer)):
            group.entries[value], outside = inside, []
        group.exits += outside
        group.values += [other for other in dict.fromkeys(linked) if other not in found]
        found.update(linked)
    return group


def _is_pinned(group: Group, region: Region) -> bool:
    """No Mul may stand between two operators on integers, or change what others see."""
    if any(_channels(value) is None for value in group.values):
        return True
    inner = [value for value in group.values if value not in group.entries]
    touched = [node for value in group.values for node in (value.producer, *value.users) if node]
    return (
        any(value.is_output for value in inner)
        or any(region.writes(value) for value in group.entries)
        or any(user in region.nodes for user, _ in group.exits)
        or any(u in region.nodes and u.op != "Conv" and not _carried(u) for u in touched)
        or any("keep_precision" in node.marks for node in touched)
    )


def _absorbs(layer: Layer | None) -> bool:
    if layer is None:
        return False
    return layer.is_conv or (layer.input.rank == 2 and layer.input_axis != 0)


def _channels(value: Value) -> int | None:
    shape = value.shape
    if value.dtype is not DType.FLOAT or shape is None or len(shape) < 2:
        return None
    return shape[1] if isinstance(shape[1], int) else None


def _carried(node: Node) -> list[Value]:
    """The node's first inputs, if dividing their channels divides those of its output alike."""
    if len(node.outputs) != 1 or not node.operands or (count := _channels(node.output)) is None:
        return []
    data = node.operands if node.op in _SUMS else node.operands[:1]
    if any(isinstance(value, Const) or _channels(value) != count for value in data):
        return []
    x, y = data[0].shape or (), node.output.shape or ()
    if node.op in VIEW_OPS:
        return data if set(x[2:] + y[2:]) <= {1} else []
    if node.op == "ReduceMean":
        axes = node.ints("axes")
        return data if axes and all(axis % len(x) > 1 for axis in axes) else []
    if any(value.rank != len(y) for value in data):
        return []
    if node.op == "Pad":
        pads = None if node.has("axes") or not pads_zeros(node) else node.ints("pads")
        return data if pads and pads[1] == pads[1 + len(y)] == 0 else []
    if node.op == "Resize":
        mode = node.attrs.string("coordinate_transformation_mode")
        scales = node.floats("scales")
        whole = scales == () or (scales is not None and not node.has("axes") and scales[1] == 1)
        return data if whole and mode != "tf_crop_and_resize" else []
    return data if node.op in _SUMS or node.op in _HOMOGENEOUS else []


def _importance(
    model: Graph, layers: Mapping[Node, Layer], seen: Mapping[Value, Statistics]
) -> dict[Value, Array]:
    """How much of the power of a channel's noise reaches the outputs, up to a common factor."""
    found: dict[Value, Array] = {}
    for node in reversed(model.nodes()):
        behind = found.get(node.output, np.ones(1)) if node.outputs else np.ones(1)
        if node.op == "Relu" and node.output in seen:
            behind = behind * seen[node.output].positive
        layer = layers.get(node)
        if layer and _absorbs(layer):
            behind = _through(layer, behind)
        for value in node.operands:
            if (count := _channels(value)) is None or isinstance(value, Const):
                continue
            share = behind if len(behind) == count else np.full(count, behind.mean())
            found[value] = found.get(value, 0) + share
    for value in seen:
        found.setdefault(value, np.ones_like(seen[value].maximum))
    return found


def _through(layer: Layer, behind: Array) -> Array:
    outputs, w = layer.shape[1], layer.weight.array()
    behind = behind if len(behind) == outputs else np.full(outputs, behind.mean())
    w = w if layer.output_axis == 0 else w.T
    taps = w.reshape(layer.groups, outputs // layer.groups, -1, math.prod(w.shape[2:]))
    power = np.einsum("gock,gock->goc", taps, taps)
    ahead: Array = np.einsum("goc,go->gc", power, behind.reshape(layer.groups, -1)).ravel()
    return ahead
