"""One view of `(float(q) - z) * s`, whether that is a DequantizeLinear or Cast, Sub and Mul."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike

from graphmill.ir import Array, Const, DType, Node, Value
from graphmill.ir.builder import Builder, NotExpressible
from graphmill.ir.fake_quantize import FAKE_QUANTIZE
from graphmill.passes.framework.match import Floats
from graphmill.passes.low_precision.toolkit.constants import (
    check_constant_value_precision,
    expand_blocks,
    is_zero,
    local_const,
    round_constant,
    to_scalar_if_possible,
    varying_axes,
    with_rank,
)
from graphmill.passes.low_precision.toolkit.layers import set_out_data_precision
from graphmill.passes.low_precision.toolkit.limits import (
    QUANTIZED_TYPES,
    Limits,
    first_opset,
    integer_range,
    quantizer_type,
    types_for,
)


@dataclass(frozen=True, eq=False)
class Dequantization:
    """Each parameter is a scalar if its elements are equal, and else has the data's rank.

    An absent scale is 1, and an absent zero point 0.
    """

    data: Value
    scale: Floats = field(default_factory=lambda: np.ones(()))
    zero_point: Floats = field(default_factory=lambda: np.zeros(()))
    nodes: tuple[Node, ...] = ()
    """From the data to the output."""
    block_axis: int = 0
    block_size: int = 0

    @property
    def output(self) -> Value:
        return self.nodes[-1].output if self.nodes else self.data

    @property
    def axis(self) -> int | None:
        """The axis of the blocks, or else that along which a parameter varies. None per tensor."""
        axes = varying_axes(self.scale, self.zero_point)
        return self.block_axis if axes and self.block_size else next(iter(axes), None)

    @property
    def is_empty(self) -> bool:
        return not self.nodes

    @property
    def is_shared(self) -> bool:
        """Whether the result of any of the nodes has several uses, the interface included."""
        return any(len(node.output.uses) + node.output.is_output > 1 for node in self.nodes)

    @property
    def is_low_precision(self) -> bool:
        return self.data.dtype in QUANTIZED_TYPES

    @property
    def is_spelled_out(self) -> bool:
        return bool(self.nodes) and self.nodes[0].op != "DequantizeLinear"

    def has_parameters_of(self, other: Dequantization) -> bool:
        return (
            (self.axis, self.block_size) == (other.axis, other.block_size)
            and np.array_equal(self.scale, other.scale)
            and np.array_equal(self.zero_point, other.zero_point)
        )


def get_dequantization(source: Value | Node, port: int = 0) -> Dequantization:
    """The view that ends at a value, or at a node's input in its own graph. It may be empty."""
    value = source if isinstance(source, Value) else source.inputs[port]
    if value is None:
        raise ValueError(f"input {port} is left out")
    view = Dequantization(value)
    if value.graph is not source.graph:
        return view
    if node := value.produced_by("DequantizeLinear"):
        return linear_parameters(node) or view
    for op in ("Mul", "Sub", "Cast"):
        node = view.data.produced_by(op)
        if node and node.graph is value.graph:
            view = _prepend(node, view) or view
    return view


def get_dequantization_below(value: Value, *, cast_required: bool = False) -> Dequantization:
    """The view that starts at a value, which like each inner link has one consumer."""
    view = Dequantization(value)
    if (node := value.only_user) and node.op == "DequantizeLinear" and node.inputs[0] is value:
        return linear_parameters(node) or view
    for op in ("Cast", "Sub", "Mul"):
        node = view.output.only_user
        longer = _prepend(node, Dequantization(node.output)) if node and node.op == op else None
        for earlier in reversed(view.nodes):
            longer = longer and _prepend(earlier, longer)
        if longer and longer.data is value:
            view = longer
        elif op == "Cast" and cast_required:
            break
    return view


def linear_parameters(node: Node) -> Dequantization | None:
    """The constant parameters of a DequantizeLinear or QuantizeLinear with an integer type."""
    data, scale, zero_point = node.operands[0], node.input(1), node.input(2)
    integers = node.output if node.op == "QuantizeLinear" else data
    if not isinstance(scale, Const) or not isinstance(zero_point, Const | None):
        return None
    if not integers.dtype.is_integer or not scale.size:
        return None
    s, z = scale.f64(), zero_point.f64() if zero_point else np.zeros(())
    s, z = to_scalar_if_possible(s), to_scalar_if_possible(z)
    if not s.ndim and not z.ndim:
        return Dequantization(data, s, z, (node,))
    if not data.rank:
        return None
    axis = node.attrs.int("axis", 1) % data.rank
    if block_size := node.attrs.int("block_size", 0):
        return Dequantization(data, s, z, (node,), axis, block_size)
    s, z = (normalize_dequantization_shape(constant, data.rank, axis) for constant in (s, z))
    return Dequantization(data, s, z, (node,))


def make_dequantization(
    m: Builder,
    data: Value,
    scale: ArrayLike,
    zero_point: ArrayLike = 0,
    *,
    dtype: DType = DType.FLOAT,
    spelled_out: bool = False,
    block_axis: int = 0,
    block_size: int = 0,
) -> Value:
    """Stage `(data - zero_point) * scale` in the float type `dtype`.

    It is a DequantizeLinear where one can say it. The parameters broadcast against the data, or
    are blocked.
    """
    s, z = (
        normalize_dequantization_shape(np.asarray(constant, np.float64), data.rank or 0)
        for constant in (scale, zero_point)
    )
    view = Dequantization(data, s, z, (), block_axis, block_size)
    if not spelled_out and fits_one_node(view, dtype, m.graph.header.opset):
        return stage_linear(m, "DequantizeLinear", view, data.dtype, dtype)
    z, s = _unblocked(view)
    value = set_out_data_precision(m, data, dtype)
    if not is_zero(z):
        value = m.op.Sub(value, m.const(z, like=dtype))
    return value if np.all(s == 1) else m.op.Mul(value, m.const(s, like=dtype))


def fits_one_node(view: Dequantization, dtype: DType, opset: int) -> bool:
    """Whether a DequantizeLinear of this opset can say the view, with a result of this type."""
    per_axis = view.axis is not None
    blocked = per_axis and view.block_size > 0
    first = first_opset(view.data.dtype, dtype, per_axis=per_axis, blocked=blocked)
    if first is None or opset < first or optimize_subtract(view) is None:
        return False
    if view.data.dtype is DType.INT32 and view.zero_point.any():
        return False
    if per_axis and view.data.rank is None:
        return False
    return blocked or len(varying_axes(view.scale, view.zero_point)) <= 1


def stage_linear(m: Builder, op: str, view: Dequantization, integer: DType, real: DType) -> Value:
    """Stage a QuantizeLinear or DequantizeLinear of the view's data, with its parameters."""
    z, s = create_empty_values(view)
    blocked = view.block_size and view.axis is not None
    if view.axis is not None and not blocked:
        z, s = z.ravel(), s.ravel()
    # onnxruntime fuses more where the zero point is written, but int32 has none.
    zero_point = None if integer is DType.INT32 else local_const(m, round_constant(z, integer))
    inputs = view.data, local_const(m, s, real), zero_point
    return m.node(
        op, *inputs, axis=view.axis, block_size=view.block_size if blocked else None
    ).output


def normalize_dequantization(node: Node) -> tuple[Value, Floats] | None:
    """The data and the constant of a Mul, Add, Sub or Div. `c - x` and `c / x` have none.

    The constant may stand behind a Cast, and provably does not enlarge the data.
    """
    left, right = node.operands
    for data, operand in [(left, right), (right, left)][: 2 if node.op in ("Mul", "Add") else 1]:
        constant = _constant(operand)
        if constant is not None and data.dtype.is_float and _fits_into(constant.shape, data):
            array = constant.array().astype(operand.dtype.numpy, copy=False)
            return data, normalize_dequantization_shape(array.astype(np.float64), data.rank or 0)
    return None


def normalize_dequantization_shape(constant: Floats, rank: int, axis: int | None = None) -> Floats:
    """Give a parameter the data's rank: by leading 1s, or a vector along `axis`. Scalars stay."""
    constant = to_scalar_if_possible(constant)
    if axis is None or not constant.ndim:
        return with_rank(constant, rank)
    return constant.reshape([-1 if other == axis % rank else 1 for other in range(rank)])


def create_empty_values(view: Dequantization) -> tuple[Floats, Floats]:
    """The zero point and the scale in one shape, with 0 and 1 for absent parts."""
    zero_point, scale = np.broadcast_arrays(view.zero_point, view.scale)
    return zero_point, scale


def fold_dequantization(m: Builder, view: Dequantization) -> Const | None:
    """Stage the float value of a view of a constant. Weights would grow by it."""
    if not isinstance(view.data, Const):
        return None
    zero_point, scale = _unblocked(view)
    return m.const((view.data.f64() - zero_point) * scale, like=view.output.dtype)


def optimize_subtract(view: Dequantization) -> Array | None:
    """The zero point in the data's integer type, if that holds it."""
    dtype = view.data.dtype
    if not dtype.is_integer or not check_constant_value_precision(view.zero_point, dtype):
        return None
    return round_constant(view.zero_point, dtype)


def check_zero_point(source: Dequantization | Node, dtype: DType | None = None) -> bool:
    """Whether integer kernels take the zero point of a view, or of a FakeQuantize in a type."""
    if isinstance(source, Dequantization):
        return is_zero(source.zero_point) or optimize_subtract(source) is not None
    limits = Limits.of(source)
    dtype = dtype or quantizer_type(source) or types_for(limits.levels)[0]
    zero_point = limits.output_grid(integer_range(dtype, limits.levels)[0]).zero_point
    varies = limits.output_low != limits.output_high
    return check_constant_value_precision(np.where(varies, zero_point, 0), dtype)


def are_quantize_and_dequantize_supported_for_multiply(node: Node) -> bool:
    """Whether this Mul or DequantizeLinear ends a view of an integer constant or a quantizer."""
    if node.op not in ("Mul", "DequantizeLinear"):
        return False
    view = get_dequantization(node.output)
    if view.is_empty or not view.data.dtype.is_integer:
        return False
    quantizer = view.data.produced_by("QuantizeLinear", FAKE_QUANTIZE)
    return isinstance(view.data, Const) or quantizer is not None


def are_quantize_and_dequantize_supported_for_subtract(node: Node) -> bool:
    """The same for a Sub, whose only consumer is such a Mul."""
    user = node.output.only_user if node.op == "Sub" else None
    return (
        user is not None
        and are_quantize_and_dequantize_supported_for_multiply(user)
        and node in get_dequantization(user.output).nodes
    )


def _prepend(node: Node, view: Dequantization) -> Dequantization | None:
    nodes = (node, *view.nodes)
    if node.op == "Cast":
        data = node.operands[0]
        converts = data.dtype.is_integer and node.output.dtype.is_float
        return replace(view, data=data, nodes=nodes) if converts else None
    if (operands := normalize_dequantization(node)) is None:
        return None
    data, constant = operands
    if len(varying_axes(constant, view.scale)) > 1:
        return None
    if node.op == "Mul":
        return replace(view, data=data, scale=constant, nodes=nodes)
    return replace(view, data=data, zero_point=constant, nodes=nodes)


def _constant(value: Value) -> Const | None:
    source = cast.operands[0] if (cast := value.produced_by("Cast")) else value
    numeric = source.dtype.is_float or source.dtype.is_integer
    return source if isinstance(source, Const) and numeric and source.size else None


def _fits_into(shape: tuple[int, ...], data: Value) -> bool:
    if data.shape is None or len(shape) > len(data.shape):
        return not shape
    return all(size in (1, dim) for size, dim in zip(shape[::-1], data.shape[::-1], strict=False))


def _unblocked(view: Dequantization) -> tuple[Floats, Floats]:
    if not view.block_size or view.axis is None:
        return view.zero_point, view.scale
    size = view.data.shape[view.axis] if view.data.shape else None
    if not isinstance(size, int):
        raise NotExpressible("blocks lie on a dynamic axis")
    z, s = (
        expand_blocks(c, view.axis, view.block_size, size) for c in (view.zero_point, view.scale)
    )
    return z, s
