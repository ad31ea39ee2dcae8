"""How a tensor's integers stand for real numbers."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from graphmill.formats.circle.reading.enums import CIRCLE_DETAILS, TFLITE_DETAILS
from graphmill.formats.circle.reading.tables import Corrupt, Table, Unsupported
from graphmill.ir.dtypes import Array, DType
from graphmill.ir.tensor import Tensor

_BLOCK_SHAPE_SLOT = 3


@dataclass(frozen=True, eq=False)
class Quantization:
    """`real = scale * (q - zero_point)`."""

    scale: Array
    """float32: `[1]`, `[channels]`, or the tensor's shape with blocks for its last axis."""
    zero_point: Array
    """int64, in the shape of `scale`."""
    axis: int = 0
    block_size: int = 0
    """0 unless the tensor is quantized in blocks."""

    @property
    def per_tensor(self) -> bool:
        return self.scale.size == 1 and not self.block_size

    def real(self, stored: Array) -> Array:
        def spread(values: Array) -> Array:
            if self.block_size:
                return values[..., np.arange(stored.shape[-1]) // self.block_size]
            if self.per_tensor:
                return values.reshape(())
            return values.reshape(-1, *[1] * (stored.ndim - 1 - self.axis))

        steps = stored.astype(np.int64) - spread(self.zero_point)
        return np.asarray(steps * spread(self.scale), np.float32)


def read_quantization(
    table: Table, dtype: DType, shape: tuple[int, ...], constant: Callable[[int], Tensor | None]
) -> Quantization | None:
    """`constant` gives the data of another tensor of the subgraph."""
    if not dtype.is_integer:
        return None
    union, details = table.number(4, "B"), table.table(5)
    if union and details is not None:
        kinds = CIRCLE_DETAILS if table.source.is_circle else TFLITE_DETAILS
        if (kind := kinds.get(union, f"quantization of type {union}")) != "BlockwiseQuantization":
            raise Unsupported(f"has {kind}, which is not supported")
        return _checked(_in_blocks(details, shape, constant), dtype)
    scale, zero_point = table.array(2, "f"), table.array(3, "q")
    if not scale.size:
        return None
    if zero_point.size <= 1:
        zero_point = np.full(scale.shape, zero_point.sum(), np.int64)
    if zero_point.size != scale.size:
        raise Unsupported(f"has {scale.size} scales but {zero_point.size} zero points")
    # Converters have written the axis of a depthwise filter on its bias too.
    axis = 0 if scale.size == 1 or len(shape) == 1 else table.number(6, "i")
    if scale.size > 1 and not (0 <= axis < len(shape) and shape[axis] == scale.size):
        raise Unsupported(f"has {scale.size} scales for axis {axis} of shape {list(shape)}")
    return _checked(Quantization(scale, zero_point, axis), dtype)


def _in_blocks(
    details: Table, shape: tuple[int, ...], constant: Callable[[int], Tensor | None]
) -> Quantization:
    if not details.source.is_circle and details.extent(_BLOCK_SHAPE_SLOT, 4)[1]:
        raise Unsupported("is quantized with a block_shape, which is not supported")
    size = details.number(2, "i")
    if size < 1 or not shape or min(shape) < 0:
        raise Corrupt(f"shape {list(shape)} cannot have blocks of {size}")
    blocks = (*shape[:-1], -(-shape[-1] // size))

    def values(index: int, kind: str, *, integer: bool) -> Array:
        tensor = constant(index)
        if tensor is None or tensor.size != math.prod(blocks):
            raise Unsupported(f"needs {math.prod(blocks)} constant {kind} in tensor {index}")
        if not (tensor.dtype.is_integer if integer else tensor.dtype.is_float):
            raise Unsupported(f"has {kind} of type {tensor.dtype}")
        details.source.allocate(12 * tensor.size)
        with np.errstate(all="ignore"):
            return tensor.array().astype(np.int64 if integer else np.float32).reshape(blocks)

    scale = values(details.number(0, "i"), "scales", integer=False)
    if (zero_points := details.number(1, "i")) == -1:
        return Quantization(scale, np.zeros(blocks, np.int64), len(shape) - 1, size)
    zero_point = values(zero_points, "zero points", integer=True)
    return Quantization(scale, zero_point, len(shape) - 1, size)


def _checked(quantization: Quantization, dtype: DType) -> Quantization:
    scale, zero_point = quantization.scale, quantization.zero_point
    if not np.isfinite(scale).all():
        raise Unsupported("has a scale that is not finite")
    # A block of zeros has scale 0, and some block quantizers fold a sign into the scale.
    if not quantization.block_size and (scale <= 0).any():
        raise Unsupported(f"has scale {scale.min():g}; it must be positive")
    low, high = dtype.limits
    if int(zero_point.min(initial=0)) < low or int(zero_point.max(initial=0)) > high:
        raise Unsupported(f"has a zero point outside the range of {dtype}")
    return quantization
