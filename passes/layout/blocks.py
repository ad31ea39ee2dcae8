"""DepthToSpace and SpaceToDepth, from the views, Transposes and Slices that spell them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphmill.ir import Const, Dim, Node, Shape, Value
from graphmill.ir.dims import exact_quotient
from graphmill.passes import Decline, Match, op, p, rule
from graphmill.passes.layout.rearrangement import Perm, combine
from graphmill.passes.layout.transposes import permutation
from graphmill.passes.layout.views import VIEW
from graphmill.passes.layout.weights import taken

TO_SPACE = {"DCR": (0, 3, 4, 1, 5, 2), "CRD": (0, 1, 4, 2, 5, 3)}
TO_DEPTH = {"DCR": (0, 3, 5, 1, 2, 4), "CRD": (0, 1, 3, 5, 2, 4)}
_TO_THE_END = 2**31 - 1

_TRANSPOSE = op.Transpose(VIEW(p.x, ...).single_use()).named("transpose").single_use()
_SHUFFLE = op.Reshape(_TRANSPOSE, ...)
_BLOCKS = (_SHUFFLE | op.Concat(op.Slice(p.first, ...), ...)).named("blocks")


@rule(_SHUFFLE, proves_shape=True)
def depth_to_space(m: Match, transpose: Node, x: Value) -> Value | Decline:
    """Reshape, Transpose, Reshape that spread channels over blocks of pixels -> DepthToSpace"""
    if (sizes := _block_sizes(x.shape, m.root.output.shape)) is not None:
        batch, channels, height, width, block = sizes
        for mode, perm in TO_SPACE.items():
            split = (block, block, channels) if mode == "DCR" else (channels, block, block)
            if _does_the_same(transpose, (batch, *split, height, width), perm):
                return m.op.DepthToSpace(x, blocksize=block, mode=None if mode == "DCR" else mode)
    return Decline("not blocks of pixels")


@rule(_BLOCKS, proves_shape=True)
def space_to_depth(m: Match, blocks: Node) -> Value | Decline:
    """Reshape, Transpose, Reshape, or a Concat of strided Slices -> SpaceToDepth"""
    x, block, channels = _stacked(m, blocks)
    if (np.diff(channels) < 0).any():
        return Decline("the blocks are in another order")
    return m.op.SpaceToDepth(x, blocksize=block)


@rule(op.Conv(_BLOCKS.single_use(), p.w, ...), proves_shape=True)
def space_to_depth_conv(m: Match, blocks: Node, w: Const) -> Value | Decline:
    """Conv of blocks of pixels stacked in any order -> Conv(SpaceToDepth(x)), with w permuted"""
    if m.root.attrs.int("group") != 1:
        return Decline("the Conv has groups")
    x, block, channels = _stacked(m, blocks)
    weight = taken(m, w, np.argsort(channels), axis=1)
    stacked = m.op.SpaceToDepth(x, blocksize=block)
    return m.op.Conv(stacked, weight, *m.root.inputs[2:], **m.root.attrs)


class _Stack(NamedTuple):
    x: Value
    block: int
    channels: NDArray[np.intp]
    """For each channel, its place in SpaceToDepth(x)."""


def _stacked(m: Match, node: Node) -> _Stack:
    x, transpose = m["x"], m["transpose"]
    if isinstance(x, Value) and isinstance(transpose, Node):
        stack = _shuffled(m, x, transpose, node.output)
    else:
        stack = _sliced(m, node)
    if stack is None:
        raise Decline("not blocks of pixels")
    return stack


def _shuffled(m: Match, x: Value, transpose: Node, result: Value) -> _Stack | None:
    match _block_sizes(result.shape, x.shape):
        case batch, int(channels), height, width, block:
            places = _places(m, block, channels)
            for mode, perm in TO_DEPTH.items():
                if _does_the_same(transpose, (batch, channels, height, block, width, block), perm):
                    return _Stack(x, block, (places if mode == "DCR" else places.T).ravel())
    return None


def _sliced(m: Match, concat: Node) -> _Stack | None:
    block = round(len(concat.inputs) ** 0.5)
    if block < 2 or concat.output.rank != 4 or concat.attrs.int("axis") % 4 != 1:
        return None
    parts = [_phase(value, block) for value in concat.operands]
    sources = {part and part[0] for part in parts}
    phases = [part[1] for part in parts if part]
    if len(sources) > 1 or (x := sources.pop()) is None or sorted(phases) != [*range(block**2)]:
        return None
    match x.shape:
        case _, int(channels), height, width:
            if all(exact_quotient(size, block) is not None for size in (height, width)):
                return _Stack(x, block, _places(m, block, channels)[phases].ravel())
    return None


def _places(m: Match, block: int, channels: int) -> NDArray[np.intp]:
    m.must_fit(block * block * channels)
    return np.arange(block * block * channels).reshape(-1, channels)


def _phase(value: Value, block: int) -> tuple[Value, int] | None:
    """x and i * block + j, if the value is x[:, :, i::block, j::block]."""
    offsets: dict[int, int] = {}
    while len(offsets) < 2:
        if (node := value.produced_by("Slice")) is None:
            return None
        value = node.operands[0]
        starts, ends, axes, steps = map(node.ints, ("starts", "ends", "axes", "steps"))
        if value.shape is None or not (starts and ends and steps) or axes is None:
            return None
        for start, end, axis, step in zip(starts, ends, axes or range(4), steps, strict=False):
            size = value.shape[axis]
            if end < (size if isinstance(size, int) else _TO_THE_END):
                return None
            if (start, step) != (0, 1):
                if step != block or not 0 <= start < block or axis % 4 in (0, 1, *offsets):
                    return None
                offsets[axis % 4] = start
    return value, offsets[2] * block + offsets[3]


def _block_sizes(deep: Shape | None, wide: Shape | None) -> tuple[Dim, Dim, Dim, Dim, int] | None:
    """Batch, channels, rows and columns of blocks, and their size, if one image is both shapes."""
    if deep is None or wide is None or len(deep) != 4 or len(wide) != 4 or 0 in deep:
        return None
    batch, depth, height, width = deep
    block = exact_quotient(wide[2], height)
    if not isinstance(block, int) or block < 2 or depth != wide[1] * block * block:
        return None
    return (batch, wide[1], height, width, block) if wide[::3] == (batch, width * block) else None


def _does_the_same(transpose: Node, shape: Shape, perm: Perm) -> bool:
    given = transpose.operands[0].shape
    if given is None or (whole := combine(((shape, perm),))) is None:
        return False
    return combine(((given, permutation(transpose)),)) == whole
