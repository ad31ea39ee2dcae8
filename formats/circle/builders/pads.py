"""Operators that pad a tensor."""

from collections.abc import Iterator

from graphmill.formats.circle.builder import Arity, Builder
from graphmill.formats.circle.builders.computing import PADDABLE, widen
from graphmill.formats.circle.builders.movement import (
    MIN,
    index_faults,
    ints,
    known_ints,
    known_rank,
    known_shape,
    known_size,
    negative_faults,
    scalar,
    single_faults,
    type_faults,
)
from graphmill.formats.circle.emitter import Emitter
from graphmill.formats.circle.reading import Operator
from graphmill.formats.circle.registry import builder
from graphmill.ir import Value

REFLECT, SYMMETRIC = 0, 1


@builder("PAD")
class Pad(Builder):
    """It works on real values, so quantized data is padded with its zero point."""

    arity = Arity(inputs=(2, 3))

    def validate(self, node: Operator) -> Iterator[str]:
        yield from _padding_faults(node)
        if node.input(2):
            yield from single_faults(node, 2)
        yield from type_faults(node, *((0, 2) if node.input(2) else (0,)))

    def build(self, g: Emitter, node: Operator) -> Value:
        if known_rank(node, 0) == 0:  # onnxruntime pads no scalar.
            return g.input(node, 0)
        value = widen(g, scalar(g, g.input(node, 2)), keep=PADDABLE) if node.input(2) else None
        return g.op.Pad(widen(g, g.input(node, 0), keep=PADDABLE), _onnx_pads(g, node), value)


@builder("PADV2")
class PadV2(Pad):
    """Input 2 is the value to pad with. LiteRT has one kernel for both, so either can have it."""


@builder("MIRROR_PAD")
class MirrorPad(Builder):
    arity = Arity(inputs=2, constant=(1,))
    moves_data = True

    def validate(self, node: Operator) -> Iterator[str]:
        if faults := list(_padding_faults(node)):
            yield from faults
            return
        yield from type_faults(node, 0)
        if (mode := node.options.int("mode")) not in (REFLECT, SYMMETRIC):
            yield f"mode is {mode}; it must be REFLECT or SYMMETRIC"
        for axis, pair in enumerate(_pairs(node)):
            size = known_size(node, 0, axis)
            if size is not None and max(pair) > max(size - (mode == REFLECT), 0):
                yield f"axis {axis} has size {size}, too few to mirror {max(pair)} elements"

    def build(self, g: Emitter, node: Operator) -> Value:
        x = g.stored(node, 0)
        if node.options.int("mode") == REFLECT and _pairs(node):
            return g.op.Pad(widen(g, x, keep=PADDABLE), _onnx_pads(g, node), mode="reflect")
        # SYMMETRIC repeats the edge, which no mode of ONNX's Pad does.
        for axis, (before, after) in enumerate(_pairs(node)):
            head = [g.op.Slice(x, [before - 1], [MIN], [axis], [-1])] if before else []
            tail = [g.op.Slice(x, [-1], [-1 - after], [axis], [-1])] if after else []
            if head or tail:
                x = g.op.Concat(*head, x, *tail, axis=axis)
        return x


def _padding_faults(node: Operator) -> Iterator[str]:
    yield from index_faults(node, 1)
    yield from negative_faults(node, 1, "a padding")
    shape, rank = known_shape(node, 1), known_rank(node, 0)
    if shape is not None and (
        len(shape) != 2 or shape[1] not in (None, 2) or (rank and shape[0] not in (None, rank))
    ):
        yield f"the paddings have shape {list(shape)}; they must be [{rank or 'rank'}, 2]"


def _pairs(node: Operator) -> list[tuple[int, int]]:
    pads = ints(node, 1)
    return list(zip(pads[::2], pads[1::2], strict=True))


def _onnx_pads(g: Emitter, node: Operator) -> Value | list[int]:
    """ONNX lists all beginnings and then all ends, where the file has a pair for each axis."""
    if (pads := known_ints(node, 1)) is not None:
        return pads[::2] + pads[1::2]
    return g.op.Reshape(g.op.Transpose(g.index(node, 1), perm=[1, 0]), [-1])
