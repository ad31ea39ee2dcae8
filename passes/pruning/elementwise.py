"""Operators that treat each element, or each channel, by itself."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from graphmill.ir import Array, Node, Tensor, Value
from graphmill.passes import Decline
from graphmill.passes.pruning.channels import Channels, Crossing, Flags, Ledger, along, shape_of
from graphmill.passes.pruning.constants import (
    array_of,
    has_plain_parameters,
    is_stored,
    quantized_axis,
)
from graphmill.passes.pruning.cutting import Cutter
from graphmill.runtime.evaluate import evaluate


def cross_elementwise(node: Node, ledger: Ledger) -> Crossing:
    """A channel is dead if it is so in all operands, or if it is a product with 0."""
    shape = shape_of(node.output)
    rank = len(shape)

    def placed(value: Value) -> Channels | None:
        channels = ledger.channels.get(value)
        return channels and replace(channels, axis=channels.axis + rank - len(shape_of(value)))

    candidates = [channels for value in node.operands if (channels := placed(value))]
    lead = max(candidates, key=lambda one: (len(one.ids) > 1, bool(one.dead.any())))
    size = len(lead.ids)
    if shape[lead.axis] != size:
        raise Decline("the channel is broadcast")

    followed: dict[int, Channels] = {}
    stored: dict[int, int] = {}
    inputs: dict[Value, Array] = {}
    dead, zero = np.ones(size, bool), np.zeros(size, bool)
    for slot, value in enumerate(node.inputs):
        if value is None:
            continue
        own_shape = shape_of(value)
        axis = lead.axis + len(own_shape) - rank
        is_spread = axis < 0 or own_shape[axis] == 1
        channels = placed(value)
        known: Flags | bool
        if channels and channels.axis == lead.axis and len(channels.ids) == size:
            followed[slot], known = channels, channels.dead
            numbers = along(np.where(known, channels.numbers, 0), lead.axis, rank)
        elif is_stored(value):
            if not is_spread:
                stored[slot] = axis
            known, numbers = _per_channel(array_of(value), axis)
        elif is_spread and value.dtype:
            known, numbers = False, np.zeros(())
        else:
            raise Decline("another operand cannot lose channels")
        inputs[value] = numbers.astype(value.dtype.numpy)
        dead &= known
        zero |= known & (numbers.ravel() == 0)

    output = _evaluated(node, replace(lead, dead=dead | zero if node.op == "Mul" else dead), inputs)
    for channels in followed.values():
        if channels.ids is not lead.ids:
            ledger.tie(lead.ids, channels.ids)

    def edit(cutter: Cutter) -> None:
        for slot, axis in stored.items():
            cutter.cut(node, slot, {axis: cutter.kept(output)})

    return Crossing(output, list(followed), edit)


def cross_quantizer(node: Node, ledger: Ledger) -> Crossing:
    given = ledger.data_of(node)
    if not has_plain_parameters(node) or (axis := quantized_axis(node)) not in (None, given.axis):
        raise Decline("the scales are not constant within a channel")
    return _with_parameters(node, given, given, per_channel=axis is not None)


def cross_normalization(node: Node, ledger: Ledger) -> Crossing:
    given = ledger.data_of(node, axis=1)
    if node.attrs.int("training_mode", 0):
        raise Decline("training mode")
    if not all(is_stored(one) and one.shape == given.ids.shape for one in node.operands[1:]):
        raise Decline("the parameters are not constants for each channel")
    silenced = array_of(node.operands[1]) == 0
    return _with_parameters(node, given, replace(given, dead=given.dead | silenced))


def cross_dropout(node: Node, ledger: Ledger) -> Crossing:
    if node.is_random:
        raise Decline("training mode")
    return Crossing(ledger.data_of(node))


def _with_parameters(
    node: Node, given: Channels, result: Channels, *, per_channel: bool = True
) -> Crossing:
    """For a node whose other inputs are scalars, or else vectors along the channels."""
    data, *parameters = node.operands
    numbers = np.where(given.dead, given.numbers, 0).astype(given.numbers.dtype)
    inputs = {one: array_of(one) for one in parameters}
    inputs[data] = along(numbers, given.axis, len(shape_of(data)))

    def edit(cutter: Cutter) -> None:
        for slot in range(1, len(node.inputs)):
            cutter.cut(node, slot, {0: cutter.kept(given)})

    return Crossing(_evaluated(node, result, inputs), edit=edit if per_channel else None)


def _per_channel(array: Array, axis: int) -> tuple[Flags, Array]:
    """Which channels of a constant hold one number, and the first number of each."""
    others = tuple(index for index in range(array.ndim) if index != axis)
    first = array[(*(slice(1 if index in others else None) for index in range(array.ndim)), ...)]
    return np.ravel(np.all(array == first, axis=others)), first


def _evaluated(node: Node, channels: Channels, inputs: dict[Value, Array]) -> Channels:
    """The runtime gives the numbers, so each operator means here what it means in the model."""
    if not node.output.dtype:
        raise Decline("the constant cannot be computed")
    if not channels.dead.any():
        return replace(channels, numbers=np.zeros(len(channels.ids), node.output.dtype.numpy))
    tensors = {value: Tensor.of(array) for value, array in inputs.items()}
    numbers = evaluate(node, tensors)[node.output].array().ravel()
    return replace(channels, numbers=numbers).where(np.isfinite(numbers.astype(np.float64)))
