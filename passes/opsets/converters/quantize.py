"""convert-quantize: quantization for each axis (opset 13), in blocks and in 4 bits (21)."""

import numpy as np

from graphmill.ir import Const, DType, Value
from graphmill.passes import Decline
from graphmill.passes.opsets.conversion import Conversion, Outcome, down

NAME = "convert-quantize"
_WIDER = {DType.INT4: DType.INT8, DType.UINT4: DType.UINT8}


@down(NAME, 23, "DequantizeLinear")
def drop_output_type(c: Conversion) -> Outcome:
    return c.again(output_dtype=None) if c.attrs.int("output_dtype") == _scale(c).dtype else None


@down(NAME, 21, "QuantizeLinear")
def type_by_zero_point(c: Conversion) -> Outcome:
    if not (dtype := DType(c.attrs.int("output_dtype"))):
        return None
    if (zero := c.root.input(2)) is None:
        if not isinstance(scale := _scale(c), Const):
            raise Decline("y_scale must be constant")
        zero = c.const(np.zeros(scale.shape), like=dtype)
    return c.again(c.x, _scale(c), zero, output_dtype=None)


@down(NAME, 21, "DequantizeLinear")
def widen_or_unblock(c: Conversion) -> Outcome:
    x, scale, *zero = (_widened(c, value) for value in c.root.operands)
    if block := c.attrs.int("block_size"):
        axis, size = c.attrs.int("axis"), c.dim(c.attrs.int("axis"))
        if not isinstance(size, int):
            raise Decline("the size of the blocked axis is unknown")
        blocks = c.const(np.arange(size) // block)
        return _dequantize(c, x, *(c.op.Gather(v, blocks, axis=axis) for v in (scale, *zero)))
    if x.dtype in (DType.INT16, DType.UINT16):
        return _dequantize(c, x, *(_along_axis(c, value) for value in (scale, *zero)))
    return None if x is c.x else c.again(x, scale, *zero)


@down(NAME, 13, "QuantizeLinear", "DequantizeLinear")
def drop_axis(c: Conversion) -> Outcome:
    if _scale(c).shape in ((), (1,)):
        return c.again(axis=None) if "axis" in c.attrs else None
    if c.root.op == "QuantizeLinear":
        raise Decline("a scale for each axis needs opset 13")
    return _dequantize(c, c.x, *(_along_axis(c, value) for value in c.root.operands[1:]))


@down(NAME, 10, "DequantizeLinear")
def write_out(c: Conversion) -> Outcome:
    return _dequantize(c, c.x, *(c.op.Reshape(value, []) for value in c.root.operands[1:]))


def _scale(c: Conversion) -> Value:
    return c.root.operands[1]


def _widened(c: Conversion, value: Value) -> Value:
    if value.dtype not in _WIDER or not isinstance(value, Const):
        return value
    return c.const(value.array().astype(_WIDER[value.dtype].numpy))


def _along_axis(c: Conversion, entries: Value) -> Value:
    if entries.shape in ((), (1,)):
        return c.op.Reshape(entries, [])
    return c.op.Reshape(entries, [-1] + [1] * (c.rank - 1 - c.attrs.int("axis") % c.rank))


def _dequantize(c: Conversion, x: Value, scale: Value, zero: Value | None = None) -> Value:
    if not x.dtype.is_integer or scale.dtype is not DType.FLOAT:
        raise Decline("only integers with a float32 scale can be written out")
    levels = c.op.Cast(x, to=DType.FLOAT)
    return (levels if zero is None else levels - c.op.Cast(zero, to=DType.FLOAT)) * scale
