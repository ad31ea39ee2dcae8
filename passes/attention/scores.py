"""Reading what a Softmax is applied to: a scaled product of queries and keys, and masks."""

from __future__ import annotations

from dataclasses import dataclass, replace

from graphmill.ir import Const, Node, Value
from graphmill.passes.attention.scale import unscaled

_MAX_MASKS = 4


@dataclass(frozen=True)
class Scores:
    """cap * tanh(product * scale / cap), and then the masks. Nothing else reads any of them."""

    product: Node
    scale: float
    cap: float | None = None
    masks: tuple[tuple[Node, int], ...] = ()
    """Each Add or Where in the order of its application, with the slot that takes the scores."""


def read_scores(value: Value, masks_left: int = _MAX_MASKS) -> Scores | None:
    node = value.produced_by("Add", "Where")
    if node is None:
        return _unmasked(value)
    if masks_left and value.only_user:
        for slot in (0, 1) if node.op == "Add" else (1, 2):
            if scores := read_scores(node.operands[slot], masks_left - 1):
                return replace(scores, masks=(*scores.masks, (node, slot)))
    return None


def _unmasked(value: Value) -> Scores | None:
    value, scale = _without_scalars(value)
    cap = None
    if (tanh := value.produced_by("Tanh")) and value.only_user and scale > 0:
        cap = scale
        value, scale = _without_scalars(tanh.operands[0])
        scale *= cap
    product = value.produced_by("MatMul")
    if product is None or not value.only_user or isinstance(product.input(1), Const):
        return None
    return Scores(product, scale, cap)


def _without_scalars(value: Value) -> tuple[Value, float]:
    scale = 1.0
    while value.only_user and (step := unscaled(value))[0] is not value:
        value, scale = step[0], scale * step[1]
    return value, scale


def is_over_keys(softmax: Node) -> bool:
    """Whether the axis is the last, where all opsets mean the same."""
    axis, rank = softmax.attrs.int("axis"), softmax.output.rank
    return axis == -1 or axis + 1 == rank
