"""Pools over height and width, and the normalization over neighbouring channels."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from graphmill.formats.circle.builder import Arity, Builder
from graphmill.formats.circle.emitter import Emitter
from graphmill.formats.circle.reading import Operator
from graphmill.formats.circle.registry import builder
from graphmill.formats.circle.sizes import sizes_of, vector
from graphmill.formats.circle.weights import (
    real_faults,
)
from graphmill.formats.circle.windows import Window
from graphmill.ir import DType, Value
from graphmill.ir.builder import Parameter

_LARGE_WINDOW = 256
"""onnxruntime's pools keep one running sum, which drifts over many elements. ReduceMean's hold."""


def _window(node: Operator) -> Window:
    return Window.of(node, (node.options.int("filter_height"), node.options.int("filter_width")))


def _average(g: Emitter, x: Value, attributes: dict[str, Parameter], pads: Value | None) -> Value:
    """The mean of the part of each window that lies on the image."""
    sizes = [size for size in (x.shape or ())[2:] if isinstance(size, int)]
    is_whole = attributes["kernel_shape"] == sizes and attributes.get("pads") == [0, 0, 0, 0]
    if is_whole and math.prod(sizes) >= _LARGE_WINDOW:
        return g.op.ReduceMean(x, axes=[2, 3], keepdims=1)
    if pads is None:
        return g.op.AveragePool(x, count_include_pad=0, **attributes)
    ones = g.op.Expand(g.const(1, like=x), vector(g, 1, 1, g.op.Shape(x, start=2)))
    mean, share = (g.op.AveragePool(g.op.Pad(image, pads), **attributes) for image in (x, ones))
    return g.op.Div(mean, share)


class _Pool(Builder):
    arity = Arity(inputs=1, rank=4)
    activation = True
    integers: ClassVar[tuple[DType, ...]] = ()
    """The types that need no scale, since float32 gives their results exactly."""

    @abstractmethod
    def pool(
        self, g: Emitter, x: Value, attributes: dict[str, Parameter], pads: Value | None
    ) -> Value:
        """Pool an NCHW value, with what `Window.attributes` gives."""

    def validate(self, node: Operator) -> Iterator[str]:
        if not self._is_plain(node):
            yield from real_faults(node, 0)
        yield from _window(node).faults_on(node.operand(0).shape[1:3])

    def build(self, g: Emitter, node: Operator) -> Value:
        x = g.cast(g.input(node, 0), DType.FLOAT)
        attributes, pads = _window(node).attributes(g, sizes_of(g, x, node.operand(0))[1:3])
        return g.to_nhwc(self.pool(g, g.to_nchw(x), attributes, pads))

    def _is_plain(self, node: Operator) -> bool:
        dtype = node.operand(0).dtype
        return dtype in self.integers and dtype is node.outputs[0].dtype


@builder("AVERAGE_POOL_2D")
class AveragePool2D(_Pool):
    """AveragePool"""

    def pool(
        self, g: Emitter, x: Value, attributes: dict[str, Parameter], pads: Value | None
    ) -> Value:
        return _average(g, x, attributes, pads)


@builder("L2_POOL_2D")
class L2Pool2D(_Pool):
    """Mul, AveragePool, Sqrt"""

    def pool(
        self, g: Emitter, x: Value, attributes: dict[str, Parameter], pads: Value | None
    ) -> Value:
        # The root of the mean square, where LpPool takes that of the sum.
        return g.op.Sqrt(_average(g, g.op.Mul(x, x), attributes, pads))


@builder("MAX_POOL_2D")
class MaxPool2D(_Pool):
    """MaxPool"""

    integers = (DType.INT8, DType.UINT8, DType.INT16)

    def pool(
        self, g: Emitter, x: Value, attributes: dict[str, Parameter], pads: Value | None
    ) -> Value:
        return g.op.MaxPool(x if pads is None else g.op.Pad(x, pads, -np.inf), **attributes)


@builder("LOCAL_RESPONSE_NORMALIZATION")
class LocalResponseNormalization(Builder):
    """LRN"""

    arity = Arity(inputs=1, rank=4)

    def validate(self, node: Operator) -> Iterator[str]:
        yield from real_faults(node, 0)
        if (radius := node.options.int("radius")) < 0:
            yield f"radius is {radius}; it must be at least 0"
        for name in ("alpha", "beta"):
            if not (setting := node.options.float(name)) > 0:
                yield f"{name} is {setting:g}; it must be above 0"

    def build(self, g: Emitter, node: Operator) -> Value:
        size = 2 * node.options.int("radius") + 1
        y = g.op.LRN(
            g.to_nchw(g.input(node, 0)),
            size=size,
            alpha=node.options.float("alpha") * size,  # ONNX divides it by the size.
            beta=node.options.float("beta"),
            bias=node.options.float("bias"),
        )
        return g.to_nhwc(y)
