"""Splitting each FakeQuantize into a quantizer and a dequantization."""

from graphmill.ir import Const, Value
from graphmill.ir.fake_quantize import FAKE_QUANTIZE
from graphmill.passes import Decline, Match, op, p, rule
from graphmill.passes.low_precision.moving.conditions import (
    ACTIVATION,
    check_axis,
    increasing,
    movable_view,
)
from graphmill.passes.low_precision.toolkit.attributes import (
    AVERAGE_POOLS,
    aligned_interval,
    chosen_precision,
    is_precision_preserved,
)
from graphmill.passes.low_precision.toolkit.layers import QUANTIZERS
from graphmill.passes.low_precision.toolkit.limits import Limits
from graphmill.passes.low_precision.toolkit.moves import rebuild
from graphmill.passes.low_precision.toolkit.quantizers import (
    decompose_fake_quantize,
    fake_quantize,
    fits_linear,
    fuse_convert,
    is_quantize_supported,
)

WHOLE = op[FAKE_QUANTIZE](p.x, ...).where(lambda y: not y.dtype.is_integer)


@rule(WHOLE, may_grow=True)
def decompose_quantizer(m: Match, x: Value) -> Value | list[Value] | Decline:
    """FakeQuantize(x) -> dequantize(quantize(x)), in the type and on the grid of its markup"""
    node, limits = m.root, Limits.of(m.root)
    cast = fuse_convert(m, node)
    if cast and cast.producer and is_quantize_supported(cast.producer):
        m.replace(node.output.users[0].output, cast)
        return []
    is_weight = isinstance(x, Const)
    dtype = chosen_precision(node, limits.natural_type() if is_weight else None)
    if dtype is None:
        return Decline("its consumers agree on no integer type")
    if not is_weight and not fits_linear(node, limits, dtype):
        return Decline("no QuantizeLinear of this opset has these limits")
    parts = decompose_fake_quantize(m, node, dtype, hull=aligned_interval(node))
    return parts[1].output if parts else Decline("its consumers agree on no integer type")


def _needs_quantizer(y: Value) -> bool:
    user = y.only_user
    is_unit = user is not None and user.op in QUANTIZERS
    return y.producer is not None and is_precision_preserved(y.producer) and not is_unit


@rule(op[AVERAGE_POOLS](ACTIVATION).where(_needs_quantizer), may_grow=True)
def quantize_preserved_pool(m: Match, x: Value) -> Value | Decline:
    """AveragePool(dequantize(q)) -> the same, quantized like its input, if the markup asks"""
    view = increasing(movable_view(m.root))
    check_axis(view.axis in (None, 0, 1))
    pooled = rebuild(m, m.root, [x]).output
    dtype = view.data.dtype
    whole = fake_quantize(m, pooled, view.scale, view.zero_point, dtype).producer
    if whole is None or not fits_linear(whole, Limits.of(whole), dtype):
        return Decline("no QuantizeLinear of this opset has these limits")
    parts = decompose_fake_quantize(m, whole, dtype)
    return parts[1].output if parts else whole.output
