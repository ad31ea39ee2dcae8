"""QLinear operators as units: a float operator between DequantizeLinear and QuantizeLinear."""

from typing import Any

import numpy as np

from graphmill.ir import Const, DType, Node, Value
from graphmill.passes import Decline, Match, op, p, rule
from graphmill.passes.framework.match import Floats, known_rank
from graphmill.passes.low_precision.toolkit.dequantization import (
    Dequantization,
    make_dequantization,
    normalize_dequantization_shape,
    stage_linear,
)

CONTRIB = "com.microsoft"
"""The domain of onnxruntime's own operators."""

_PLAIN = ("Sigmoid", "LeakyRelu", "ReduceMean", "AveragePool", "GlobalAveragePool", "Softmax")


@rule(op.QLinearConv(p.x, ...), may_grow=True)
def read_qlinear_conv(m: Match, x: Value) -> Value:
    """QLinearConv -> Q(Conv(DQ(x), DQ(w), DQ(bias)))"""
    data, weights = _triple(m.root, 0), _triple(m.root, 3, axis=0)
    bias = _bias(m, m.root.input(8), data, weights)
    y = m.op.Conv(_float(m, data), _float(m, weights), bias, **m.root.attrs)
    return _quantize(m, y, 6, x)


@rule(op.QLinearMatMul(p.a, ...), may_grow=True)
def read_qlinear_matmul(m: Match, a: Value) -> Value:
    """QLinearMatMul -> Q(MatMul(DQ(a), DQ(b)))"""
    real = m.root.operands[1].dtype
    left, right = _triple(m.root, 0, axis=-2), _triple(m.root, 3, axis=-1)
    return _quantize(m, m.op.MatMul(_float(m, left, real), _float(m, right, real)), 6, a)


@rule(op[f"{CONTRIB}::QGemm"](p.a, ...), may_grow=True)
def read_qgemm(m: Match, a: Value) -> Value:
    """QGemm -> Gemm(DQ(a), DQ(b), DQ(bias)), with a Q if it has an output scale"""
    node, alpha = m.root, m.root.attrs.float("alpha", 1.0)
    left = _triple(node, 0)
    right = _triple(node, 3, axis=0 if node.attrs.int("transB", 0) else 1)
    bias = _bias(m, node.input(6), left, right)
    # The bias is added to the integer sums, so alpha scales it too.
    beta = alpha if bias and alpha != 1 else None
    y = m.op.Gemm(_float(m, left), _float(m, right), bias, beta=beta, **node.attrs)
    return y if node.input(7) is None else _quantize(m, y, 7, a)


@rule(op[f"{CONTRIB}::QLinearAdd", f"{CONTRIB}::QLinearMul"](p.a, ...), may_grow=True)
def read_qlinear_binary(m: Match, a: Value) -> Value:
    """QLinearAdd -> Q(Add(DQ(a), DQ(b))), and likewise QLinearMul"""
    left, right = (_float(m, _triple(m.root, slot)) for slot in (0, 3))
    return _quantize(m, m.node(_standard(m.root), left, right).output, 6, a)


@rule(op[f"{CONTRIB}::QLinearWhere"](p.condition, p.a, ...), may_grow=True)
def read_qlinear_where(m: Match, condition: Value, a: Value) -> Value:
    """QLinearWhere -> Q(Where(condition, DQ(a), DQ(b)))"""
    left, right = (_float(m, _triple(m.root, slot)) for slot in (1, 4))
    return _quantize(m, m.op.Where(condition, left, right), 7, a)


@rule(op[f"{CONTRIB}::QLinearConcat"](p.scale, p.zero_point, p.first, ...), may_grow=True)
def read_qlinear_concat(m: Match, first: Value) -> Value:
    """QLinearConcat -> Q(Concat(DQ(a), DQ(b), ...))"""
    parts = [_float(m, _triple(m.root, slot)) for slot in range(2, len(m.root.inputs), 3)]
    return _quantize(m, m.op.Concat(*parts, axis=m.root.attrs.int("axis")), 0, first)


@rule(op[[f"{CONTRIB}::QLinear{name}" for name in _PLAIN]](p.x, ...), may_grow=True)
def read_qlinear_unary(m: Match, x: Value) -> Value:
    """QLinearSigmoid -> Q(Sigmoid(DQ(x))), and likewise LeakyRelu, Softmax, pools and ReduceMean"""
    name, attrs = _standard(m.root), dict(m.root.attrs)
    data = _float(m, _triple(m.root, 0))
    if name == "Softmax":
        y = _softmax(m, data, attrs.get("axis", -1), attrs["opset"])
    elif attrs.pop("channels_last", 0):
        y = _pool_channels_last(m, name, data, attrs)
    else:
        y = m.node(name, data, **attrs).output
    return _quantize(m, y, 3, x)


def _standard(node: Node) -> str:
    return node.op_type.removeprefix("QLinear")


def _pool_channels_last(m: Match, name: str, x: Value, attrs: dict[str, Any]) -> Value:
    rank = known_rank(x)
    pooled = m.node(name, m.op.Transpose(x, perm=[0, rank - 1, *range(1, rank - 1)]), **attrs)
    return m.op.Transpose(pooled.output, perm=[0, *range(2, rank), 1])


def _softmax(m: Match, x: Value, axis: int, opset: int) -> Value:
    """Before opset 13, Softmax flattens everything from its axis on."""
    if (opset < 13) == (m.opset < 13) and axis >= 0:
        return m.op.Softmax(x, axis=axis)
    last = known_rank(x) - 1
    axis %= last + 1
    if (opset < 13) == (m.opset < 13) or axis == last:
        return m.op.Softmax(x, axis=axis)
    if opset < 13:
        return m.op.Reshape(m.op.Softmax(m.op.Flatten(x, axis=axis), axis=1), m.op.Shape(x))
    swap = [{axis: last, last: axis}.get(other, other) for other in range(last + 1)]
    return m.op.Transpose(m.op.Softmax(m.op.Transpose(x, perm=swap), axis=last), perm=swap)


def _pair(node: Node, slot: int) -> tuple[Floats, Floats]:
    scale, zero_point = node.input(slot), node.input(slot + 1)
    if not isinstance(scale, Const) or not isinstance(zero_point, Const | None):
        raise Decline("parameters are not constant")
    if zero_point and not zero_point.dtype.is_integer:
        raise Decline("not an integer type")
    return scale.f64(), zero_point.f64() if zero_point else np.zeros(())


def _triple(node: Node, slot: int, axis: int = 1) -> Dequantization:
    """The data at this input, and the two parameters after it. Vectors lie along `axis`."""
    data, parameters = node.inputs[slot], _pair(node, slot + 1)
    if data is None or not data.dtype.is_integer:
        raise Decline("not an integer type")
    rank = known_rank(data) if any(constant.size > 1 for constant in parameters) else 0
    scale, zero_point = (
        normalize_dequantization_shape(constant, rank, axis if constant.ndim == 1 else None)
        for constant in parameters
    )
    return Dequantization(data, scale, zero_point)


def _float(m: Match, view: Dequantization, real: DType = DType.FLOAT) -> Value:
    return make_dequantization(m, view.data, view.scale, view.zero_point, dtype=real)


def _bias(m: Match, bias: Value | None, x: Dequantization, w: Dequantization) -> Value | None:
    if bias is None:
        return None
    scale = (x.scale * w.scale).ravel()
    if scale.size > 1 and (not bias.shape or bias.shape[-1] != scale.size):
        raise Decline("the bias is not per channel")
    return make_dequantization(m, bias, scale)


def _quantize(m: Match, y: Value, slot: int, like: Value) -> Value:
    scale, zero_point = (constant.reshape(()) for constant in _pair(m.root, slot))
    dtype = (m.root.input(slot + 1) or like).dtype
    return stage_linear(m, "QuantizeLinear", Dequantization(y, scale, zero_point), dtype, y.dtype)
