"""Operators that put channels in other places: Transpose, Concat and views."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from graphmill.ir import DType, Node, Shape, Value
from graphmill.ir.dims import product
from graphmill.passes import Decline
from graphmill.passes.pruning.channels import PINNED, Channels, Crossing, Ledger, shape_of
from graphmill.passes.pruning.cutting import Cutter


def cross_transpose(node: Node, ledger: Ledger) -> Crossing:
    given = ledger.data_of(node)
    perm = node.attrs.ints("perm", range(len(shape_of(node.operands[0])))[::-1])
    return Crossing(replace(given, axis=perm.index(given.axis)))


def cross_concat(node: Node, ledger: Ledger) -> Crossing:
    axis = node.attrs.int("axis") % len(shape_of(node.output))
    parts = [ledger.channels.get(value) for value in node.operands]
    slots = [slot for slot, part in enumerate(parts) if part and part.axis == axis]
    if slots:
        laid = [
            part if part and part.axis == axis else _pinned(value, axis)
            for part, value in zip(parts, node.operands, strict=True)
        ]
        ids = np.concatenate([part.ids for part in laid])
        dead = np.concatenate([part.dead for part in laid])
        numbers = np.concatenate([part.numbers for part in laid])
        return Crossing(Channels(axis, ids, dead, numbers), slots)
    followed = [part for part in parts if part]
    if len(followed) < len(parts) or len({(part.axis, len(part.ids)) for part in followed}) > 1:
        raise Decline("another operand cannot lose channels")
    return Crossing(_joined(followed, ledger), range(len(parts)))


def cross_view(node: Node, ledger: Ledger) -> Crossing:
    given = ledger.data_of(node)
    target = node.ints("shape")
    # Without axes, a Squeeze would also take the channel axis once it has size 1.
    if target is None or (node.op == "Squeeze" and not node.ints("axes")):
        raise Decline("the new shape is only known at run time")
    output = _reshaped(given, shape_of(node.operands[0]), shape_of(node.output), ledger)

    def edit(cutter: Cutter) -> None:
        sizes = list(target)
        if sizes[given.axis : given.axis + 1] == [0] and not node.attrs.int("allowzero", 0):
            sizes[given.axis] = len(given.ids)  # The 0 would copy the new size.
        if sizes[output.axis] != -1:
            sizes[output.axis] = int(cutter.kept(output).sum())
        if sizes != list(target):
            cutter.put(node, 1, sizes, DType.INT64)

    return Crossing(output, edit=edit if node.op == "Reshape" else None)


def _reshaped(given: Channels, old: Shape, new: Shape, ledger: Ledger) -> Channels:
    count, after = len(given.ids), old[given.axis + 1 :]
    axes = [(axis, size) for axis, size in enumerate(new) if isinstance(size, int) and size > 1]
    # The channel axis merges with its neighbours: each channel becomes one or more blocks.
    block = 1
    for end in range(len(after) + 1):
        for axis, size in axes:
            if size % (count * block) == 0 and product(after[end:]) == product(new[axis + 1 :]):
                return replace(given.take(np.arange(size) // block % count), axis=axis)
        if end == len(after) or not isinstance(step := after[end], int) or step == 0:
            break
        block *= step
    # Or it starts where a new axis does. If that is shorter, a block of channels becomes one.
    for axis, size in axes:
        if product(old[: given.axis]) != product(new[:axis]):
            continue
        if size % count == 0:
            return replace(given.take(np.arange(count).repeat(size // count)), axis=axis)
        if count % size == 0:
            parts = [given.take(column) for column in np.arange(count).reshape(size, -1).T]
            return replace(_joined(parts, ledger), axis=axis)
    raise Decline("the new shape mixes the channels")


def _joined(parts: list[Channels], ledger: Ledger) -> Channels:
    """The channels that each hold the same channel of all parts."""
    result, *others = parts
    for other in others:
        ledger.tie(result.ids, other.ids)
        result = result.where(other.dead & (other.numbers == result.numbers))
    return result


def _pinned(value: Value, axis: int) -> Channels:
    size = shape_of(value)[axis]
    if not isinstance(size, int) or not value.dtype:
        raise Decline("the offset of the channels is only known at run time")
    nothing = np.zeros(size, bool)
    return Channels(axis, np.full(size, PINNED), nothing, np.zeros(size, value.dtype.numpy))
