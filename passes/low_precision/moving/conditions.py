"""What all moves ask of a view and its surroundings. A failed condition raises Decline."""

import numpy as np

from graphmill.ir import Const, Node, Value
from graphmill.ir.dims import Dim
from graphmill.ir.fake_quantize import FAKE_QUANTIZE
from graphmill.ir.inference import is_never_empty
from graphmill.passes import Decline, Match, p
from graphmill.passes.framework.match import Floats
from graphmill.passes.low_precision.toolkit.attributes import is_disabled
from graphmill.passes.low_precision.toolkit.dequantization import (
    Dequantization,
    fold_dequantization,
    get_dequantization,
)
from graphmill.passes.low_precision.toolkit.layers import QUANTIZERS
from graphmill.passes.low_precision.toolkit.limits import Limits, integer_range
from graphmill.passes.low_precision.toolkit.moves import view_behind


def is_dequantized(value: Value) -> bool:
    """Whether a view of integers ends here. Without a scale, it has nothing left to move."""
    is_scaled = value.dtype.is_float and value.produced_by("DequantizeLinear", "Mul")
    return bool(is_scaled) and get_dequantization(value).is_low_precision


def is_activation(value: Value) -> bool:
    """The same, unless the integers are weights, whose view belongs next to them."""
    return is_dequantized(value) and not isinstance(get_dequantization(value).data, Const)


DEQUANTIZED = p.x.where(is_dequantized)
ACTIVATION = p.x.where(is_activation)


def movable_view(node: Node, port: int = 0) -> Dequantization:
    if is_disabled(node, port) or "keep_precision" in node.marks:
        raise Decline("the operator must read floats")
    if not is_dequantized(node.operands[port]):
        raise Decline("an input is not quantized")
    view = get_dequantization(node.operands[port])
    if view.block_size or view.data.dtype.bits < 8:
        raise Decline("the integers are in blocks or have 4 bits")
    return view


def increasing(view: Dequantization) -> Dequantization:
    """A view that keeps the order of its integers."""
    if not np.all(view.scale > 0):
        raise Decline("a scale is not positive")
    return view


def per_tensor(view: Dequantization) -> Dequantization:
    if view.axis is not None:
        raise Decline("the parameters are not per tensor")
    return view


def reduced_sizes(reduction: Node) -> list[Dim] | None:
    shape, axes = reduction.operands[0].shape, reduction.ints("axes")
    if shape is None or axes is None:
        return None
    takes_all = not axes and not reduction.attrs.int("noop_with_empty_axes", 0)
    return list(shape) if takes_all else [shape[axis] for axis in axes]


def check_not_empty(reduction: Node) -> None:
    """What stands for no elements, such as -inf, is not what the integers would give."""
    sizes = reduced_sizes(reduction)
    if sizes is None or not all(is_never_empty(size, reduction.graph.header) for size in sizes):
        raise Decline("there may be nothing to reduce")


def check_axis(is_untouched: bool) -> None:
    if not is_untouched:
        raise Decline("the operator mixes the quantized axis")


def view_for(node: Node, view: Dequantization, output: int = 0) -> Dequantization:
    moved = view_behind(node, view, output)
    check_axis(moved is not None)
    return moved or view


def constant_of(m: Match, value: Value) -> Floats | None:
    """The numbers of a constant, or of a view of one."""
    constant = value if isinstance(value, Const) else None
    if constant is None and not (view := get_dequantization(value)).is_empty:
        constant = fold_dequantization(m, view)
    return None if constant is None else constant.f64()


def restores_integers(view: Dequantization, quantizer: Node) -> bool:
    """Whether a FakeQuantize of the view's result finds the levels that the view has read."""
    limits, dtype = Limits.of(quantizer), view.data.dtype
    if limits.levels != 2**dtype.bits or view.block_size or limits.block_size:
        return False
    grid = limits.input_grid(integer_range(dtype)[0])
    real = view.output.dtype.numpy
    return np.array_equal(grid.zero_point, view.zero_point) and np.array_equal(
        grid.scale.astype(real), view.scale.astype(real)
    )


def keep_pairs_apart(view: Dequantization, users: list[Node]) -> None:
    """Decline to put a view right before these users, if two different Q/DQ pairs would meet.

    onnxruntime merges such pairs into one, which changes the values.
    """
    if view.data.produced_by(*QUANTIZERS) and any(
        user.op != FAKE_QUANTIZE or not restores_integers(view, user)
        for user in users
        if user.op in QUANTIZERS
    ):
        raise Decline("two quantizers would meet")


def keeps_size(node: Node, axis: int) -> bool:
    """Whether a Resize leaves this axis as it is."""
    before, after = node.operands[0].shape, node.output.shape
    if before is None or after is None or before[axis] != after[axis]:
        return False
    if (scales := node.floats("scales")) is None:
        return False
    if not scales:
        return node.attrs.string("keep_aspect_ratio_policy", "stretch") == "stretch"
    axes = node.attrs.ints("axes", range(len(before)))
    return all(s == 1 for a, s in zip(axes, scales, strict=True) if a % len(before) == axis)


def check_resize(node: Node, view: Dequantization) -> None:
    if node.attrs.string("coordinate_transformation_mode", "") == "tf_crop_and_resize":
        raise Decline("it may extrapolate")
    check_axis(view.axis is None or keeps_size(node, view.axis))
