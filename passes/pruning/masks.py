"""Finding the channels that a model can do without."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from graphmill.ir import Graph, Node, Value
from graphmill.ir.schemas import BROADCASTING_OPS, REDUCE_OPS, UNARY_OPS, VIEW_OPS
from graphmill.passes import Decline
from graphmill.passes.pruning import elementwise, movement, spatial
from graphmill.passes.pruning.channels import PINNED, Channels, Crossing, Flags, Ids, Ledger
from graphmill.passes.pruning.constants import QUANTIZERS
from graphmill.passes.pruning.layers import LAYERS, cross_layer
from graphmill.runtime.errors import RunError

MASK = "pruning_mask"
"""The mark of a value: its `axis`, that axis's `size`, the `channels` to go and the `threshold`."""

_CROSSINGS: dict[str, Callable[[Node, Ledger], Crossing]] = {
    **dict.fromkeys((UNARY_OPS | BROADCASTING_OPS) - {"CastLike"}, elementwise.cross_elementwise),
    **dict.fromkeys(QUANTIZERS, elementwise.cross_quantizer),
    "BatchNormalization": elementwise.cross_normalization,
    "InstanceNormalization": elementwise.cross_normalization,
    "Dropout": elementwise.cross_dropout,
    **dict.fromkeys(spatial.POOLS, spatial.cross_pool),
    **dict.fromkeys(REDUCE_OPS, spatial.cross_reduction),
    "Pad": spatial.cross_pad,
    "Resize": spatial.cross_resize,
    "Upsample": spatial.cross_resize,
    "Transpose": movement.cross_transpose,
    "Concat": movement.cross_concat,
    **dict.fromkeys(VIEW_OPS, movement.cross_view),
}


@dataclass(frozen=True)
class Masks:
    channels: dict[Value, Channels]
    crossings: dict[Node, Crossing]
    """In topological order."""
    staying: Flags
    """For each id."""
    obstacles: list[tuple[Node, str]]

    def of(self, value: Value) -> list[int]:
        """The channels that go."""
        if value not in self.channels:
            return []
        return [int(index) for index in np.flatnonzero(~self.staying[self.channels[value].ids])]


def find_masks(model: Graph, threshold: float | None, is_spared: Callable[[Node], bool]) -> Masks:
    """Without a threshold, a layer that has a mask goes by that, and any other by 0.

    A mask only limits what goes. The graph may have changed since, so all is proved anew.
    """
    ledger, crossings = Ledger(), {}
    for node in model.walk():
        mask = node.output.marks.get(MASK) if node.outputs and threshold is None else None
        crossing, reason = None, "the channels are not on the operator's channel axis"
        try:
            with np.errstate(all="ignore"):
                limit = mask["threshold"] if mask else threshold or 0.0
                crossing = _cross(node, ledger, limit, is_spared)
        except Decline as decline:
            reason = str(decline)
        except RunError:
            reason = "the constant cannot be computed"
        for slot, value in enumerate(node.inputs):
            if value in ledger.channels and not (crossing and slot in crossing.slots):
                ledger.pin(node, reason, ledger.channels[value])
        if crossing is None:
            continue
        crossings[node] = crossing
        output = ledger.channels[node.output] = crossing.output
        if node.output.is_output:
            ledger.pin(node, "the channels are an output", output)
        if not node.output.is_used:
            ledger.keep(output.ids)
        if mask and (mask["axis"], mask["size"]) == (output.axis, len(output.ids)):
            ledger.keep(np.delete(output.ids, mask["channels"]))

    sets = ledger.sets()
    stays = np.arange(len(sets)) == PINNED
    for channels in ledger.channels.values():
        if not stays[sets[channels.ids]].any():
            stays[sets[channels.ids[0]]] = True
    revivals = [
        (node, "the channel is not constant after this node")
        for node, crossing in crossings.items()
        if node.op not in LAYERS or node.attrs.int("group", 1) != 1
        if _revives(node, crossing, ledger, sets)
    ]
    return Masks(ledger.channels, crossings, stays[sets], ledger.obstacles + revivals)


def _cross(
    node: Node, ledger: Ledger, threshold: float, is_spared: Callable[[Node], bool]
) -> Crossing | None:
    read = [value for value in node.operands if value in ledger.channels]
    if not read and node.op not in LAYERS:
        return None
    if is_spared(node):
        raise Decline("the callback spares the node")
    for value in read:
        if value.graph is not node.graph:
            ledger.pin(node, "a body reads the channels", ledger.channels[value])
    if node.op in LAYERS:
        return cross_layer(node, ledger, threshold)
    if node.op not in _CROSSINGS or any(value.is_used for value in node.outputs[1:]):
        raise Decline("the operator needs all channels")
    if node.op == "BatchNormalization" and len(node.outputs) > 1:
        raise Decline("training mode")
    return _CROSSINGS[node.op](node, ledger)


def _revives(node: Node, crossing: Crossing, ledger: Ledger, sets: Ids) -> bool:
    """Whether more of the channels that stay are dead before the node than after it."""

    def share(channels: Channels) -> float:
        return float(np.mean(channels.dead & (sets[channels.ids] == PINNED)))

    output = crossing.output
    given = [ledger.channels[value] for n in crossing.slots if (value := node.input(n))]
    if node.op == "Concat" and node.attrs.int("axis") % (node.output.rank or 1) == output.axis:
        return False
    return any(share(channels) > share(output) for channels in given)
