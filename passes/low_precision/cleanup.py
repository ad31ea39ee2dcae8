"""What is left to simplify around quantizers once their dequantizations have moved."""

import numpy as np

from graphmill.ir import Const, DType, Node, Value
from graphmill.ir.fake_quantize import FAKE_QUANTIZE
from graphmill.ir.inference import is_never_empty
from graphmill.passes import Decline, GraphRewrite, Match, op, p, register, rule
from graphmill.passes.low_precision.moving.conditions import (
    ACTIVATION,
    is_activation,
    movable_view,
    per_tensor,
)
from graphmill.passes.low_precision.moving.monotone import clip_bounds, clip_integers
from graphmill.passes.low_precision.toolkit.attributes import is_disabled
from graphmill.passes.low_precision.toolkit.constants import local_const, varying_axes
from graphmill.passes.low_precision.toolkit.dequantization import (
    fits_one_node,
    get_dequantization,
    make_dequantization,
    normalize_dequantization,
)
from graphmill.passes.low_precision.toolkit.limits import Limits, quantizer_type, types_for
from graphmill.passes.low_precision.toolkit.moves import rebuild, suits_kernels
from graphmill.passes.low_precision.toolkit.quantizers import (
    decompose_fake_quantize,
    fold_fake_quantize,
    is_quantize_supported,
)

_FQ = op[FAKE_QUANTIZE]
_SHARED_RULES = ("eliminate-dq-q", "clip-quantize", "mul-fq", "add-fq", "fq-mul")


@register
class CleanUpQuantization(GraphRewrite):
    """Merge what stands next to quantizers into them, so that integer kernels find their units."""

    def __init__(self) -> None:
        self.add_rules_in(__name__)
        super().__init__(_SHARED_RULES)


def _gives_integers(value: Value) -> bool:
    return value.dtype.is_integer


def _is_parameter(value: Value) -> bool:
    """Of an activation. Those of weights are stored in a narrow type to save room."""
    views = [get_dequantization(user.output) for user in value.users if user.op in ("Sub", "Mul")]
    return any(view.is_low_precision and not isinstance(view.data, Const) for view in views)


@rule(op.Cast(p.c.where(lambda c: isinstance(c, Const))).where(_is_parameter), may_grow=True)
def fold_parameter_cast(m: Match, c: Const) -> Value:
    """A Cast of a constant scale or zero point -> a constant"""
    return m.const(c.f64(), like=m.root.output.dtype)


def _could_be_one_node(value: Value) -> bool:
    view = get_dequantization(value)
    if not view.is_low_precision or not fits_one_node(view, value.dtype, value.graph.header.opset):
        return False
    if not isinstance(view.data, Const):
        return suits_kernels(view)
    # Written out, weights are expanded once on loading. That is best unless a kernel takes them.
    return all(
        user.op in ("Conv", "Gemm", "MatMul") and is_activation(user.operands[0])
        for user in value.users
    ) and bool(value.users)


@rule(op.Mul(...).where(_could_be_one_node), may_grow=True)
def join_dequantization(m: Match) -> Value | Decline:
    """Cast, Sub and Mul of integers -> DequantizeLinear"""
    if is_disabled(m.root):
        return Decline("the operator must read floats")
    view = get_dequantization(m.root.output)
    return make_dequantization(m, view.data, view.scale, view.zero_point, dtype=view.output.dtype)


@rule(_FQ(p.w.where(lambda w: isinstance(w, Const)), ...), may_grow=True)
def fold_quantized_constant(m: Match) -> Value | Decline:
    """FakeQuantize(constant) -> integers, and their dequantization"""
    node, limits = m.root, Limits.of(m.root)
    if quantizer_type(node) and (integers := fold_fake_quantize(m, node)):
        return integers
    parts = decompose_fake_quantize(m, node, limits.natural_type() or types_for(limits.levels)[0])
    return parts[1].output if parts else Decline("no integer type holds its levels")


@rule(_FQ(p.x, ...).named("fq").single_use() - p.c, may_grow=True)
def subtract_into_quantizer(m: Match, fq: Node, x: Value, c: Const) -> Value | Decline:
    """FakeQuantize(x) - c -> its output limits take c"""
    operands, limits = normalize_dequantization(m.root), Limits.of(fq)
    if (
        operands is None
        or limits.block_size
        or varying_axes(operands[1]) not in ([], [limits.axis])
    ):
        return Decline("the constant is not on the quantizer's axis")
    shifted = limits.with_output(limits.output_low - operands[1], limits.output_high - operands[1])
    if not is_quantize_supported(fq, shifted):
        return Decline("the limits would leave the grid")
    return shifted.stage(m, x, like=fq)


@rule(_FQ(op["Relu", "Clip"](p.x).named("clip"), ...).where(_gives_integers))
def clip_behind_quantizer(m: Match, clip: Node, x: Value) -> Value | Decline:
    """quantize(Clip(x)) -> Clip(quantize(x)), unless the quantizer implies the bounds

    Rounding keeps the order, so this is exact. It restores the unit of the operator before.
    """
    limits = Limits.of(m.root)
    if not is_quantize_supported(m.root):
        return Decline("the limits would leave the grid")
    grid, ends = limits.input_grid(limits.output_low), (limits.output_low, limits.output_high)
    real = x.dtype.numpy
    steps = (np.array(bound, real) / grid.scale.astype(real) for bound in clip_bounds(clip))
    low, high = (np.clip(np.rint(step) + grid.zero_point, *ends) for step in steps)
    if np.all(low == ends[0]) and np.all(high == ends[1]):
        return Decline("the quantizer implies the bounds")
    if np.ptp(low) or np.ptp(high):
        return Decline("the parameters are not per tensor")
    if clip.output.only_user is None:
        return Decline("clip has another user")
    return clip_integers(m, rebuild(m, m.root, [x]).output, low.min(), high.min())


def _is_quantized_next(value: Value) -> bool:
    return value.only_user is not None and value.only_user.op == FAKE_QUANTIZE


@rule((ACTIVATION * p.c).where(_is_quantized_next), enabled=False, may_grow=True)
def multiply_to_group_convolution(m: Match, x: Value, c: Const) -> Value | Decline:
    """dequantize(q) * c -> a depthwise 1x1 Conv of weights -1 and 1, which runs on integers"""
    per_tensor(movable_view(m.root, m.root.operands.index(x)))
    operands = normalize_dequantization(m.root)
    if x.rank not in (4, 5) or operands is None or varying_axes(operands[1]) != [1]:
        return Decline("the factor is not per channel of an image or volume")
    if not all(is_never_empty(size, m.graph.header) for size in (x.shape or ())[2:]):
        return Decline("the image may be empty")  # A Conv rejects that.
    factor = operands[1].swapaxes(0, 1)
    signs = local_const(m, np.sign(factor), DType.INT8)
    weights = make_dequantization(m, signs, np.where(factor, np.abs(factor), 1), dtype=x.dtype)
    return m.op.Conv(x, weights, group=len(factor))
