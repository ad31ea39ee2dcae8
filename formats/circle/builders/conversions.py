"""Changes of element type, of quantization and of storage."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from graphmill.formats.circle.builder import Arity, Builder
from graphmill.formats.circle.builders.computing import (
    NUMBERS,
    REALS,
    Computing,
)
from graphmill.formats.circle.emitter import Emitter
from graphmill.formats.circle.reading import Operand, Operator
from graphmill.formats.circle.registry import builder
from graphmill.ir import DType, Value

_OFTEN_EXCEEDED = (DType.INT8, DType.UINT8, DType.INT16, DType.UINT16, DType.UINT32)
"""Not int32 and int64, whose casts are mostly of sizes that shape inference must follow."""
_NARROWEST = 1e-28
"""Under this width, the step of a FakeQuant's range can be too small for float32."""


@builder("CAST")
class Cast(Builder):
    arity = Arity(inputs=1)
    moves_data = True

    def build(self, g: Emitter, node: Operator) -> Value:
        # The options name the types too, but real files leave them out or get them wrong.
        x, target = g.stored(node, 0), node.outputs[0].dtype
        if x.dtype.is_float and target in _OFTEN_EXCEEDED:
            # LiteRT saturates, where ONNX's result is undefined and onnxruntime's wraps around.
            is_exact = x.dtype is not DType.DOUBLE and target is not DType.UINT32
            x = g.op.Clip(g.cast(x, DType.FLOAT if is_exact else DType.DOUBLE), *target.limits)
        return g.cast(x, target)


@builder("QUANTIZE")
class Quantize(Computing):
    gives = REALS

    def check(self, node: Operator, inputs: list[Operand]) -> Iterator[str]:
        if node.outputs[0].quantization is None:
            yield "the output has no scale; it must be quantized"

    def build(self, g: Emitter, node: Operator) -> Value:
        return g.cast(g.input(node, 0), DType.FLOAT)


@builder("DEQUANTIZE")
class Dequantize(Computing):
    gives = REALS

    def check(self, node: Operator, inputs: list[Operand]) -> Iterator[str]:
        if node.outputs[0].quantization is not None:
            yield "the output is quantized; it must be a float"

    def build(self, g: Emitter, node: Operator) -> Value:
        if node.operand(0).dtype.is_float and (weights := node.constant(0)) is not None:
            # Expanded here, so that passes see plain weights and not a Cast.
            return g.const(weights, like=node.outputs[0].dtype)
        return g.input(node, 0)


@builder("DENSIFY")
class Densify(Computing):
    arity = Arity(inputs=1, constant=(0,))
    takes = NUMBERS
    moves_data = True

    def build(self, g: Emitter, node: Operator) -> Value:
        return g.stored(node, 0)  # The reader makes every sparse tensor dense.


@builder("FAKE_QUANT")
class FakeQuant(Computing):
    def check(self, node: Operator, inputs: list[Operand]) -> Iterator[str]:
        low, high = node.options.float("min"), node.options.float("max")
        if not (low <= 0 <= high and _NARROWEST <= high - low <= DType.FLOAT.limits[1]):
            yield f"the range is {low:g} to {high:g}; it must be finite, not empty, and hold 0"
        if not 1 <= (bits := node.options.int("num_bits")) <= 30:
            yield f"num_bits is {bits}; it must be from 1 to 30"
        if node.options.bool("narrow_range"):
            yield "narrow_range is not supported"

    def build(self, g: Emitter, node: Operator) -> Value:
        # The range moves so that 0 is a level. In float32, since a tie decides which way.
        low, high = np.float32(node.options.float("min")), np.float32(node.options.float("max"))
        steps = np.float32(2 ** node.options.int("num_bits") - 1)
        scale = (high - low) / steps
        zero = min(np.float32(math.floor(float(-low / scale) + 0.5)), steps)
        first, last = float(-zero * scale), float((steps - zero) * scale)

        clipped = g.op.Clip(g.cast(g.input(node, 0), DType.FLOAT), first, last)
        position = g.op.Mul(g.op.Sub(clipped, first), float(1 / scale))
        level = g.op.Floor(g.op.Add(position, 0.5))  # Round would take ties to even.
        return g.op.Add(g.op.Mul(level, float(scale)), first)
