"""Convolution, pooling and resizing, with the sizes that onnxruntime computes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from graphmill.ir import dims
from graphmill.ir.dims import Dim, Shape
from graphmill.ir.dtypes import DType
from graphmill.ir.inference.elements import as_size, parameter
from graphmill.ir.inference.merging import OPEN
from graphmill.ir.inference.registry import axes_in, infers
from graphmill.ir.node import Node
from graphmill.ir.types import UNKNOWN, Type

_MAX_EXACT_SCALE = 64


class _Window(NamedTuple):
    """How a kernel moves along one axis."""

    size: Dim
    span: Dim
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def slack(self) -> Dim:
        return self.size + self.before + self.after - self.span


def _windows(node: Node, space: Shape, kernel: Sequence[Dim]) -> Iterator[_Window]:
    attrs, rank = node.attrs, len(space)
    strides = attrs.ints("strides", ()) or (1,) * rank
    dilations = attrs.ints("dilations", ()) or (1,) * rank
    explicit = attrs.string("auto_pad") in ("NOTSET", "")
    pads = (attrs.ints("pads", ()) if explicit else ()) or (0,) * 2 * rank
    for size, width, stride, dilation, before, after in zip(
        space, kernel, strides, dilations, pads[:rank], pads[rank:], strict=True
    ):
        yield _Window(size, (width - 1) * dilation + 1, stride, dilation, before, after)


def _pads_same(node: Node) -> bool:
    return node.attrs.string("auto_pad").startswith("SAME")


@infers("Conv ConvInteger")
def conv(node: Node, x: Type, w: Type, *_: Type) -> Type:
    dtype = DType.INT32 if node.op == "ConvInteger" else x.dtype or w.dtype
    return Type(dtype, _conv_shape(node, x.shape, w.shape))


@infers("QLinearConv")
def quantized_conv(node: Node, *inputs: Type) -> Type:
    return Type(inputs[7].dtype, _conv_shape(node, inputs[0].shape, inputs[3].shape))


def _conv_shape(node: Node, x: Shape | None, w: Shape | None) -> Shape | None:
    if w is None:
        return x and (x[0], *[OPEN] * (len(x) - 1))
    if x is None:
        return (OPEN, w[0], *[OPEN] * (len(w) - 2))
    same = _pads_same(node)
    space = [
        dims.ceildiv(at.size, at.stride) if same else dims.floordiv(at.slack, at.stride) + 1
        for at in _windows(node, x[2:], w[2:])
    ]
    return (x[0], w[0], *map(as_size, space))


@infers("ConvTranspose")
def conv_transpose(node: Node, x: Type, w: Type, *_: Type) -> Type:
    if x.shape is None or w.shape is None:
        known = x.shape or w.shape
        return Type(x.dtype or w.dtype, known and (OPEN,) * len(known))
    rank = len(x.shape) - 2
    extras = node.attrs.ints("output_padding", ()) or (0,) * rank
    space: list[Dim] = []
    for at, extra in zip(_windows(node, x.shape[2:], w.shape[2:]), extras, strict=True):
        full = (at.size - 1) * at.stride + extra + at.span
        if _pads_same(node):  # Padding can only take away.
            space.append(dims.minimum(full, at.size * at.stride))
        else:
            space.append(full - at.before - at.after)
    sizes = node.attrs.ints("output_shape", ())[-rank:] or space
    channels = w.shape[1] * node.attrs.int("group")
    return Type(x.dtype or w.dtype, (x.shape[0], channels, *map(as_size, sizes)))


@infers("AveragePool LpPool MaxPool")
def pool(node: Node, x: Type) -> list[Type]:
    kernel = node.attrs.ints("kernel_shape")
    shape: Shape = (OPEN,) * (len(kernel) + 2)
    if x.shape is not None:
        space = [_pooled_size(node, at) for at in _windows(node, x.shape[2:], kernel)]
        shape = (*x.shape[:2], *map(as_size, space))
    return [Type(x.dtype, shape), Type(DType.INT64, shape)]


def _pooled_size(node: Node, at: _Window) -> Dim | None:
    ceil = node.attrs.int("ceil_mode", 0)
    if _pads_same(node):
        # The runtime pads as if there were no dilation, and by a negative amount if need be.
        regular = at.dilation == 1 and (not ceil or dims.is_nonnegative(at.span - at.stride))
        return dims.ceildiv(at.size, at.stride) if regular else None
    if not ceil:  # The runtime rounds toward zero, so a window may fit an axis that is too short.
        if isinstance(at.slack, int) or at.stride == 1 or dims.is_nonnegative(at.slack):
            return dims.truncdiv(at.slack, at.stride) + 1
        return dims.call("windows", at.slack, at.stride)
    starts_inside = dims.ceildiv(at.size + at.before, at.stride)
    return dims.bounded(dims.minimum(dims.ceildiv(at.slack, at.stride) + 1, starts_inside))


@infers("STFT")
def stft(node: Node, signal: Type, _step: Type, window: Type = UNKNOWN, *_: Type) -> Type:
    """Unlike ONNX's own inference, the runtime takes a real signal without its last axis too."""
    batch, length = signal.shape[:2] if signal.shape else (OPEN, None)
    width = next(iter(parameter(node, "frame_length") or window.shape or ()), None)
    if width is None:
        return Type(signal.dtype, (batch, OPEN, OPEN, 2))
    step = node.ints("frame_step")
    frames: Dim = OPEN
    if length is not None and step and step[0] > 0:
        fits = dims.is_nonnegative(slack := length - width)
        frames = dims.floordiv(slack, step[0]) + 1 if fits else OPEN
    bins = dims.floordiv(width, 2) + 1 if node.attrs.int("onesided") else width
    return Type(signal.dtype, (batch, frames, bins, 2))


@infers("Resize Upsample")
def resize(node: Node, x: Type, *_: Type) -> Type:
    if x.shape is None:
        return Type(x.dtype)
    attrs, shape = node.attrs, list(x.shape)
    axes = axes_in(len(shape), attrs.ints("axes", ()) or range(len(shape)))
    sizes, scales = parameter(node, "sizes"), node.floats("scales")
    crops = attrs.string("coordinate_transformation_mode", "") == "tf_crop_and_resize"
    new: Sequence[Dim] = [OPEN] * len(axes)
    if sizes and attrs.string("keep_aspect_ratio_policy", "stretch") == "stretch":
        new = [as_size(size) for size in sizes]
    elif scales and not sizes and not crops:
        new = [_scaled(shape[axis], scale) for axis, scale in zip(axes, scales, strict=True)]
    for axis, size in zip(axes, new, strict=True):
        shape[axis] = size
    return Type(x.dtype, tuple(shape))


def _scaled(size: Dim, scale: float) -> Dim:
    """The runtime multiplies in float32, which is exact only for the plainest scales."""
    if isinstance(size, int):
        with np.errstate(over="raise"):
            return as_size(int(np.float32(size) * np.float32(scale)))
    above, below = scale.as_integer_ratio()
    if above > _MAX_EXACT_SCALE or above < 1:
        return dims.call("scale", size, above, below)
    return dims.floordiv(size * above, below)
