"""convert-parameters and convert-split: settings that are an attribute here and an input there."""

from itertools import accumulate, pairwise

import numpy as np

from graphmill.ir import Const, DType, Value
from graphmill.ir.schemas import REDUCE_OPS
from graphmill.passes import Decline
from graphmill.passes.opsets.conversion import Conversion, Outcome, down, up

NAME = "convert-parameters"
_LATE_REDUCTIONS = sorted(REDUCE_OPS - {"ReduceSum"})


@up(NAME, 9, "Upsample")
@up(NAME, 10, "Slice")
@up(NAME, 11, "Clip", "Pad")
@up(NAME, 13, "Unsqueeze", "Split")
@down(NAME, 9, "Upsample")
@down(NAME, 10, "TopK")
def move_parameters(c: Conversion) -> Outcome:
    """The builder puts each setting where the new opset wants it."""
    return c.again()


@up(NAME, 10, "TopK")
def raise_top_k(c: Conversion) -> Outcome:
    return c.again(k=[c.attrs.int("k")])


@down(NAME, 10, "Slice")
def lower_slice(c: Conversion) -> Outcome:
    if set(c.ints("steps")) - {1}:
        raise Decline("steps need opset 10")
    return c.again(steps=None)


@down(NAME, 11, "Clip")
def lower_clip(c: Conversion) -> Outcome:
    """A bound that is left out is the type's limit. The old kernel refuses bounds that cross."""
    limits = zip(("min", "max"), c.x.dtype.limits if c.x.dtype else (None, None), strict=True)
    low, high = (c.settings.get(name, limit) for name, limit in limits)
    if not all(isinstance(bound, Const) for bound in c.settings.values()):
        return c.op.Min(c.op.Max(c.x, low), high)
    if any(isinstance(bound, Const) and np.isnan(bound.f64()).any() for bound in (low, high)):
        raise Decline("a bound is NaN")
    if isinstance(low, Const) and isinstance(high, Const) and low.f64() > high.f64():
        return c.again(min=high)
    return c.again()


@down(NAME, 11, "Pad")
def lower_pad(c: Conversion) -> Outcome:
    return c.again() if c.attrs.string("mode") == "constant" else c.again(value=None)


@up(NAME, 10, "Dropout")
@up(NAME, 12, "Dropout")
@down(NAME, 10, "Dropout")
@down(NAME, 12, "Dropout")
def convert_dropout(c: Conversion) -> Outcome:
    """Outside training the ratio has no effect."""
    if any(c.ints("training_mode")):
        raise Decline("training mode")
    # Opset 10 changed its type, and the runtime fills it with ones only from opset 12.
    if any(mask.is_used for mask in c.root.outputs[1:]):
        raise Decline("its mask is used")
    return c.op.Dropout(c.x)


@up(NAME, 13, "Squeeze", "ReduceSum")
@up(NAME, 18, *_LATE_REDUCTIONS)
@down(NAME, 13, "Squeeze")
def move_axes(c: Conversion) -> Outcome:
    return c.again(axes=c.ints("axes") or None)


@down(NAME, 13, "Unsqueeze")
def lower_unsqueeze(c: Conversion) -> Outcome:
    return c.again() if c.ints("axes") else c.x


@down(NAME, 13, "ReduceSum")
@down(NAME, 18, *_LATE_REDUCTIONS)
def lower_reduction(c: Conversion) -> Outcome:
    axes = c.ints("axes")
    if axes or not c.attrs.int("noop_with_empty_axes"):
        return c.again(axes=axes or None, noop_with_empty_axes=None)
    # Over no axes, each element is reduced alone.
    match c.root.op:
        case "ReduceL1" | "ReduceL2":
            return c.op.Abs(c.x)
        case "ReduceSumSquare":
            return c.x * c.x
        case "ReduceLogSum":
            return c.op.Log(c.x)
    return c.x


@up(NAME, 20, "DFT")
def raise_dft(c: Conversion) -> Outcome:
    return c.again(axis=c.attrs.int("axis"))


@down(NAME, 20, "DFT")
def lower_dft(c: Conversion) -> Outcome:
    [axis] = c.ints("axis") or [-2]
    return c.again(axis=axis if c.x.rank is None else axis % c.rank)


@down(NAME, 13, "Split")
def lower_split(c: Conversion) -> Outcome:
    # A negative size can stand in a branch that is never taken, where an attribute would not load.
    if (sizes := c.known("split")) is not None and min(sizes, default=0) >= 0:
        return c.again(split=sizes or None)
    parts = c.node_with_outputs(len(c.root.outputs), "Split", c.settings["split"]).outputs
    bounds = [c.const([0], like=DType.INT64), *accumulate(parts, Value.__add__)]
    axes = [c.attrs.int("axis")]
    return [c.op.Slice(c.x, starts=start, ends=end, axes=axes) for start, end in pairwise(bounds)]


@up("convert-split", 18, "Split")
def count_parts(c: Conversion) -> Outcome:
    if c.known("split") != ():
        return None
    return c.again(split=None, num_outputs=len(c.root.outputs))


@down("convert-split", 18, "Split")
def list_parts(c: Conversion) -> Outcome:
    """The parts are ceil(n / k), and the last takes what is left."""
    if "num_outputs" not in c.attrs:
        return None
    axis, count = c.attrs.int("axis"), len(c.root.outputs)
    if isinstance(whole := c.dim(axis), int):
        part = -(-whole // count)
        sizes = [part] * (count - 1) + [whole - part * (count - 1)]
        return c.again(num_outputs=None, split=sizes if whole % count else None)
    size = c.size(axis)
    most = (size + (count - 1)) / count
    split = c.op.Concat(*[most] * (count - 1), size - most * (count - 1), axis=0)
    return c.again(num_outputs=None, split=split)
