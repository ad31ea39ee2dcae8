"""convert-negatives: axes and indices count from the back only since opset 11."""

import numpy as np

from graphmill.ir import Const, Dim, DType, Value
from graphmill.ir.dims import is_nonnegative
from graphmill.ir.schemas import REDUCE_OPS
from graphmill.passes import Decline
from graphmill.passes.opsets.conversion import Conversion, Outcome, down

NAME = "convert-negatives"
_WITH_AXIS = ("ArgMax", "ArgMin", "Compress", "Concat", "Flatten", "Split", "TopK")
_SOFTMAXES = ("Softmax", "LogSoftmax", "Hardmax")


@down(NAME, 11, *_WITH_AXIS, *_SOFTMAXES)
def count_axis_from_front(c: Conversion) -> Outcome:
    axis = c.attrs.int("axis", 0)
    if axis >= 0 or (c.root.op == "TopK" and axis == -1):  # That has always been its default.
        return None
    return c.again(axis=axis + c.rank)


@down(NAME, 11, "Squeeze", "Unsqueeze", "Slice", *REDUCE_OPS)
def count_axes_from_front(c: Conversion) -> Outcome:
    axes = c.known("axes")
    if axes is None:
        return c.again(axes=_from_front(c, c.settings["axes"], c.rank))
    if min(axes, default=0) >= 0:
        return None
    rank = c.rank + len(axes) * (c.root.op == "Unsqueeze")
    positive = [axis % rank for axis in axes]
    if c.root.op == "Slice":
        return c.again(axes=c.const(positive, like=c.settings["axes"].dtype))
    return c.again(axes=sorted(positive))


@down(NAME, 11, "Scan")
def refuse_negative_scan_axes(c: Conversion) -> Outcome:
    if any(axis < 0 for axis in (*c.ints("scan_input_axes"), *c.ints("scan_output_axes"))):
        raise Decline("negative axes need opset 11")
    return None


@down(NAME, 11, "Gather", "ScatterElements")
def count_indices_from_front(c: Conversion) -> Outcome:
    data, indices, *updates = c.root.operands
    axis = c.attrs.int("axis")
    axis += c.rank if axis < 0 else 0
    positive = indices
    if not _is_nonnegative(indices):
        size = c.dim(axis)
        length = size if isinstance(size, int) else c.op.Squeeze(c.size(axis), axes=[0])
        positive = _from_front(c, indices, length)
    if c.root.op == "ScatterElements":
        return c.again(data, positive, *updates, op="Scatter", axis=axis)
    unchanged = positive is indices and axis == c.attrs.int("axis")
    return None if unchanged else c.again(data, positive, axis=axis)


@down(NAME, 11, "OneHot")
def count_classes_from_front(c: Conversion) -> Outcome:
    indices, depth, values = c.root.operands
    axis = c.attrs.int("axis")
    if not _is_nonnegative(indices):
        if not indices.dtype.is_integer:
            raise Decline("float indices may be negative")
        whole = c.op.Reshape(c.op.Cast(depth, to=DType.INT64), [])
        # One below -depth stays negative, and has no class in either opset by the specification.
        # The runtime would count it from the back once more.
        indices = _from_front(c, indices, whole, lowest=0 - whole)
    return c.again(indices, depth, values, axis=axis + c.rank + 1 if axis < -1 else axis)


def _is_nonnegative(indices: Value) -> bool:
    if isinstance(indices, Const):
        return not (indices.array() < 0).any()
    entries: tuple[Dim | None, ...] = indices.elements or (None,)
    return all(entry is not None and is_nonnegative(entry) for entry in entries)


def _from_front(
    c: Conversion, indices: Value, size: int | Value, lowest: Value | None = None
) -> Value:
    """Compares as floats, which every opset can."""
    if isinstance(indices, Const) and isinstance(size, int):
        array = indices.array()
        return c.const(np.where(array < 0, array + size, array), like=indices)
    if not indices.dtype:
        raise Decline("the type of the indices is unknown")
    real = c.op.Cast(indices, to=DType.FLOAT)
    wraps = c.op.Less(real, 0)
    if lowest is not None:
        wraps = c.op.And(wraps, c.op.Not(c.op.Less(real, c.op.Cast(lowest, to=DType.FLOAT))))
    if isinstance(size, Value) and size.dtype is not indices.dtype:
        size = c.op.Cast(size, to=indices.dtype)
    return indices + c.op.Cast(wraps, to=indices.dtype) * size
