"""Operators that mix the elements within a channel: pools, reductions, Pad and Resize."""

from __future__ import annotations

import math
from dataclasses import replace

from graphmill.ir import DType, Node
from graphmill.ir.dims import static
from graphmill.passes import Decline
from graphmill.passes.pruning.channels import Crossing, Ledger, shape_of
from graphmill.passes.pruning.cutting import Cutter

POOLS = tuple(f"{scope}{kind}Pool" for scope in ("", "Global") for kind in ("Max", "Average", "Lp"))


def is_padded(node: Node) -> bool:
    if node.attrs.string("auto_pad", "NOTSET").startswith("SAME"):
        kernel = node.attrs.ints("kernel_shape", ()) or shape_of(node.operands[1])[2:]
        return any(size != 1 for size in kernel)
    return any(node.attrs.ints("pads", ()))


def cross_pool(node: Node, ledger: Ledger) -> Crossing:
    given, attrs = ledger.data_of(node, axis=1), node.attrs
    overhangs = is_padded(node) or bool(attrs.int("ceil_mode", 0))
    if overhangs and any(step != 1 for step in attrs.ints("dilations", ())):
        return Crossing(given.where(False))  # A window may then hold nothing but padding.
    if "Lp" in node.op or (overhangs and attrs.int("count_include_pad", 0)):
        return Crossing(given.where(given.zero))
    return Crossing(given)


def cross_reduction(node: Node, ledger: Ledger) -> Crossing:
    given, shape = ledger.data_of(node), shape_of(node.operands[0])
    axes = {axis % len(shape) for axis in node.ints("axes") or ()}
    if not axes or given.axis in axes:
        raise Decline("the operator works across the channels")
    if not node.attrs.int("keepdims"):
        given = replace(given, axis=given.axis - sum(axis < given.axis for axis in axes))
    if node.op in ("ReduceMean", "ReduceMax", "ReduceMin"):
        return Crossing(given)
    sizes = static(tuple(shape[axis] for axis in axes))
    if node.op == "ReduceSum" and sizes and node.output.dtype.is_float:
        return Crossing(replace(given, numbers=given.numbers * math.prod(sizes)))
    return Crossing(given.where(given.zero & ("Log" not in node.op)))


def cross_pad(node: Node, ledger: Ledger) -> Crossing:
    given = ledger.data_of(node)
    axes, pads = _axes_of(node), node.ints("pads")
    if pads is None or any(
        pad and axis == given.axis for axis, pad in zip(axes * 2, pads, strict=True)
    ):
        raise Decline("the number of channels may change")
    if node.attrs.string("mode") != "constant" or max(pads, default=0) <= 0:
        return Crossing(given)
    fill = node.floats("value", [0])
    return Crossing(given.where(given.numbers == fill[0] if fill else False))


def cross_resize(node: Node, ledger: Ledger) -> Crossing:
    given, axes, attrs = ledger.data_of(node), _axes_of(node), node.attrs
    if attrs.string("coordinate_transformation_mode", "") == "tf_crop_and_resize":
        raise Decline("the number of channels may change")
    if given.axis not in axes:
        return Crossing(given)
    place, scales, sizes = axes.index(given.axis), node.floats("scales"), node.ints("sizes")
    if scales and scales[place] == 1:
        return Crossing(given)
    stretches = attrs.string("keep_aspect_ratio_policy", "stretch") == "stretch"
    if not (sizes and stretches and sizes[place] == len(given.ids)):
        raise Decline("the number of channels may change")

    def edit(cutter: Cutter) -> None:
        size = int(cutter.kept(given).sum())
        cutter.put(node, 3, [*sizes[:place], size, *sizes[place + 1 :]], DType.INT64)

    return Crossing(given, edit=edit)


def _axes_of(node: Node) -> list[int]:
    rank = len(shape_of(node.operands[0]))
    axes = node.ints("axes", range(rank))
    if axes is None:
        raise Decline("the number of channels may change")
    return [axis % rank for axis in axes]
