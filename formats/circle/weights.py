"""What the operators that weigh real numbers share: the types of their operands, and the bias."""

from __future__ import annotations

from collections.abc import Iterator
from math import prod

import numpy as np

from graphmill.formats.circle.emitter import Emitter
from graphmill.formats.circle.reading import Operator
from graphmill.ir import DType, Value


def real_faults(node: Operator, *positions: int) -> Iterator[str]:
    """These inputs and the output are float32, or stand for it."""
    operands = {f"input {position}": node.operand(position) for position in positions}
    for place, operand in {**operands, "the output": node.outputs[0]}.items():
        if operand.dtype is not DType.FLOAT and operand.quantization is None:
            yield f"{place} is {operand.dtype} without a scale; it must be float32 or quantized"


def hybrid_faults(node: Operator, *positions: int) -> Iterator[str]:
    """These inputs are the weights of an operator with float activations."""
    # LiteRT reads such bytes as int8, whatever their type and zero point say.
    if not node.file.is_circle and any(node.operand(i).dtype is DType.UINT8 for i in positions):
        yield "uint8 weights with float activations are not supported; convert the model again"


def weight_faults(node: Operator, *, x: int, bias: int, channels: int | None) -> Iterator[str]:
    """The weights are input 1, and give this many output channels."""
    yield from real_faults(node, x, 1)
    data, weights = node.operand(x), node.operand(1)
    if data.dtype is DType.FLOAT:
        yield from hybrid_faults(node, 1)
    if (operand := node.input(bias)) is None:
        return
    known = [size for size in operand.shape if size is not None]
    if channels is not None and len(known) == operand.rank and prod(known) != channels:
        yield f"the bias has {prod(known)} elements for {channels} output channels"
    is_real = operand.dtype is DType.FLOAT or operand.quantization is not None
    is_sum = operand.dtype.is_integer and data.quantization and weights.quantization
    if not is_real and not is_sum:
        yield f"the bias is {operand.dtype} without a scale; it must be float32 or quantized"


def real_bias(g: Emitter, node: Operator, *, x: int, bias: int) -> Value | None:
    """The bias as a float vector."""
    if (operand := node.input(bias)) is None:
        return None
    value = g.input(node, bias)
    if value.rank != 1:
        value = g.op.Reshape(value, [-1])
    data, weights = node.operand(x).quantization, node.operand(1).quantization
    if operand.dtype is DType.FLOAT or operand.quantization or not data or not weights:
        return value
    # An integer bias without a scale is in the units of the sum that it joins.
    scale = g.const(np.ravel(data.scale) * np.ravel(weights.scale), like=DType.FLOAT)
    return g.op.Mul(g.cast(value, DType.FLOAT), scale)
