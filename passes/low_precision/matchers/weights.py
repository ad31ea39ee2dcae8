"""Rules on quantized weights and biases."""

from dataclasses import replace

import numpy as np

from graphmill.ir import Array, Const, DType, Node, Tensor, Value
from graphmill.ir.fake_quantize import FAKE_QUANTIZE
from graphmill.ir.schemas import VIEW_OPS
from graphmill.passes import Decline, Match, op, p, rule
from graphmill.passes.low_precision.matchers.neighbours import DEQUANTIZERS
from graphmill.passes.low_precision.toolkit.constants import (
    check_constant_value_precision,
    fold_dequantization_constant,
    local_const,
)
from graphmill.passes.low_precision.toolkit.dequantization import (
    fold_dequantization,
    get_dequantization,
    linear_parameters,
    make_dequantization,
)
from graphmill.passes.low_precision.toolkit.layers import WEIGHTED_OPS, weight_axis
from graphmill.passes.low_precision.toolkit.limits import IMPORTED, Limits, quantizer_type
from graphmill.passes.low_precision.toolkit.quantizers import fold_fake_quantize, limits_of_integers

_VIEWS = (*VIEW_OPS, "Transpose")
_WEIGHTS = p.w.where(lambda value: isinstance(value, Const))


@rule(op[_VIEWS](op[DEQUANTIZERS](_WEIGHTS, ...).named("source").single_use(), ...))
def quantized_weight_view(m: Match, w: Const, source: Node) -> Value | Decline:
    """Reshape(DQ(w)) -> DQ(Reshape(w)), and likewise for other views, Transpose and FakeQuantize"""
    root = m.root
    shape = tuple(size for size in root.output.shape or () if isinstance(size, int))
    if shape != root.output.shape:
        return Decline("the shape is not static")
    block_size, axis = source.attrs.int("block_size", 0), source.attrs.int("axis", 1)
    order = root.attrs.ints("perm", range(w.rank)[::-1]) if root.op == "Transpose" else None
    if block_size and order is None:
        return Decline("the quantized axis does not survive")
    block_axis = order.index(axis % w.rank) if order and block_size else 0

    def moved(constant: Array) -> Array:
        result = fold_dequantization_constant(constant, root)
        if result is None or result.size > constant.size:
            raise Decline("the quantized axis does not survive")
        return result

    def weights() -> Const:
        tensor = Tensor.of(w.array().transpose(order)) if order else w.tensor.reshaped(shape)
        return local_const(m, tensor, w)

    if source.op == FAKE_QUANTIZE:
        limits = replace(Limits.of(source).map(moved), block_axis=block_axis)
        return limits.stage(m, weights(), to=quantizer_type(source), like=source)
    if (view := linear_parameters(source)) is None:
        return Decline("parameters are not constant")
    s, z, real = moved(view.scale), moved(view.zero_point), view.output.dtype
    return make_dequantization(
        m, weights(), s, z, dtype=real, block_axis=block_axis, block_size=block_size
    )


@rule(op.DequantizeLinear(_WEIGHTS, ...), enabled=False, may_grow=True)
def weights_to_fq(m: Match, w: Const) -> Value | Decline:
    """DequantizeLinear of integer weights -> FakeQuantize of their float values"""
    view = linear_parameters(m.root)
    limits = limits_of_integers(view, w.dtype) if view else None
    if view is None or limits is None or (floats := fold_dequantization(m, view)) is None:
        return Decline("not a constant, positive scale of an integer type")
    result = limits.with_output(limits.input_low, limits.input_high).stage(m, floats)
    assert result.producer
    result.producer.marks[IMPORTED] = True
    return result


_DEQUANTIZED = op.DequantizeLinear(...)
_FLOAT_BIAS = p.b.where(lambda value: isinstance(value, Const))


@rule(
    op["Conv", "Gemm"](_DEQUANTIZED.named("x"), _DEQUANTIZED.named("w"), _FLOAT_BIAS),
    enabled=False,
    may_grow=True,
)
def quantize_bias(m: Match, x: Value, w: Value, b: Const) -> Value | Decline:
    """Conv(DQ(x), DQ(w), b) -> the same with DQ of an int32 bias, and likewise Gemm"""
    data, weights, axis = get_dequantization(x), get_dequantization(w), weight_axis(m.root)
    if data.is_empty or weights.is_empty:
        return Decline("parameters are not constant")
    per_channel = w.shape is not None and axis is not None and b.shape == (w.shape[axis],)
    if data.axis is not None or weights.axis not in (None, axis) or weights.block_size:
        return Decline("parameters are not per output channel")
    if not per_channel:
        return Decline("the bias is not per channel")
    scale = (data.scale * weights.scale).ravel().astype(b.dtype.numpy).astype(np.float64)
    integers = np.rint(b.f64() / scale)
    if not check_constant_value_precision(integers, DType.INT32):
        return Decline("the bias does not fit int32")
    bias = make_dequantization(m, local_const(m, integers, DType.INT32), scale, dtype=b.dtype)
    return m.node(m.root.op, x, w, bias, **m.root.attrs).output


@rule(op[WEIGHTED_OPS](p.x, _WEIGHTS | op[FAKE_QUANTIZE](_WEIGHTS, ...), ...), enabled=False)
def binarize_weights(m: Match, x: Value) -> Value | Decline:
    """Weights that are a or -a in each output channel -> DequantizeLinear of int8 1 and -1"""
    source, axis = m.root.operands[1], weight_axis(m.root)
    if quantizer := source.produced_by(FAKE_QUANTIZE):
        two_levels = quantizer.attrs.int("levels") == 2
        source = (two_levels and fold_fake_quantize(m, quantizer)) or source
    if not isinstance(source, Const) or not source.dtype.is_float or not source.size:
        return Decline("the weights do not have two symmetric levels")
    values = source.array()
    others = tuple(other for other in range(source.rank) if other != axis)
    scale = np.abs(values).max(others, keepdims=True)
    if not scale.all() or np.any(np.abs(values) != scale):
        return Decline("the weights do not have two symmetric levels")
    signs = local_const(m, np.sign(values), DType.INT8)
    weights = make_dequantization(m, signs, scale, dtype=source.dtype)
    return m.node(m.root.op, x, weights, *m.root.inputs[2:], **m.root.attrs).output
