"""The conditions that the rules on quantizers share."""

from graphmill.ir import Const, Node, Value
from graphmill.ir.fake_quantize import FAKE_QUANTIZE
from graphmill.passes import Decline
from graphmill.passes.low_precision.toolkit.constants import varying_axes
from graphmill.passes.low_precision.toolkit.layers import QUANTIZERS
from graphmill.passes.low_precision.toolkit.limits import Limits
from graphmill.passes.low_precision.toolkit.quantizers import (
    is_quantize_supported,
    limits_of_quantize_linear,
)

DEQUANTIZERS = (FAKE_QUANTIZE, "DequantizeLinear")


def limits_of(quantizer: Node) -> Limits:
    """Those of a FakeQuantize or QuantizeLinear."""
    if quantizer.op == FAKE_QUANTIZE:
        return Limits.of(quantizer)
    if (limits := limits_of_quantize_linear(quantizer)) is None:
        raise Decline("not a constant, positive scale of an integer type")
    return limits


def require_writable(node: Node, limits: Limits) -> None:
    """The FakeQuantize must stay on the grid with these limits, and an activation per tensor."""
    axes, axis = varying_axes(*limits.arrays), Limits.of(node).axis
    free = axis is None and isinstance(node.operands[0], Const) and len(axes) == 1
    if axes not in ([], [axis]) and not free:
        raise Decline("the constant varies along another axis")
    if not is_quantize_supported(node, limits):
        raise Decline("the limits would leave the grid")


def refuse_second_pair(x: Value, users: list[Node]) -> None:
    """onnxruntime merges two Q/DQ pairs in a row into one, which changes the values."""
    source = x.produced_by(*DEQUANTIZERS)
    paired = source and (source.op == FAKE_QUANTIZE or source.operands[0].produced_by(*QUANTIZERS))
    if paired and any(user.op in QUANTIZERS for user in users):
        raise Decline("two quantizers would be in a row")
