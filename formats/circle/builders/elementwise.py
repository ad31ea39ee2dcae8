"""Arithmetic, element by element."""

from __future__ import annotations

from collections.abc import Iterator
from functools import reduce
from typing import ClassVar

from graphmill.formats.circle.builder import Arity
from graphmill.formats.circle.builders.computing import (
    BYTES,
    INTEGERS,
    NUMBERS,
    Computing,
    shapes_differ,
    spell_shape,
    widen,
)
from graphmill.formats.circle.emitter import Emitter
from graphmill.formats.circle.reading import Operand, Operator
from graphmill.formats.circle.registry import builder
from graphmill.ir import Value


class Elementwise(Computing):
    """An operator that ONNX has too, with the same inputs."""

    op: ClassVar[str]

    def build(self, g: Emitter, node: Operator) -> Value:
        return g.node(self.op, *self.operands(g, node)).output


@builder("ABS")
class Abs(Elementwise):
    op = "Abs"
    takes = NUMBERS


@builder("NEG")
class Neg(Elementwise):
    op = "Neg"
    takes = NUMBERS
    unscaled = INTEGERS


@builder("SIGN")
class Sign(Elementwise):
    op = "Sign"
    takes = NUMBERS


@builder("CEIL")
class Ceil(Elementwise):
    op = "Ceil"


@builder("FLOOR")
class Floor(Elementwise):
    op = "Floor"


@builder("ROUND")
class Round(Elementwise):
    op = "Round"


@builder("COS")
class Cos(Elementwise):
    op = "Cos"


@builder("SIN")
class Sin(Elementwise):
    op = "Sin"


@builder("EXP")
class Exp(Elementwise):
    op = "Exp"


@builder("LOG")
class Log(Elementwise):
    op = "Log"


@builder("SQRT")
class Sqrt(Elementwise):
    op = "Sqrt"


@builder("RSQRT")
class Rsqrt(Computing):
    def build(self, g: Emitter, node: Operator) -> Value:
        [x] = self.operands(g, node)
        return g.op.Reciprocal(g.op.Sqrt(x))


@builder("SQUARE")
class Square(Computing):
    takes = NUMBERS

    def build(self, g: Emitter, node: Operator) -> Value:
        [x] = self.operands(g, node)
        return g.op.Mul(x, x)


class Binary(Elementwise):
    arity = Arity(inputs=2)
    takes = NUMBERS


@builder("ADD")
class Add(Binary):
    op = "Add"
    activation = True


@builder("SUB")
class Sub(Binary):
    op = "Sub"
    activation = True


@builder("MUL")
class Mul(Binary):
    op = "Mul"
    activation = True


@builder("DIV")
class Div(Binary):
    op = "Div"
    activation = True


@builder("POW")
class Pow(Binary):
    op = "Pow"


class Extremum(Binary):
    # LiteRT picks among the stored integers, whatever their scales.
    moves_data = True

    def build(self, g: Emitter, node: Operator) -> Value:
        a, b = (widen(g, g.stored(node, index), keep=BYTES) for index in (0, 1))
        return g.node(self.op, a, b).output


@builder("MAXIMUM")
class Maximum(Extremum):
    op = "Max"


@builder("MINIMUM")
class Minimum(Extremum):
    op = "Min"


@builder("ADD_N")
class AddN(Computing):
    arity = Arity(inputs=(2, None))
    takes = NUMBERS

    def check(self, node: Operator, inputs: list[Operand]) -> Iterator[str]:
        if shapes_differ(inputs):
            yield f"shapes {' and '.join(map(spell_shape, inputs))} must be the same"

    def build(self, g: Emitter, node: Operator) -> Value:
        # ONNX's Sum takes no integers.
        return reduce(g.op.Add, self.operands(g, node))


@builder("SQUARED_DIFFERENCE")
class SquaredDifference(Binary):
    def build(self, g: Emitter, node: Operator) -> Value:
        difference = g.op.Sub(*self.operands(g, node))
        return g.op.Mul(difference, difference)


@builder("FLOOR_DIV")
class FloorDiv(Binary):
    unscaled = INTEGERS

    def build(self, g: Emitter, node: Operator) -> Value:
        a, b = self.operands(g, node)
        quotient = g.op.Div(a, b)
        if a.dtype.is_float:
            return g.op.Floor(quotient)
        # Div truncates. Not (a - Mod(a, b)) / b, which overflows at the ends of the range.
        remainder = g.op.Sub(a, g.op.Mul(quotient, b))
        is_floor = g.op.Equal(remainder, g.op.Mod(a, b))
        return g.op.Where(is_floor, quotient, g.op.Sub(quotient, 1))


@builder("FLOOR_MOD")
class FloorMod(Binary):
    unscaled = INTEGERS

    def build(self, g: Emitter, node: Operator) -> Value:
        a, b = self.operands(g, node)
        if not a.dtype.is_float:
            return g.op.Mod(a, b)
        # For floats ONNX has only C's fmod, whose sign is the dividend's.
        remainder = g.op.Mod(a, b, fmod=1)
        signs_differ = g.op.Less(g.op.Mul(g.op.Sign(remainder), b), 0)
        return g.op.Where(signs_differ, g.op.Add(remainder, b), remainder)
