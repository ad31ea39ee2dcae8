"""Whether the second operand of a convolution or a matrix product suits an integer kernel."""

from graphmill.ir import Const, Node, Value
from graphmill.ir.fake_quantize import FAKE_QUANTIZE
from graphmill.ir.schemas import VIEW_OPS
from graphmill.passes.low_precision.toolkit.constants import varying_axes
from graphmill.passes.low_precision.toolkit.dequantization import (
    check_zero_point,
    get_dequantization,
)
from graphmill.passes.low_precision.toolkit.layers import (
    get_parents_recursively_except_types,
    weight_axis,
)
from graphmill.passes.low_precision.toolkit.limits import Limits, types_for
from graphmill.passes.low_precision.toolkit.quantizers import is_quantize_supported

_VIEWS = ("Transpose", *VIEW_OPS)
_CONVERSIONS = (FAKE_QUANTIZE, "QuantizeLinear", "DequantizeLinear")


def multiplies_activations(node: Node) -> bool:
    return node.op in ("MatMul", "Gemm") and not _is_weight(node.operands[1])


def fault_of_weights(node: Node) -> str | None:
    weights = node.operands[1]
    if not _is_weight(weights):
        return None if multiplies_activations(node) else "its weights are not constant"
    view = get_dequantization(weights)
    axes = set(varying_axes(view.scale, view.zero_point))
    if fq := view.data.produced_by(FAKE_QUANTIZE):
        limits = Limits.of(fq)
        axes.update(varying_axes(limits.output_low, limits.output_high))
        bits, blocked = 8 if limits.levels <= 256 else 16, limits.block_size
        is_valid = is_quantize_supported(fq) and any(
            check_zero_point(fq, dtype) for dtype in types_for(limits.levels)
        )
    elif view.data.dtype.is_integer:
        bits, blocked, is_valid = view.data.dtype.bits, view.block_size, check_zero_point(view)
    else:  # A dequantization that has yet to move through a view is judged when it has.
        parents = get_parents_recursively_except_types(node, _VIEWS, 1)
        is_quantized = any(parent.op in _CONVERSIONS for parent in parents)
        return None if is_quantized else "its weights are floats"
    if bits != 8:
        return "its weights do not have 8 bits"
    if axes and (blocked or axes != {weight_axis(node)}):
        return "the scales of its weights vary along the summed axis"
    return None if is_valid else "the zero point of its weights is no integer"


def _is_weight(value: Value) -> bool:
    while node := (value := get_dequantization(value).data).produced_by(*_VIEWS, *_CONVERSIONS):
        value = node.operands[0]
    return isinstance(value, Const)
