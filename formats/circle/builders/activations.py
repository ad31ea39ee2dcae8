"""Activations, and normalization along the last axis."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import ClassVar

from graphmill.formats.circle.builder import Arity
from graphmill.formats.circle.builders.computing import (
    SHORT_REALS,
    Computing,
    spell_shape,
)
from graphmill.formats.circle.builders.elementwise import Elementwise
from graphmill.formats.circle.builders.movement import known_rank
from graphmill.formats.circle.emitter import Emitter
from graphmill.formats.circle.reading import Operand, Operator
from graphmill.formats.circle.registry import builder
from graphmill.ir import Value


@builder("RELU")
class Relu(Elementwise):
    op = "Relu"


@builder("LOGISTIC")
class Logistic(Elementwise):
    op = "Sigmoid"


@builder("TANH")
class Tanh(Elementwise):
    op = "Tanh"


@builder("ELU")
class Elu(Elementwise):
    op = "Elu"
    takes = SHORT_REALS


@builder("HARD_SWISH")
class HardSwish(Elementwise):
    op = "HardSwish"
    takes = SHORT_REALS


class Clipping(Computing):
    limits: ClassVar[tuple[float, float]]

    def build(self, g: Emitter, node: Operator) -> Value:
        return g.op.Clip(*self.operands(g, node), *self.limits)


@builder("RELU6")
class Relu6(Clipping):
    limits = (0, 6)


@builder("RELU_0_TO_1")
class Relu0To1(Clipping):
    limits = (0, 1)


@builder("RELU_N1_TO_1")
class ReluN1To1(Clipping):
    limits = (-1, 1)


@builder("LEAKY_RELU")
class LeakyRelu(Computing):
    takes = SHORT_REALS

    def build(self, g: Emitter, node: Operator) -> Value:
        return g.op.LeakyRelu(*self.operands(g, node), alpha=node.options.float("alpha"))


@builder("PRELU")
class PRelu(Elementwise):
    op = "PRelu"
    arity = Arity(inputs=2)
    takes = SHORT_REALS

    def check(self, node: Operator, inputs: list[Operand]) -> Iterator[str]:
        x, alpha = inputs
        pairs = zip(x.shape[::-1], alpha.shape[::-1], strict=False)
        if 0 < len(x.shape) < len(alpha.shape) or any(
            size is not None and slopes not in (None, 1, size) for size, slopes in pairs
        ):
            yield f"alpha is {spell_shape(alpha)}; it must broadcast to {spell_shape(x)}"


@builder("GELU")
class Gelu(Computing):
    takes = SHORT_REALS

    def build(self, g: Emitter, node: Operator) -> Value:
        # ONNX's own Gelu needs opset 20.
        [x] = self.operands(g, node)
        if node.options.bool("approximate"):
            cubic = g.op.Add(x, g.op.Mul(g.op.Pow(x, 3), 0.044715))
            gate = g.op.Tanh(g.op.Mul(cubic, math.sqrt(2 / math.pi)))
        else:
            gate = g.op.Erf(g.op.Div(x, math.sqrt(2)))
        return g.op.Mul(g.op.Mul(x, g.op.Add(gate, 1)), 0.5)


class AlongLastAxis(Computing):
    def check(self, node: Operator, inputs: list[Operand]) -> Iterator[str]:
        if known_rank(node, 0) == 0:
            yield "the input is a scalar; it must have an axis"


@builder("SOFTMAX")
class Softmax(AlongLastAxis):
    def build(self, g: Emitter, node: Operator) -> Value:
        [x] = self.operands(g, node)
        beta = node.options.float("beta")
        return g.op.Softmax(x if beta == 1 else g.op.Mul(x, beta), axis=-1)


@builder("LOG_SOFTMAX")
class LogSoftmax(AlongLastAxis):
    def build(self, g: Emitter, node: Operator) -> Value:
        return g.op.LogSoftmax(*self.operands(g, node), axis=-1)


@builder("L2_NORMALIZATION")
class L2Normalize(AlongLastAxis):
    def check(self, node: Operator, inputs: list[Operand]) -> Iterator[str]:
        yield from super().check(node, inputs)
        if node.options.int("fused_activation_function"):
            yield "a fused activation is not supported on this operator"

    def build(self, g: Emitter, node: Operator) -> Value:
        [x] = self.operands(g, node)
        # LiteRT's floor is on the norm, where TensorFlow's is on its square.
        return g.op.Div(x, g.op.Max(g.op.ReduceL2(x, axes=[-1], keepdims=1), 1e-6))
