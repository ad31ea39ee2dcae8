"""Moving blocks of pixels to and from the channels or the batch."""

from __future__ import annotations

from collections.abc import Iterator
from math import prod

from graphmill.formats.circle.builder import Arity, Builder
from graphmill.formats.circle.builders.computing import PADDABLE, widen
from graphmill.formats.circle.builders.movement import MAX, ints, type_faults
from graphmill.formats.circle.emitter import Emitter
from graphmill.formats.circle.reading import Operator
from graphmill.formats.circle.registry import builder
from graphmill.formats.circle.sizes import Size, reshape, scaled, sizes_of
from graphmill.ir import DType, Value


def _division_faults(what: str, size: int | None, divisor: int) -> Iterator[str]:
    if size is not None and size % divisor:
        yield f"{what} is {size}, which is no multiple of {divisor}"


def _depth_faults(node: Operator) -> Iterator[str]:
    yield from type_faults(node, 0)
    if (size := node.options.int("block_size")) < 1:
        yield f"block_size is {size}; it must be at least 1"


@builder("DEPTH_TO_SPACE")
class DepthToSpace(Builder):
    """DepthToSpace, or Reshape and Transpose on integers."""

    arity = Arity(inputs=1, rank=4)
    moves_data = True

    def validate(self, node: Operator) -> Iterator[str]:
        if faults := list(_depth_faults(node)):
            yield from faults
            return
        area = node.options.int("block_size") ** 2
        yield from _division_faults("the depth", node.operand(0).shape[3], area)

    def build(self, g: Emitter, node: Operator) -> Value:
        x, block = g.stored(node, 0), node.options.int("block_size")
        if x.dtype is DType.FLOAT:
            # The channel index is (row, column, depth), which ONNX calls DCR.
            return g.to_nhwc(g.op.DepthToSpace(g.to_nchw(x), blocksize=block, mode="DCR"))
        n, h, w, c = sizes_of(g, x, node.operand(0))
        c = scaled(g, c, over=block**2)
        x = g.op.Transpose(reshape(g, x, n, h, w, block, block, c), perm=[0, 1, 3, 2, 4, 5])
        return reshape(g, x, n, scaled(g, h, times=block), scaled(g, w, times=block), c)


@builder("SPACE_TO_DEPTH")
class SpaceToDepth(Builder):
    """SpaceToDepth, or Reshape and Transpose on integers."""

    arity = Arity(inputs=1, rank=4)
    moves_data = True

    def validate(self, node: Operator) -> Iterator[str]:
        if faults := list(_depth_faults(node)):
            yield from faults
            return
        _, height, width, _ = node.operand(0).shape
        yield from _division_faults("the height", height, node.options.int("block_size"))
        yield from _division_faults("the width", width, node.options.int("block_size"))

    def build(self, g: Emitter, node: Operator) -> Value:
        x, block = g.stored(node, 0), node.options.int("block_size")
        if x.dtype is DType.FLOAT:
            return g.to_nhwc(g.op.SpaceToDepth(g.to_nchw(x), blocksize=block))
        n, h, w, c = sizes_of(g, x, node.operand(0))
        h, w = scaled(g, h, over=block), scaled(g, w, over=block)
        x = g.op.Transpose(reshape(g, x, n, h, block, w, block, c), perm=[0, 1, 3, 2, 4, 5])
        return reshape(g, x, n, h, w, scaled(g, c, times=block**2))


def _batch_faults(node: Operator, margins: str) -> Iterator[str]:
    yield from type_faults(node, 0)
    if (rank := node.operand(0).rank) not in (3, 4):
        yield f"input 0 has rank {rank}; it must have rank 3 or 4"
        return
    for position, name, shape, least in (
        (1, "block", [rank - 2], 1),
        (2, margins, [rank - 2, 2], 0),
    ):
        operand = node.operand(position)
        if operand.dtype not in (DType.INT32, DType.INT64) or list(operand.shape) != shape:
            yield f"input {position}, the {name}, must be integers of shape {shape}"
        elif min(values := ints(node, position)) < least:
            yield f"input {position}, the {name}, is {values}; each must be at least {least}"


def _blocks(node: Operator) -> tuple[list[int], list[int], list[int]]:
    """For each spatial axis: the block's size, and the margins before and after."""
    margins = ints(node, 2)
    return ints(node, 1), margins[0::2], margins[1::2]


@builder("BATCH_TO_SPACE_ND")
class BatchToSpaceND(Builder):
    """Reshape, Transpose, Reshape, Slice"""

    arity = Arity(inputs=3, constant=(1, 2))
    moves_data = True

    def validate(self, node: Operator) -> Iterator[str]:
        if faults := list(_batch_faults(node, "crops")):
            yield from faults
            return
        batch, *sizes, _ = node.operand(0).shape
        yield from _division_faults("the batch", batch, prod(ints(node, 1)))
        for size, block, first, last in zip(sizes, *_blocks(node), strict=True):
            if size is not None and first + last > size * block:
                yield f"crops of {first} and {last} exceed an axis of {size * block}"

    def build(self, g: Emitter, node: Operator) -> Value:
        x, (blocks, before, after) = g.stored(node, 0), _blocks(node)
        batch, *sizes, channels = sizes_of(g, x, node.operand(0))
        batch = scaled(g, batch, over=prod(blocks))
        # The position in the block is the outer part of the batch index.
        x = reshape(g, x, *blocks, batch, *sizes, channels)
        x = g.op.Transpose(x, perm=[1, 2, 0, 3] if len(blocks) == 1 else [2, 3, 0, 4, 1, 5])
        sizes = [scaled(g, size, times=block) for size, block in zip(sizes, blocks, strict=True)]
        x = reshape(g, x, batch, *sizes, channels)
        if not any(before + after):
            return x
        ends = [-last if last else MAX for last in after]
        return g.op.Slice(x, before, ends, list(range(1, len(blocks) + 1)))


@builder("SPACE_TO_BATCH_ND")
class SpaceToBatchND(Builder):
    """Pad, Reshape, Transpose, Reshape"""

    arity = Arity(inputs=3, constant=(1, 2))

    def validate(self, node: Operator) -> Iterator[str]:
        if faults := list(_batch_faults(node, "pads")):
            yield from faults
            return
        sizes = node.operand(0).shape[1:-1]
        for size, block, first, last in zip(sizes, *_blocks(node), strict=True):
            if size is not None:
                yield from _division_faults("a padded axis", first + size + last, block)

    def build(self, g: Emitter, node: Operator) -> Value:
        # On real values, so that quantized data pads with its zero point.
        x, (blocks, before, after) = g.input(node, 0), _blocks(node)
        batch, *sizes, channels = sizes_of(g, x, node.operand(0))
        if any(before + after):
            x = g.op.Pad(widen(g, x, keep=PADDABLE), [0, *before, 0, 0, *after, 0])
        split: list[Size] = []
        for size, block, first, last in zip(sizes, blocks, before, after, strict=True):
            split += [scaled(g, size, plus=first + last, over=block), block]
        x = reshape(g, x, batch, *split, channels)
        x = g.op.Transpose(x, perm=[2, 0, 1, 3] if len(blocks) == 1 else [2, 4, 0, 1, 3, 5])
        return reshape(g, x, scaled(g, batch, times=prod(blocks)), *split[0::2], channels)
