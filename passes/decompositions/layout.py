"""Writing out the operators that only arrange, repeat or mask elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from graphmill.ir import DType, Shape, Value
from graphmill.ir.dims import static
from graphmill.passes import Decline, Match, op, p, rule
from graphmill.passes.layout.blocks import TO_DEPTH, TO_SPACE
from graphmill.passes.layout.views import constant_target

Size: TypeAlias = int | Value
"""A number, or an int64 vector of one element."""


@rule(
    op["DepthToSpace", "SpaceToDepth", "Flatten", "Expand", "Trilu"](p.x, ...),
    enabled=False,
    proves_shape=True,
    undoes=("depth-to-space", "space-to-depth", "space-to-depth-conv"),
)
def decompose_layout(m: Match, x: Value) -> Value | Decline:
    """DepthToSpace, SpaceToDepth, Flatten -> Reshape, Transpose; Expand -> Tile; Trilu -> Where

    Below opset 14 a Reshape cannot make a size 0, so the input is taken not to be empty.
    """
    shape = m.root.output.shape
    if x.shape is None or shape is None:
        return Decline("rank is unknown")
    whole = m.op.Shape(x)
    sizes: list[Size] = [
        dim if isinstance(dim, int) else m.op.Gather(whole, [axis])
        for axis, dim in enumerate(x.shape)
    ]
    match m.root.op:
        case "Flatten":
            axis = m.root.attrs.int("axis")
            return _reshape(m, x, [_product(*sizes[:axis]), _product(*sizes[axis:])], shape)
        case "Expand":
            return _tile(m, x, whole, shape)
        case "Trilu":
            return _mask(m, x, *sizes[-2:])
    return _move_blocks(m, x, sizes, shape)


def _move_blocks(m: Match, x: Value, sizes: Sequence[Size], shape: Shape) -> Value:
    batch, channels, height, width = sizes
    block, mode = m.root.attrs.int("blocksize"), m.root.attrs.string("mode", "DCR")
    if m.root.op == "DepthToSpace":
        channels = _quotient(channels, block * block)
        depth = (block, block, channels) if mode == "DCR" else (channels, block, block)
        split, perm = [batch, *depth, height, width], TO_SPACE[mode]
        result = [batch, channels, _product(height, block), _product(width, block)]
    else:
        height, width = _quotient(height, block), _quotient(width, block)
        split, perm = [batch, channels, height, block, width, block], TO_DEPTH[mode]
        result = [batch, _product(channels, block * block), height, width]
    return _reshape(m, m.op.Transpose(_reshape(m, x, split), perm=perm), result, shape)


def _tile(m: Match, x: Value, whole: Value, shape: Shape) -> Value | Decline:
    target = m.root.operands[1]
    if (length := static(target.shape)) is None or x.shape is None:
        return Decline("rank is unknown")
    extra = len(shape) - len(x.shape)
    padded = m.op.Unsqueeze(x, axes=list(range(extra))) if extra else x
    pairs = zip((1,) * extra + x.shape, shape, strict=True)
    repeats = static(1 if old == new else new if old == 1 else None for old, new in pairs)
    if repeats is not None:
        return m.op.Tile(padded, repeats) if set(repeats) - {1} else padded
    wanted = _vector(m, [1] * (len(shape) - length[0]) + [target])
    is_one = m.op.Equal(_vector(m, [1] * extra + [whole]), 1)
    return m.op.Tile(padded, m.op.Cast(is_one, to=DType.INT64) * (wanted - 1) + 1)


def _mask(m: Match, x: Value, rows: Size, columns: Size) -> Value:
    def count(size: Size) -> Value:
        limit = size if isinstance(size, int) else m.op.Squeeze(size, axes=[0])
        return m.op.Range(m.const(0, like=DType.INT64), limit, 1)

    diagonal = count(columns) - m.op.Unsqueeze(count(rows), axes=[1])
    compare = m.op.Less if m.root.attrs.int("upper") else m.op.Greater
    outside = compare(diagonal, m.root.input(1) or 0)
    return m.op.And(m.op.Not(outside), x) if x.dtype is DType.BOOL else m.op.Where(outside, 0, x)


def _reshape(m: Match, x: Value, sizes: Sequence[Size], shape: Shape | None = None) -> Value:
    if shape is not None and (target := constant_target(x.shape, shape)) is not None:
        return m.op.Reshape(x, target)
    return m.op.Reshape(x, _vector(m, sizes), allowzero=1 if m.opset >= 14 else None)


def _vector(m: Match, sizes: Sequence[Size]) -> Value:
    if len(numbers := [size for size in sizes if isinstance(size, int)]) == len(sizes):
        return m.const(numbers, like=DType.INT64)
    parts = [[size] if isinstance(size, int) else size for size in sizes]
    return m.op.Concat(*parts, axis=0)


def _product(*sizes: Size) -> Size:
    total: Size = 1
    for size in sizes:
        total = size if total == 1 else total * size
    return total


def _quotient(size: Size, divisor: int) -> Size:
    return size // divisor if isinstance(size, int) else size / divisor
