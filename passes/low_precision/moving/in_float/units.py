"""The condition that all moves in float share."""

from graphmill.ir import DType, Node
from graphmill.passes import Decline
from graphmill.passes.low_precision.moving.conditions import is_dequantized, movable_view
from graphmill.passes.low_precision.toolkit.dequantization import (
    Dequantization,
    get_dequantization,
)
from graphmill.passes.low_precision.toolkit.layers import QUANTIZERS

_FUSED_AS_UNITS = ("Add", "Mul", "AveragePool", "GlobalAveragePool", "LeakyRelu")


def float_view(node: Node, port: int = 0) -> Dequantization:
    """The view at a port, if the node may run on its integers in float."""
    view = movable_view(node, port)
    if view.output.dtype is not DType.FLOAT:
        raise Decline("sums of levels need float32")
    if _is_fused_unit(node):
        raise Decline("the runtime has an integer kernel for it")
    return view


def _is_fused_unit(node: Node) -> bool:
    user = node.output.only_user
    if node.op not in _FUSED_AS_UNITS or user is None or user.op not in QUANTIZERS:
        return False
    views = [get_dequantization(value) for value in node.operands if is_dequantized(value)]
    return len(views) == len(node.operands) and all(
        view.axis is None and not view.is_spelled_out and view.data.dtype.bits == 8
        for view in views
    )
