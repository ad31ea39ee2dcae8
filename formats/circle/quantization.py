"""Between a tensor's stored integers and its real values: scale * (q - zero point)."""

from __future__ import annotations

from typing import TYPE_CHECKING

from graphmill.ir import DType, Value
from graphmill.ir.builder import Builder

if TYPE_CHECKING:
    from graphmill.formats.circle.reading import Operand

_NEED_OPSET_21 = {DType.INT16, DType.UINT16, DType.INT4, DType.UINT4}
_QUANTIZED = {DType.INT8, DType.UINT8, *_NEED_OPSET_21}


def opset_for(operand: Operand) -> int:
    if operand.dtype in (DType.INT4, DType.UINT4):
        return 21
    q = operand.quantization
    return 21 if q is not None and (q.block_size or operand.dtype in _NEED_OPSET_21) else 18


def dequantize(g: Builder, stored: Value, operand: Operand) -> Value:
    if (q := operand.quantization) is None:
        return stored
    if operand.dtype in _QUANTIZED or (operand.dtype is DType.INT32 and not q.zero_point.any()):
        return _convert(g, "DequantizeLinear", stored, operand)
    # ONNX cannot dequantize the int64 bias of a 16-bit model.
    scale, zero_point = _broadcast(g, operand)
    return g.op.Mul(g.op.Sub(g.cast(stored, DType.FLOAT), zero_point), scale)


def quantize(g: Builder, real: Value, operand: Operand) -> Value:
    if operand.quantization is None:
        return g.cast(real, operand.dtype)
    real = g.cast(real, DType.FLOAT)
    if operand.dtype in _QUANTIZED:
        return _convert(g, "QuantizeLinear", real, operand)
    scale, zero_point = _broadcast(g, operand)
    return g.cast(g.op.Add(g.op.Round(g.op.Div(real, scale)), zero_point), operand.dtype)


def _convert(g: Builder, op: str, value: Value, operand: Operand) -> Value:
    q = operand.quantization
    assert q is not None
    shape = () if q.per_tensor else q.scale.shape
    return g.node(
        op,
        value,
        g.const(q.scale.reshape(shape), like=DType.FLOAT),
        g.const(q.zero_point.reshape(shape).astype(operand.dtype.numpy)),
        axis=None if q.per_tensor else q.axis,
        block_size=q.block_size or None,
    ).output


def _broadcast(g: Builder, operand: Operand) -> tuple[Value, Value]:
    """The scale and the zero point as floats that line up with the tensor's axes."""
    q = operand.quantization
    assert q is not None
    shape = () if q.per_tensor else (-1, *[1] * (operand.rank - q.axis - 1))
    scale, zero_point = (
        g.const(each.reshape(shape), like=DType.FLOAT) for each in (q.scale, q.zero_point)
    )
    return scale, zero_point
