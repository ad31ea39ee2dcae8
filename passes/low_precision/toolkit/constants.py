"""Arithmetic on scales, zero points and limits, which broadcast against their data."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from graphmill.ir import Array, Const, Dim, DType, Node, Tensor, Value
from graphmill.ir.builder import Builder
from graphmill.ir.dims import product
from graphmill.ir.schemas import REDUCE_OPS

SMALLEST_SCALE = 1e-32


def is_scalar_like(constant: ArrayLike) -> bool:
    """Whether there are elements, and all are exactly equal."""
    array = np.asarray(constant)
    return array.size > 0 and bool((array == array.flat[0]).all())


def to_scalar(constant: Array) -> Array:
    if not is_scalar_like(constant):
        raise ValueError("the elements differ, so no scalar stands for them")
    return np.asarray(constant.flat[0], constant.dtype)


def to_scalar_if_possible(constant: Array) -> Array:
    return to_scalar(constant) if is_scalar_like(constant) else constant


def is_zero(constant: ArrayLike) -> bool:
    return bool((np.abs(np.asarray(constant, np.float64)) <= SMALLEST_SCALE).all())


def is_zero_const(value: Value) -> bool:
    return isinstance(value, Const) and not value.f64().any()


def round_constant(constant: ArrayLike, dtype: DType) -> Array:
    """Round to an integer type as QuantizeLinear does: ties go to even, and it saturates."""
    rounded = np.rint(np.asarray(constant, np.float64))
    return np.asarray(np.clip(rounded, *dtype.limits)).astype(dtype.numpy)


def check_constant_value_precision(constant: ArrayLike, dtype: DType) -> bool:
    """Whether every element is an integer that the type holds."""
    array, (low, high) = np.asarray(constant, np.float64), dtype.limits
    return bool(((array == np.rint(array)) & (low <= array) & (array <= high)).all())


def varying_axes(*constants: Array) -> list[int]:
    """The axes on which any of these, all scalars or of one rank, has several elements."""
    return sorted({axis for c in constants for axis, size in enumerate(c.shape) if size != 1})


def with_rank(constant: Array, rank: int) -> Array:
    """The same constant with leading 1s. A scalar stays."""
    leading = (1,) * (rank - constant.ndim)
    return constant.reshape(leading + constant.shape) if constant.ndim else constant


def expand_blocks(constant: Array, axis: int, block_size: int, size: int) -> Array:
    """Repeat each block's parameter for its elements, of which the axis has `size`."""
    return constant.take(np.arange(size) // block_size, axis) if constant.ndim else constant


def local_const(m: Builder, values: ArrayLike | Tensor, like: Value | DType | None = None) -> Const:
    """Stage a constant in the builder's own graph, even if that is a body.

    onnxruntime fails to load a DequantizeLinear of weights whose constants lie in an outer graph.
    """
    constant = m.const(values, like=like)
    constant.graph = m.graph
    return constant


def fold_dequantization_constant(constant: Array, node: Node, output: int = 0) -> Array | None:
    """What a parameter of the node's first input is for one of its outputs.

    The parameter is a scalar or has the data's rank. The node is a Transpose, Split, Slice,
    reduction or view. None if it mixes the parameter's elements, or only a run can tell.
    """
    if is_scalar_like(constant):
        return to_scalar(constant)
    if node.op == "Transpose":
        return constant.transpose(node.attrs.ints("perm", range(constant.ndim)[::-1]))
    if node.op == "Split":
        return _split(constant, node, output)
    if node.op == "Slice":
        return _slice(constant, node)
    if node.op in REDUCE_OPS:
        return _reduce(constant, node)
    if node.op in ("Squeeze", "Unsqueeze") and (axes := node.ints("axes")):
        if node.op == "Unsqueeze":
            return np.expand_dims(constant, axes)
        return constant.squeeze(axes) if all(constant.shape[a] == 1 for a in axes) else None
    before, after = node.operands[0].shape, node.output.shape
    if node.op not in ("Reshape", "Flatten", "Squeeze") or before is None or after is None:
        return None
    return reshape_constant(constant, before, after)


def reshape_constant(constant: Array, before: Sequence[Dim], after: Sequence[Dim]) -> Array | None:
    """A parameter of data that is reshaped. It repeats where its axis merges with others."""
    if (target := update_reshape_values(constant.shape, before, after)) is not None:
        return constant.reshape(target)
    axes = varying_axes(constant)
    if len(axes) != 1:
        return None
    for first in range(axes[0], -1, -1):
        for last in range(axes[0] + 1, len(before) + 1):
            sizes = [size for size in before[first:last] if isinstance(size, int)]
            if len(sizes) < last - first:
                continue
            shape = (1,) * first + tuple(sizes) + (1,) * (len(before) - last)
            if (target := update_reshape_values(shape, before, after)) is not None:
                return np.broadcast_to(constant, shape).reshape(target)
    return None


def update_reshape_values(
    shape: Sequence[int], before: Sequence[Dim], after: Sequence[Dim]
) -> tuple[int, ...] | None:
    """The target for a constant of this shape when its data is reshaped: 1 where it is broadcast.

    None unless the axes on which it varies become one whole axis.
    """
    axes = [axis for axis, size in enumerate(shape) if size != 1]
    if not axes:
        return (1,) * len(after)
    first, last = axes[0], axes[-1] + 1
    if tuple(shape[first:last]) != tuple(before[first:last]):
        return None
    size = math.prod(shape)
    for axis in range(len(after)):
        if after[axis] == size and (
            product(after[axis + 1 :]) == product(before[last:])
            or product(after[:axis]) == product(before[:first])
        ):
            return tuple(size if other == axis else 1 for other in range(len(after)))
    return None


def split_constants_before_concat(
    concat: Node, constants: Sequence[Array]
) -> list[list[Array]] | None:
    """For each input of the Concat, its part of each constant. None if sizes are not static."""
    if all(constant.ndim == 0 for constant in constants):
        return [list(constants) for _ in concat.operands]
    if (rank := concat.output.rank) is None:
        return None
    axis = concat.attrs.int("axis") % rank
    columns = []
    for constant in (with_rank(constant, rank) for constant in constants):
        if axis not in varying_axes(constant):
            columns.append([constant] * len(concat.operands))
        elif (parts := _cut(constant, axis, concat.operands)) is None:
            return None
        else:
            columns.append(parts)
    return [list(row) for row in zip(*columns, strict=True)]


def _cut(constant: Array, axis: int, parts: Sequence[Value]) -> list[Array] | None:
    dims = [part.shape[axis] if part.shape else None for part in parts]
    sizes = [dim for dim in dims if isinstance(dim, int)]
    if len(sizes) < len(parts):
        return None
    return [to_scalar_if_possible(c) for c in np.split(constant, np.cumsum(sizes)[:-1], axis)]


def _split(constant: Array, node: Node, output: int) -> Array | None:
    axis = node.attrs.int("axis") % constant.ndim
    if constant.shape[axis] == 1:
        return constant
    parts = _cut(constant, axis, node.outputs)
    return None if parts is None else parts[output]


def _slice(constant: Array, node: Node) -> Array | None:
    starts, ends = node.ints("starts"), node.ints("ends")
    axes = node.ints("axes", range(len(starts or ())))
    if not axes:
        return None
    steps = node.ints("steps", [1] * len(axes))
    for index, axis in enumerate(axes):
        if (size := constant.shape[axis]) == 1:
            continue
        if starts is None or ends is None or steps is None:
            return None
        if steps[index] < 0 and (starts[index] < -size or ends[index] >= 2**31 - 1):
            return None  # Here Python, ONNX and onnxruntime clamp differently.
        constant = constant.take(np.arange(size)[starts[index] : ends[index] : steps[index]], axis)
    return to_scalar_if_possible(constant)


def _reduce(constant: Array, node: Node) -> Array | None:
    axes = node.ints("axes")
    if axes == () and node.attrs.int("noop_with_empty_axes", 0):
        return constant
    if not axes or any(constant.shape[axis] != 1 for axis in axes):
        return None
    return constant if node.attrs.int("keepdims") else constant.squeeze(axes)
