"""Reductions, the positions of extremes, and running sums."""

from __future__ import annotations

from collections.abc import Iterator
from typing import ClassVar

from graphmill.formats.circle.builder import Arity
from graphmill.formats.circle.builders.computing import (
    BOOLS,
    BYTES,
    INDICES,
    NUMBERS,
    NUMBERS_OR_BOOLS,
    Computing,
    spell_shape,
    widen,
)
from graphmill.formats.circle.builders.movement import ints, known_ints, known_rank
from graphmill.formats.circle.emitter import Emitter
from graphmill.formats.circle.reading import Operand, Operator
from graphmill.formats.circle.registry import builder
from graphmill.ir import Value


class AlongAxes(Computing):
    """An operator whose second input names axes of the first."""

    arity = Arity(inputs=2, constant=(1,))
    data = slice(1)
    takes = NUMBERS
    one_axis: ClassVar[bool] = False

    def check(self, node: Operator, inputs: list[Operand]) -> Iterator[str]:
        x, axes = inputs
        if faults := list(INDICES.faults(axes, "the axis")):
            yield from faults
            return
        if self.one_axis and set(axes.shape) - {None, 1}:
            yield f"the axis is {spell_shape(axes)}; it must have one element"
        # LiteRT reduces a scalar to itself, whatever the axes.
        if x.rank or (self.one_axis and x.has_rank):
            for axis in dict.fromkeys(known_ints(node, 1) or ()):
                if not -x.rank <= axis < x.rank:
                    yield f"axis {axis} is out of range for rank {x.rank}"


class Reduction(AlongAxes):
    op: ClassVar[str]

    def build(self, g: Emitter, node: Operator) -> Value:
        x = self.values(g, node, 0)
        rank = known_rank(node, 0) if x.rank is None else x.rank
        if rank == 0 or not (axes := ints(node, 1)):
            return g.op.Identity(x)  # To ONNX, no axes would mean all.
        distinct = sorted({axis % rank if rank else axis for axis in axes})
        keep = int(node.options.bool("keep_dims"))
        return g.node(self.op, widen(g, x), axes=distinct, keepdims=keep).output


@builder("MEAN")
class Mean(Reduction):
    op = "ReduceMean"


@builder("SUM")
class Sum(Reduction):
    op = "ReduceSum"


@builder("REDUCE_PROD")
class ReduceProd(Reduction):
    op = "ReduceProd"


@builder("REDUCE_MAX")
class ReduceMax(Reduction):
    op = "ReduceMax"


@builder("REDUCE_MIN")
class ReduceMin(Reduction):
    op = "ReduceMin"


@builder("REDUCE_ANY")
class ReduceAny(Reduction):
    op = "ReduceMax"
    takes = BOOLS


@builder("REDUCE_ALL")
class ReduceAll(Reduction):
    op = "ReduceMin"
    takes = BOOLS


class ArgExtremum(AlongAxes):
    op: ClassVar[str]
    takes = NUMBERS_OR_BOOLS
    gives = INDICES
    one_axis = True

    def build(self, g: Emitter, node: Operator) -> Value:
        # Scales are positive, so stored integers are in the order of their real values.
        x = widen(g, g.stored(node, 0), keep=BYTES)
        return g.node(self.op, x, axis=ints(node, 1)[0], keepdims=0).output


@builder("ARG_MAX")
class ArgMax(ArgExtremum):
    op = "ArgMax"


@builder("ARG_MIN")
class ArgMin(ArgExtremum):
    op = "ArgMin"


@builder("CUMSUM")
class CumSum(AlongAxes):
    arity = Arity(inputs=2)
    one_axis = True

    def build(self, g: Emitter, node: Operator) -> Value:
        axis = g.stored(node, 1)
        return g.op.CumSum(
            widen(g, self.values(g, node, 0)),
            axis if axis.rank == 0 else g.op.Squeeze(axis),
            exclusive=int(node.options.bool("exclusive")),
            reverse=int(node.options.bool("reverse")),
        )
