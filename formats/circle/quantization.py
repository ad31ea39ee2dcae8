"""Between a tensor's stored integers and its real values: scale * (q - zero point)."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from graphmill.ir import DType, Value
from graphmill.ir.builder import Builder
from graphmill.ir.dtypes import Array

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
    scale, zero_point = (_lined_up(g, each, operand) for each in (q.scale, q.zero_point))
    return g.op.Mul(g.op.Sub(g.cast(stored, DType.FLOAT), zero_point), scale)


def dequantize_rows(g: Builder, table: Value, operand: Operand, indices: Value) -> Value:
    """The real values of some rows of a table of rank 2 or more, without expanding the others."""
    q = operand.quantization
    assert q is not None
    is_packed = operand.dtype.bits < 8  # ONNX's Gather takes no 4-bit integers.
    rows = g.op.Gather(g.cast(table, DType.INT8) if is_packed else table, indices)
    if q.per_tensor and not is_packed:
        return dequantize(g, rows, operand)

    def of_rows(values: Array) -> Value:
        if q.block_size:
            blocks = np.arange(operand.recorded_shape[-1], dtype=np.int64) // q.block_size
            picked = g.op.Gather(g.const(values, like=DType.FLOAT), indices)
            return g.op.Gather(picked, g.const(blocks), axis=-1)
        lined_up = _lined_up(g, values, operand)
        return lined_up if q.per_tensor or q.axis else g.op.Gather(lined_up, indices)

    # The arithmetic of DequantizeLinear, which takes scales only along one axis.
    rows = g.cast(rows, DType.FLOAT)
    rows = g.op.Sub(rows, of_rows(q.zero_point)) if q.zero_point.any() else rows
    return g.op.Mul(rows, of_rows(q.scale))


def quantize(g: Builder, real: Value, operand: Operand) -> Value:
    if (q := operand.quantization) is None:
        return g.cast(real, operand.dtype)
    real = g.cast(real, DType.FLOAT)
    if operand.dtype in _QUANTIZED:
        return _convert(g, "QuantizeLinear", real, operand)
    scale, zero_point = (_lined_up(g, each, operand) for each in (q.scale, q.zero_point))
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


def _lined_up(g: Builder, values: Array, operand: Operand) -> Value:
    """Scales or zero points as floats that line up with the tensor's axes."""
    q = operand.quantization
    assert q is not None
    shape = () if q.per_tensor else (-1, *[1] * (operand.rank - q.axis - 1))
    return g.const(values.reshape(shape), like=DType.FLOAT)
