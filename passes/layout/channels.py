"""Moving a permutation of channels, such as RGB to BGR, into the weights of the first Convs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter

import numpy as np
from numpy.typing import NDArray

from graphmill.ir import Const, Graph, Node, Tensor, Value, editing
from graphmill.ir.builder import Builder
from graphmill.ir.inference import refresh_shapes
from graphmill.ir.schemas import BROADCASTING_OPS, UNARY_OPS
from graphmill.passes import (
    Decline,
    GraphRewrite,
    Match,
    PassProperty,
    PassRefused,
    Relation,
    op,
    p,
    register,
    rule,
)
from graphmill.passes.layout.transposes import permutation
from graphmill.passes.layout.weights import taken
from graphmill.runtime.data import Outputs, Sample

_PASSABLE = BROADCASTING_OPS | UNARY_OPS | {"Transpose", "Pad", "Conv"}
_MOST_NODES = 64
_MOST_CHANNELS = 16


def _may_reach_a_conv(value: Value) -> bool:
    return (value.rank or 0) > 2 and all(user.op in _PASSABLE for user, _ in value.uses)


@rule(op["Gather", "Slice", "Concat"](p.first, ...).where(_may_reach_a_conv))
def channel_order_into_conv(m: Match) -> Value | Decline:
    """A permutation of channels, then elementwise nodes, Pad or Transpose, then Conv -> weights"""
    x, axis, order = _permutation(m.root)
    axes, feeders = _follow(m.root.output, axis)
    back = np.argsort(order)
    new = {m.root.output: x}
    for node in TopologicalSorter(feeders).static_order():
        inputs = [value and new.get(value, value) for value in node.inputs]
        if node.op == "Conv" and isinstance(w := inputs[1], Const):
            inputs[1] = taken(m, w, back, axis=1)
        elif node.op in BROADCASTING_OPS:
            from_end = axes[node.output] - (node.output.rank or 0)
            inputs = [
                v if v is None or old in new else _reordered(m, v, from_end, back)
                for old, v in zip(node.inputs, inputs, strict=True)
            ]
        new[node.output] = m.node(node.op, *inputs, **node.attrs).output
        if node.op == "Conv":
            m.replace(node.output, new[node.output])
    return x  # Only nodes that now go read the permuted value.


@register
class ReverseInputChannelsFusion(GraphRewrite):
    """Move a permutation of an input's channels into the weights of the Convs that it reaches.

    `inputs` names those that will be fed in reverse order, as BGR for RGB, along `axis`.
    """

    properties = PassProperty.CHANGES_INTERFACE

    inputs: tuple[str, ...]
    """The inputs whose three channels will come in reverse order."""
    axis: int
    """Their channel axis."""

    def __init__(self, inputs: tuple[str, ...] = (), axis: int = 1) -> None:
        self.inputs, self.axis = tuple(dict.fromkeys(inputs)), axis
        self.add_matcher(channel_order_into_conv)

    def relation(self) -> Relation:
        return _Reversed(self.inputs, self.axis)

    def run_on_model(self, model: Graph) -> bool:
        refresh_shapes(model)
        for value in [self._image(model, name) for name in self.inputs]:
            builder = Builder(model)
            reversal = builder.op.Gather(value, [2, 1, 0], axis=self.axis)
            [node] = builder.commit([reversal], before=model.first, hint=value.name)
            editing.inherit(node, [], self.name)
            editing.substitute([(value, reversal)], by=self.name)
        return super().run_on_model(model) or bool(self.inputs)

    def _image(self, model: Graph, name: str) -> Value:
        value = next((value for value in model.inputs if value.name == name), None)
        if value is None or value.default is not None or value.is_output or not value.uses:
            raise PassRefused(None, f'"{name}" is not an input that only nodes read')
        shape = value.shape or ()
        if not -len(shape) <= self.axis < len(shape) or shape[self.axis] != 3:
            raise PassRefused(
                None,
                f'input "{name}" is {value.type}, without 3 channels on axis '
                f"{self.axis}; set axis to that of the channels",
            )
        return value


@dataclass(frozen=True)
class _Reversed(Relation):
    inputs: Sequence[str]
    axis: int

    def feed(self, sample: Sample, outputs: Outputs) -> Sample:
        images = {name: np.asarray(sample[name]) for name in self.inputs}
        return {**sample, **{name: np.flip(x, self.axis).copy() for name, x in images.items()}}


def _permutation(node: Node) -> tuple[Value, int, list[int]]:
    """The value, the axis and the order in which the node takes all of that axis."""
    axes = node.ints("axes", [0]) if node.op == "Slice" else node.ints("axis")
    shape = node.output.shape or ()
    if axes and len(axes) == 1 and isinstance(size := shape[axis := axes[0] % len(shape)], int):
        parts = node.operands if node.op == "Concat" else [node.output]
        source = parts[0].producer
        if source and source.inputs and (x := source.operands[0]).shape == shape:
            picks = [_picked(part, x, axis, size) for part in parts if size <= _MOST_CHANNELS]
            order = [channel for pick in picks for channel in pick]
            if 0 < size == len(order) and sorted(order) == list(range(size)) and all(picks):
                return x, axis, order
    raise Decline("not a permutation of channels")


def _picked(part: Value, x: Value, axis: int, size: int) -> Sequence[int]:
    """The channels of x that the part consists of, or none."""
    node = part.produced_by("Gather", "Slice", "Split")
    if node is None or node.inputs[0] is not x or part.rank != x.rank:
        return ()
    axes = node.ints("axes", [0]) if node.op == "Slice" else node.ints("axis")
    if axes not in ((axis,), (axis - (x.rank or 0),)):
        return ()
    if node.op == "Gather":
        return [index % size for index in node.operands[1].ints() or ()]
    if node.op == "Split":
        ends = [0]
        for output in node.outputs[: node.outputs.index(part) + 1]:
            if not output.shape or not isinstance(length := output.shape[axis], int):
                return ()
            ends.append(ends[-1] + length)
        return range(*ends[-2:])
    match node.ints("starts"), node.ints("ends"), node.ints("steps", [1]):
        case (start,), (end,), (step,) if step and part.shape:
            picked = range(size)[start:end:step]
            return picked if len(picked) == part.shape[axis] else ()
    return ()


def _follow(start: Value, axis: int) -> tuple[dict[Value, int], dict[Node, list[Node]]]:
    """The channel axis of each value up to the Convs, and for each node those that feed it."""
    axes, pending = {start: axis}, [start]
    feeders: dict[Node, list[Node]] = {}
    for value in pending:
        if value.is_output or len(feeders) > _MOST_NODES:
            raise Decline("a path does not end in a Conv")
        for node, slot in value.uses:
            after = _axis_after(node, slot, axes[value]) if node.graph is start.graph else None
            if after is None or axes.setdefault(node.output, after) != after:
                raise Decline("a path does not end in a Conv")
            if node not in feeders and node.op != "Conv":
                pending.append(node.output)
            feeders.setdefault(node, [])
            if value is not start and value.producer:
                feeders[node].append(value.producer)
    # A Conv's result keeps its order, so it must not meet a value whose order changes.
    if any(value.produced_by("Conv") in feeders for node in feeders for value in node.operands):
        raise Decline("an operand for each channel is not a constant")
    return axes, feeders


def _axis_after(node: Node, slot: int, axis: int) -> int | None:
    rank, result = node.operands[0].rank if slot == 0 else None, node.output.rank
    if node.op in BROADCASTING_OPS:
        rank = node.operands[slot].rank
        return None if rank is None or result is None else axis + result - rank
    if rank is None:
        return None
    if node.op == "Transpose":
        return permutation(node).index(axis)
    if node.op == "Pad":
        pads = node.ints("pads")
        return axis if pads and not node.has("axes") and not any(pads[axis::rank]) else None
    if node.op == "Conv":
        is_plain = node.attrs.int("group") == 1 and isinstance(node.inputs[1], Const)
        return axis if axis == 1 and is_plain else None
    return axis if node.op in UNARY_OPS else None


def _reordered(m: Match, value: Value, from_end: int, back: NDArray[np.intp]) -> Value:
    if value.shape is not None and (len(value.shape) < -from_end or value.shape[from_end] == 1):
        return value
    if not isinstance(value, Const):
        raise Decline("an operand for each channel is not a constant")
    return m.const(Tensor.of(value.array().take(back, from_end), value.dtype), like=value)
