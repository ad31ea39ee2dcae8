"""convert-shape: the newer settings of Shape, Pad and Reshape, and ConstantOfShape."""

import numpy as np

from graphmill.ir import DType, Tensor, Value
from graphmill.ir.dims import is_nonzero
from graphmill.passes import Decline
from graphmill.passes.opsets.conversion import Conversion, Outcome, down

NAME = "convert-shape"
_TO_THE_END = 2**31 - 1


@down(NAME, 15, "Shape")
def slice_shape(c: Conversion) -> Outcome:
    if not c.attrs.int("start") and "end" not in c.attrs:
        return None
    start, end = c.attrs.int("start"), c.attrs.int("end", _TO_THE_END)
    return c.op.Slice(c.op.Shape(c.x), starts=[start], ends=[end])


@down(NAME, 18, "Pad")
def pad_all_axes(c: Conversion) -> Outcome:
    if "axes" not in c.settings:
        return None
    rank = c.rank
    axes = [axis % rank for axis in c.ints("axes")]
    places = axes + [axis + rank for axis in axes]
    zeros = c.const([0] * 2 * rank, like=DType.INT64)
    return c.again(axes=None, pads=c.spread(c.settings["pads"], places, zeros, 2 * rank))


@down(NAME, 19, "Pad")
def refuse_wrapping(c: Conversion) -> Outcome:
    if c.attrs.string("mode") == "wrap":
        raise Decline("wrapping needs opset 19")
    return None


@down(NAME, 14, "Reshape")
def drop_allowzero(c: Conversion) -> Outcome:
    """Without it, a 0 in the target copies the input's size on that axis."""
    if not c.attrs.int("allowzero"):
        return None
    x, target = c.root.operands
    entries = target.elements
    # Beside a -1 no 0 is allowed.
    if entries is not None and (-1 in entries or _copies_rightly(x, target)):
        return c.again(allowzero=None)
    if target.shape is None or not isinstance(rank := target.shape[0], int):
        raise Decline("the rank is unknown")
    # Give the data a shape in which every size is 0 if any is. The Slice cuts nothing otherwise.
    column = c.op.Reshape(x, [-1] + [1] * (rank - 1))
    ends = c.op.Expand(c.op.Size(x), [rank])
    return c.op.Reshape(c.op.Slice(column, starts=[0] * rank, ends=ends), target)


def _copies_rightly(x: Value, target: Value) -> bool:
    shape = x.shape or ()
    return all(
        entry is not None and (is_nonzero(entry) or shape[axis : axis + 1] == (entry,))
        for axis, entry in enumerate(target.elements or ())
    )


@down(NAME, 9, "ConstantOfShape")
def expand_constant(c: Conversion) -> Outcome:
    fill = c.attrs.tensor("value", Tensor.of(np.float32(0)))
    return c.op.Expand(c.const(fill.array().reshape(())), c.x)
