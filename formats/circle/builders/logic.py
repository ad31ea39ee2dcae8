"""Comparisons, logic, and selection by a condition."""

from __future__ import annotations

from collections.abc import Iterator

from graphmill.formats.circle.builder import Arity
from graphmill.formats.circle.builders.computing import (
    BOOLS,
    BYTES,
    NUMBERS_OR_BOOLS,
    Computing,
    broadcast_faults,
    shapes_differ,
    spell_shape,
    widen,
)
from graphmill.formats.circle.builders.elementwise import Binary, Elementwise
from graphmill.formats.circle.emitter import Emitter
from graphmill.formats.circle.reading import Operand, Operator
from graphmill.formats.circle.registry import builder
from graphmill.ir import Value


class Comparison(Binary):
    gives = BOOLS


@builder("LESS")
class Less(Comparison):
    op = "Less"


@builder("LESS_EQUAL")
class LessEqual(Comparison):
    op = "LessOrEqual"


@builder("GREATER")
class Greater(Comparison):
    op = "Greater"


@builder("GREATER_EQUAL")
class GreaterEqual(Comparison):
    op = "GreaterOrEqual"


@builder("EQUAL")
class Equal(Comparison):
    op = "Equal"
    takes = NUMBERS_OR_BOOLS


@builder("NOT_EQUAL")
class NotEqual(Comparison):
    takes = NUMBERS_OR_BOOLS

    def build(self, g: Emitter, node: Operator) -> Value:
        return g.op.Not(g.op.Equal(*self.operands(g, node)))


@builder("LOGICAL_AND")
class LogicalAnd(Binary):
    op = "And"
    takes = BOOLS


@builder("LOGICAL_OR")
class LogicalOr(Binary):
    op = "Or"
    takes = BOOLS


@builder("LOGICAL_NOT")
class LogicalNot(Elementwise):
    op = "Not"
    takes = BOOLS


class Selection(Computing):
    arity = Arity(inputs=3)
    data = slice(1, None)
    takes = NUMBERS_OR_BOOLS
    moves_data = True

    def choices(self, g: Emitter, node: Operator) -> list[Value]:
        return [widen(g, g.stored(node, index), keep=BYTES) for index in (1, 2)]


@builder("SELECT")
class Select(Selection):
    def check(self, node: Operator, inputs: list[Operand]) -> Iterator[str]:
        condition, x, y = inputs
        yield from BOOLS.faults(condition, "the condition")
        if shapes_differ([x, y]):
            yield f"shapes {spell_shape(x)} and {spell_shape(y)} must be the same"
        picks_rows = len(condition.shape) == 1 and (
            len({*condition.shape, *x.shape[:1]} - {None}) <= 1
        )
        if not picks_rows and shapes_differ([condition, x]):
            yield (
                f"the condition is {spell_shape(condition)}; it must be a scalar, "
                f"or match {spell_shape(x)} or its first axis"
            )

    def build(self, g: Emitter, node: Operator) -> Value:
        condition = g.stored(node, 0)
        x, y = self.choices(g, node)
        rank = x.rank or node.operand(1).rank
        if (condition.rank or node.operand(0).rank) == 1 and rank > 1:
            # A vector picks along the first axis, where broadcasting would take the last.
            condition = g.op.Unsqueeze(condition, axes=list(range(1, rank)))
        return g.op.Where(condition, x, y)


@builder("SELECT_V2")
class SelectV2(Selection):
    def check(self, node: Operator, inputs: list[Operand]) -> Iterator[str]:
        yield from BOOLS.faults(inputs[0], "the condition")
        yield from broadcast_faults(inputs)

    def build(self, g: Emitter, node: Operator) -> Value:
        return g.op.Where(g.stored(node, 0), *self.choices(g, node))
