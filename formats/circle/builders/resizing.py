"""Resizing the height and width of images."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from graphmill.formats.circle.builder import Arity, Builder
from graphmill.formats.circle.builders.movement import type_faults
from graphmill.formats.circle.emitter import Emitter
from graphmill.formats.circle.reading import Operator
from graphmill.formats.circle.registry import builder
from graphmill.formats.circle.sizes import Size, sizes_of, vector
from graphmill.formats.circle.weights import (
    real_faults,
)
from graphmill.ir import DType, Value
from graphmill.ir.builder import Parameter

_RESIZABLE = (DType.FLOAT, DType.INT8, DType.UINT8, DType.INT32)
"""What onnxruntime's Resize takes."""


def _size_faults(node: Operator) -> Iterator[str]:
    operand = node.operand(1)
    if operand.dtype is not DType.INT32 or tuple(operand.shape) not in ((2,), (None,)):
        yield "input 1, the new size, must be two int32 values"
    elif (size := node.constant(1)) is not None and size.min() < 1:
        yield f"the new size is {size.tolist()}; both must be at least 1"
    if 0 in node.operand(0).shape[1:3]:
        yield "the image is empty"


def _flags(node: Operator) -> tuple[bool, bool]:
    return node.options.bool("align_corners"), node.options.bool("half_pixel_centers")


def _new_sizes(g: Emitter, node: Operator) -> list[Size]:
    if (size := node.constant(1)) is not None:
        return [int(size[0]), int(size[1])]
    return [g.op.Gather(g.index(node, 1), [axis]) for axis in (0, 1)]


def _resize(g: Emitter, node: Operator, x: Value, **attributes: Parameter) -> Value:
    batch, *old, channels = sizes_of(g, x, node.operand(0))
    new = _new_sizes(g, node)
    aligned, centred = _flags(node)
    attributes["coordinate_transformation_mode"] = (
        "align_corners" if aligned else "half_pixel" if centred else "asymmetric"
    )
    factors = [
        after / before
        for before, after in zip(old, new, strict=True)
        if isinstance(before, int) and isinstance(after, int) and after % before == 0
    ]
    if len(factors) == 2:  # Whole factors are exact, and leave the batch free.
        attributes["scales"] = [1.0, 1.0, *factors]
    else:  # All four: onnxruntime fails to load some models that give `axes`.
        attributes["sizes"] = vector(g, batch, channels, *new)
    return g.to_nhwc(g.op.Resize(g.to_nchw(x), **attributes))


@builder("RESIZE_BILINEAR")
class ResizeBilinear(Builder):
    """Resize"""

    arity = Arity(inputs=2, rank=4)

    def validate(self, node: Operator) -> Iterator[str]:
        yield from real_faults(node, 0)
        yield from _size_faults(node)
        if all(_flags(node)):
            yield "align_corners and half_pixel_centers are both set; at most one may be"

    def build(self, g: Emitter, node: Operator) -> Value:
        return _resize(g, node, g.input(node, 0), mode="linear")


@builder("RESIZE_NEAREST_NEIGHBOR")
class ResizeNearestNeighbor(Builder):
    """Resize, or Gather where that would pick other pixels."""

    arity = Arity(inputs=2, rank=4)
    moves_data = True

    def validate(self, node: Operator) -> Iterator[str]:
        yield from _size_faults(node)
        yield from type_faults(node, 0)

    def build(self, g: Emitter, node: Operator) -> Value:
        x, flags = g.stored(node, 0), _flags(node)
        axes = list(zip(sizes_of(g, x, node.operand(0))[1:3], _new_sizes(g, node), strict=True))
        if x.dtype in _RESIZABLE and all(_resize_agrees(old, new, *flags) for old, new in axes):
            rounding = "round_prefer_ceil" if any(flags) else "floor"
            return _resize(g, node, x, mode="nearest", nearest_mode=rounding)
        for axis, (old, new) in enumerate(axes, start=1):
            x = g.op.Gather(x, _sources(g, old, new, *flags), axis=axis)
        return x


def _sources(g: Emitter, old: Size, new: Size, aligned: bool, centred: bool) -> Value:
    """For each new pixel on an axis, the old one that LiteRT picks, which computes in float32."""
    before, after = (g.cast(vector(g, size), DType.FLOAT) for size in (old, new))
    last = g.op.Sub(before, 1)
    step = g.op.Div(before, after)
    if aligned:
        step = g.op.Where(g.op.Greater(after, 1), g.op.Div(last, g.op.Sub(after, 1)), step)
    position = g.op.Range(g.const(0, like=DType.FLOAT), g.op.Squeeze(after, [0]), 1)
    position = g.op.Mul(g.op.Add(position, 0.5) if centred else position, step)
    position = g.op.Add(position, 0.5) if aligned else position
    return g.cast(g.op.Min(position, last), DType.INT64)


_MOST_COMPARED = 1 << 20
"""Bounds the memory that a size in the file can claim."""


def _resize_agrees(old: Size, new: Size, aligned: bool, centred: bool) -> bool:
    """Whether ONNX's Resize picks LiteRT's pixels, in exact arithmetic as well as in float32."""
    if not isinstance(old, int) or not isinstance(new, int):
        return False
    if (aligned and centred) or new > _MOST_COMPARED:
        return False
    index, half = np.arange(new, dtype=np.float32), np.float32(0.5)
    before, after = np.float32(old), np.float32(new)
    whole = np.arange(new, dtype=np.int64)
    if aligned:
        gaps = max(new - 1, 1)
        litert = index * ((before - 1) / np.float32(gaps)) + half
        rounded = index * (before - 1) / np.float32(gaps) + half
        exact = (2 * whole * (old - 1) + gaps) // (2 * gaps)
    else:
        position = index + half if centred else index
        litert, rounded = position * (before / after), position / (after / before)
        exact = (2 * whole + centred) * old // (2 * new)
    return all(np.array_equal(np.floor(picks), exact) for picks in (litert, rounded))
