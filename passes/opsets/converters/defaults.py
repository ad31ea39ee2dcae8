"""convert-defaults and convert-group-norm: names, defaults and choices that an opset changed."""

import numpy as np

from graphmill.ir import Const, DType, Node, Value
from graphmill.ir.dims import static
from graphmill.passes import Decline
from graphmill.passes.opsets.conversion import Conversion, Outcome, down, up

NAME = "convert-defaults"
_COORDINATES = "coordinate_transformation_mode"


@down(NAME, 9, "Constant")
@down(NAME, 11, "Constant")
@down(NAME, 12, "Constant")
def constant_to_initializer(c: Conversion) -> Outcome:
    """An initializer takes any type, and needs none of the newer attributes."""
    if not isinstance(value := c.root.output, Const):
        return None
    if c.graph.header.opset >= 9 and "value" in c.attrs:
        return None
    return c.const(value.tensor)


@down(NAME, 8, "Max", "Min", "Sum", "Mean")
def refuse_broadcasting(c: Conversion) -> Outcome:
    first, *others = c.root.operands
    if all(first.shape is not None and other.shape == first.shape for other in others):
        return None
    if c.root.op != "Sum":
        raise Decline("broadcasting needs opset 8")
    return sum(others, first)


@up(NAME, 9, "BatchNormalization")
@up(NAME, 14, "BatchNormalization")
@down(NAME, 9, "BatchNormalization")
@down(NAME, 14, "BatchNormalization")
def convert_batchnorm(c: Conversion) -> Outcome:
    if any(value.name for value in c.root.outputs[1:]) or c.attrs.int("training_mode", 0):
        raise Decline("training mode")
    if not c.attrs.int("spatial", 1):
        raise Decline("statistics are not per channel")
    if len(c.root.outputs) == 1:
        return None
    return c.op.BatchNormalization(*c.operands, epsilon=c.attrs.float("epsilon"))


@down(NAME, 11, "Gemm")
def add_zero_bias(c: Conversion) -> Outcome:
    a, b, *bias = c.root.operands
    return None if bias else c.again(a, b, c.const([0], like=a.dtype), beta=None)


@down(NAME, 11, "If")
def refuse_unlike_branches(c: Conversion) -> Outcome:
    left, right = (body.outputs for body in c.root.bodies)
    for a, b in zip(left, right, strict=True):
        if a.shape is None or b.shape is None:
            continue
        pairs = [static(pair) for pair in zip(a.shape, b.shape, strict=False)]
        if a.rank != b.rank or any(pair and pair[0] != pair[1] for pair in pairs):
            raise Decline("branches of different shapes need opset 11")
    return None


@up(NAME, 11, "Scatter")
def rename_scatter(c: Conversion) -> Outcome:
    return c.again(op="ScatterElements")


@up(NAME, 16, "RoiAlign")
def keep_roi_coordinates(c: Conversion) -> Outcome:
    return c.again(coordinate_transformation_mode="output_half_pixel")


@down(NAME, 16, "RoiAlign")
def drop_roi_coordinates(c: Conversion) -> Outcome:
    if c.attrs.string(_COORDINATES) != "output_half_pixel":
        raise Decline("half_pixel needs opset 16")
    return c.again(coordinate_transformation_mode=None)


@down(NAME, 18, "ScatterElements", "ScatterND")
def refuse_extreme_reductions(c: Conversion) -> Outcome:
    if c.attrs.string("reduction") in ("max", "min"):
        raise Decline("this reduction needs opset 18")
    return None


@up(NAME, 20, "GridSample")
def shorten_grid_mode(c: Conversion) -> Outcome:
    return c.again(mode=c.attrs.string("mode").removeprefix("bi"))


@down(NAME, 20, "GridSample")
def lengthen_grid_mode(c: Conversion) -> Outcome:
    if c.rank != 4:
        raise Decline("a rank other than 4 needs opset 20")
    mode = c.attrs.string("mode")
    return c.again(mode=mode if mode == "nearest" else f"bi{mode}")


@down(NAME, 22, "MaxPool", "AveragePool", "LpPool")
def drop_window_in_padding(c: Conversion) -> Outcome:
    """Older opsets count a last window that starts in the padding; the runtime never does."""
    sizes = static((c.x.shape or ())[2:])
    results = static((c.root.output.shape or ())[2:])
    if not (c.attrs.int("ceil_mode") and sizes and results):
        return None
    if c.attrs.string("auto_pad") != "NOTSET":
        return None
    ones = [1] * len(sizes)
    pads = np.reshape(c.attrs.ints("pads", [0, 0] * len(sizes)), (2, -1)).sum(axis=0)
    window = (np.array(c.attrs.ints("kernel_shape")) - 1) * c.attrs.ints("dilations", ones) + 1
    steps = (pads + sizes - window) / c.attrs.ints("strides", ones)
    if np.array_equal(np.ceil(steps) + 1, results):
        return None
    if not np.array_equal(np.floor(steps) + 1, results):
        raise Decline("its last window starts in the padding")
    return c.again(ceil_mode=None)


@up(NAME, 24, "Attention")
@down(NAME, 24, "Attention")
def refuse_short_mask(c: Conversion) -> Outcome:
    """A mask that is shorter than the keys is broadcast before opset 24, and padded since."""
    keys, mask, past = (c.root.input(slot) for slot in (1, 3, 4))
    if mask is None or not mask.shape:
        return None
    lengths = [value.shape[-2] if value.shape else None for value in (keys, past) if value]
    known = static([mask.shape[-1], *lengths])
    if known and known[0] < sum(known[1:]):
        raise Decline("its mask is shorter than its keys")
    return None


@up(NAME, 25, "Attention")
@down(NAME, 25, "Attention")
def refuse_masked_scores(c: Conversion) -> Outcome:
    """From opset 25 the runtime has no kernel, and follows ONNX's definition instead."""
    if shows_masked_scores(c.root):
        raise Decline("its masked scores would change")
    return None


def shows_masked_scores(node: Node) -> bool:
    """The runtime's Attention masks with the lowest float, and ONNX's definition with -inf."""
    if node.op != "Attention" or not any(scores.is_used for scores in node.outputs[3:]):
        return False
    mask = node.input(3)
    is_masked = node.attrs.int("is_causal") or node.input(6) or (mask and mask.dtype is DType.BOOL)
    return bool(is_masked) and node.attrs.int("qk_matmul_output_mode") == 2


@down(NAME, 28, "Mod")
def refuse_floored_floats(c: Conversion) -> Outcome:
    if not c.x.dtype.is_integer and not c.attrs.int("fmod"):
        raise Decline("floats without fmod need opset 28")
    return None


@up("convert-group-norm", 21, "GroupNormalization")
def repeat_for_channels(c: Conversion) -> Outcome:
    """Scale and bias were for each group, and are now for each channel."""
    repeats = c.size(1) / c.attrs.int("num_groups")

    def repeat(entries: Value) -> Value:
        if isinstance(entries, Const) and (count := repeats.ints()):
            return c.const(np.repeat(entries.array(), count[0]), like=entries)
        return c.op.Reshape(c.op.Expand(c.op.Reshape(entries, [-1, 1]), repeats), [-1])

    x, scale, bias = c.root.operands
    stash = DType.DOUBLE if x.dtype is DType.DOUBLE else None
    return c.again(x, repeat(scale), repeat(bias), stash_type=stash)
