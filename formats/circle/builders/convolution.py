"""Convolutions: plain, depthwise and transposed."""

from __future__ import annotations

import struct
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import ClassVar

from graphmill.formats.circle.builder import Arity, Builder
from graphmill.formats.circle.emitter import Emitter
from graphmill.formats.circle.reading import Operator
from graphmill.formats.circle.registry import builder
from graphmill.formats.circle.sizes import Size, scaled, sizes_of, vector
from graphmill.formats.circle.weights import (
    real_bias,
    weight_faults,
)
from graphmill.formats.circle.windows import SAME, VALID, Window
from graphmill.ir import DType, Value
from graphmill.ir.builder import Parameter


def _kernel(node: Operator) -> list[int]:
    return [size for size in node.operand(1).shape[1:3] if size is not None]


def _rank_faults(node: Operator, x: int) -> Iterator[str]:
    if (rank := node.operand(x).rank) != 4:
        yield f"input {x} has rank {rank}; it must have rank 4"
    elif node.operand(x).shape[3] == 0:
        yield f"input {x} has no channels"
    weights = node.operand(1)
    if weights.rank != 4 or not all(weights.shape):
        yield f"the weights have shape {list(weights.shape)}; they need four fixed sizes above 0"


class _Convolution(Builder):
    arity = Arity(inputs=(2, 3))
    activation = True
    weight_order: ClassVar[list[int]]
    """The permutation to ONNX's [O, I / groups, kh, kw]."""

    @abstractmethod
    def groups(self, channels: int, weights: Sequence[int]) -> int | None:
        """None if weights of this shape do not fit that many input channels."""

    def validate(self, node: Operator) -> Iterator[str]:
        if faults := list(_rank_faults(node, 0)):
            yield from faults
            return
        x, weights = node.operand(0), [size or 0 for size in node.operand(1).shape]
        yield from Window.of(node, _kernel(node), dilated=True).faults_on(x.shape[1:3])
        yield from weight_faults(node, x=0, bias=2, channels=weights[self.weight_order[0]])
        if self._groups(node) is None:
            yield f"weights of shape {weights} do not fit an input of {x.shape[3]} channels"

    def build(self, g: Emitter, node: Operator) -> Value:
        x = g.input(node, 0)
        window = Window.of(node, _kernel(node), dilated=True)
        attributes, pads = window.attributes(g, sizes_of(g, x, node.operand(0))[1:3])
        x = g.to_nchw(x) if pads is None else g.op.Pad(g.to_nchw(x), pads)
        weights = g.op.Transpose(g.input(node, 1), perm=self.weight_order)
        bias = real_bias(g, node, x=0, bias=2)
        return g.to_nhwc(g.op.Conv(x, weights, bias, group=self._groups(node), **attributes))

    def _groups(self, node: Operator) -> int | None:
        weights = [size or 0 for size in node.operand(1).shape]
        channels = node.operand(0).shape[3]
        if channels is None:  # Only the options can tell.
            stated = node.options.has("depth_multiplier") and node.options.int("depth_multiplier")
            channels = max(weights[3] // max(stated, 1), 1)
        return self.groups(channels, weights)


@builder("CONV_2D")
class Conv2D(_Convolution):
    """Conv, with as many groups as the weights' depth goes into the input's."""

    weight_order: ClassVar[list[int]] = [0, 3, 1, 2]

    def groups(self, channels: int, weights: Sequence[int]) -> int | None:
        groups, rest = divmod(channels, weights[3])
        return None if rest or weights[0] % groups else groups


@builder("DEPTHWISE_CONV_2D")
class DepthwiseConv2D(_Convolution):
    """Conv, with a group for each channel."""

    weight_order: ClassVar[list[int]] = [3, 0, 1, 2]

    def groups(self, channels: int, weights: Sequence[int]) -> int | None:
        # The shapes give the multiplier: the option depth_multiplier is 0 in some files.
        return None if weights[0] != 1 or weights[3] % channels else channels


def _transposed_faults(node: Operator, window: Window, *, x: int, bias: int) -> Iterator[str]:
    channels, weights = node.operand(x).shape[3], node.operand(1).shape
    yield from window.faults()
    yield from weight_faults(node, x=x, bias=bias, channels=weights[0])
    if channels not in (None, weights[3]):
        yield f"weights of shape {list(weights)} do not fit an input of {channels} channels"


def _transposed(
    g: Emitter, node: Operator, window: Window, wanted: Sequence[Size], *, x: int, bias: int
) -> Value:
    """The gradient of a convolution over an image of the wanted height and width."""
    data, offset = g.input(node, x), real_bias(g, node, x=x, bias=bias)
    sizes = sizes_of(g, data, node.operand(x))[1:3]
    weights = g.op.Transpose(g.input(node, 1), perm=[3, 0, 1, 2])
    strides = list(window.strides)
    attributes: dict[str, Parameter] = {"kernel_shape": list(window.kernel), "strides": strides}

    # Of the full result, the wanted part starts where that convolution's padding ends.
    full = [
        scaled(g, size, times=stride, plus=kernel - stride)
        for size, stride, kernel in zip(sizes, strides, window.kernel, strict=True)
    ]
    before = [scaled(g, total, over=2) for total in window.total_padding(g, wanted)]
    after = [
        size - first - out
        for size, first, out in zip(full, before, wanted, strict=True)
        if isinstance(size, int) and isinstance(first, int) and isinstance(out, int)
    ]
    if len(after) == 2 and all(-last < s for last, s in zip(after, strides, strict=True)):
        attributes["pads"] = vector(g, *before, *(max(last, 0) for last in after))
        if min(after) < 0:
            attributes["output_padding"] = [max(-last, 0) for last in after]
        return g.to_nhwc(g.op.ConvTranspose(g.to_nchw(data), weights, offset, **attributes))

    # Negative pads crop. The bias comes last, since positions that no input reaches get it too.
    start = vector(g, *before)
    end = g.op.Sub(g.op.Add(start, vector(g, *wanted)), vector(g, *full))
    y = g.op.ConvTranspose(g.to_nchw(data), weights, **attributes)
    y = g.to_nhwc(g.op.Pad(y, vector(g, 0, 0, g.op.Sub(0, start), 0, 0, end)))
    return y if offset is None else g.op.Add(y, offset)


@builder("TRANSPOSE_CONV")
class TransposeConv(Builder):
    """ConvTranspose"""

    arity = Arity(inputs=(3, 4))
    activation = True

    def validate(self, node: Operator) -> Iterator[str]:
        if faults := list(_rank_faults(node, 2)):
            yield from faults
            return
        yield from _transposed_faults(node, Window.of(node, _kernel(node)), x=2, bias=3)
        operand, filters = node.operand(0), node.operand(1).shape[0]
        if operand.dtype is not DType.INT32 or tuple(operand.shape) not in ((4,), (None,)):
            yield "input 0, the output's shape, must be four int32 values"
        elif (shape := node.constant(0)) is not None and (min(shape) < 1 or shape[3] != filters):
            yield f"the output shape is {shape.tolist()}; all must be above 0, the last {filters}"

    def build(self, g: Emitter, node: Operator) -> Value:
        shape = node.constant(0)
        wanted: list[Size] = [
            g.op.Gather(g.index(node, 0), [axis]) if shape is None else int(shape[axis])
            for axis in (1, 2)
        ]
        return _transposed(g, node, Window.of(node, _kernel(node)), wanted, x=2, bias=3)


_MEDIAPIPE_OPTIONS = struct.Struct("<3i")
_MEDIAPIPE_PADDING = {1: SAME, 2: VALID}


@builder(custom="Convolution2DTransposeBias")
class Convolution2DTransposeBias(Builder):
    """ConvTranspose, for MediaPipe's custom operator."""

    arity = Arity(inputs=3)

    def validate(self, node: Operator) -> Iterator[str]:
        if faults := list(_rank_faults(node, 0)):
            yield from faults
            return
        if (size := len(node.custom_options)) != _MEDIAPIPE_OPTIONS.size:
            yield f"the options have {size} bytes; they must be three int32 values"
        elif (padding := _MEDIAPIPE_OPTIONS.unpack(node.custom_options)[0]) not in (1, 2):
            yield f"padding is {padding}; it must be 1 for SAME or 2 for VALID"
        else:
            yield from _transposed_faults(node, self._window(node), x=0, bias=2)
        if node.outputs[0].rank != 4 or not all(node.outputs[0].shape[1:3]):
            yield "the output must have rank 4, with a fixed height and width"

    def build(self, g: Emitter, node: Operator) -> Value:
        wanted = [size or 0 for size in node.outputs[0].shape[1:3]]
        return _transposed(g, node, self._window(node), wanted, x=0, bias=2)

    def _window(self, node: Operator) -> Window:
        padding, stride_w, stride_h = _MEDIAPIPE_OPTIONS.unpack(node.custom_options)
        return Window(_MEDIAPIPE_PADDING[padding], _kernel(node), (stride_h, stride_w))
