"""What the weighted operators look like, and their forms on integers."""

from __future__ import annotations

from collections.abc import Collection

from graphmill.ir import Dim, DType, Node, Value
from graphmill.ir.builder import Builder
from graphmill.ir.fake_quantize import FAKE_QUANTIZE
from graphmill.passes.low_precision.toolkit.limits import Limits

QUANTIZERS = (FAKE_QUANTIZE, "QuantizeLinear")
WEIGHTED_OPS = ("Conv", "ConvTranspose", "Gemm", "MatMul")


def weight_axis(node: Node) -> int | None:
    """The axis of the second input that gives the output channels. A vector has none."""
    if node.op == "MatMul":
        rank = node.operands[1].rank or 0
        return rank - 1 if rank > 1 else None
    if node.op == "Gemm":
        return 0 if node.attrs.int("transB") else 1
    return 1 if node.op == "ConvTranspose" else 0


def get_groups_count(node: Node) -> int:
    if node.op not in ("Conv", "ConvTranspose", "ConvInteger", "QLinearConv"):
        raise ValueError(f"{node.op} has no groups")
    return node.attrs.int("group", 1)


def get_input_channels_count(node: Node) -> int | None:
    """Dimension 1 of the input. Where that is symbolic, a convolution's weights tell."""
    count = _size(node.operands[0], 1)
    if count is not None or node.op not in ("Conv", "ConvTranspose"):
        return count
    if node.op == "ConvTranspose":
        return _size(node.operands[1], 0)
    per_group = _size(node.operands[1], 1)
    return None if per_group is None else per_group * get_groups_count(node)


def get_output_channels_count(node: Node) -> int | None:
    axis = weight_axis(node)
    count = None if axis is None else _size(node.operands[1], axis)
    return count * get_groups_count(node) if count and node.op == "ConvTranspose" else count


def get_parents_recursively_except_types(
    node: Node, ops: Collection[str], port: int | None = None
) -> list[Node]:
    """The nearest producers of one input or of all, looking through these operators."""
    pending = list(reversed(node.inputs if port is None else node.inputs[port : port + 1]))
    seen: dict[Node, None] = {}
    while pending:
        value = pending.pop()
        if value is not None and (parent := value.producer) and parent not in seen:
            seen[parent] = None
            if parent.op in ops:
                pending += reversed(parent.inputs)
    return [parent for parent in seen if parent.op not in ops]


def set_out_data_precision(m: Builder, value: Value, dtype: DType) -> Value:
    """Stage the value in a type that holds it: through its producer's `to`, or a Cast."""
    if value.dtype is dtype:
        return value
    if (node := value.produced_by(FAKE_QUANTIZE)) and dtype.is_integer:
        return Limits.of(node).stage(m, node.operands[0], to=dtype, like=node)
    if (node := value.produced_by("Cast")) and _is_exact(node):
        return set_out_data_precision(m, node.operands[0], dtype)
    return m.op.Cast(value, to=int(dtype))


def set_out_data_precision_for_type_relaxed(
    m: Builder,
    node: Node,
    x: Value,
    w: Value,
    x_zero_point: Value | None = None,
    w_zero_point: Value | None = None,
) -> Value | None:
    """Stage a Conv or MatMul on these integers, without its bias. The result is int32."""
    if node.op not in ("Conv", "MatMul"):
        return None
    return m.node(f"{node.op}Integer", x, w, x_zero_point, w_zero_point, **node.attrs).output


def _is_exact(cast: Node) -> bool:
    source, target = cast.operands[0].dtype, cast.output.dtype
    return source.is_integer and source.bits <= 16 and target in (DType.FLOAT, DType.DOUBLE)


def _size(value: Value, axis: int) -> int | None:
    size: Dim | None = value.shape[axis] if value.shape and axis < len(value.shape) else None
    return size if isinstance(size, int) else None
