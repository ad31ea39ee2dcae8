"""What onnxruntime does to a quantized graph when it loads it, and how to keep it from harm."""

from __future__ import annotations

import numpy as np

from graphmill.ir import Const, DType, Node, Value
from graphmill.ir.builder import Builder
from graphmill.passes.low_precision.lowering.edits import feed
from graphmill.passes.low_precision.lowering.units import Unit, dequantized
from graphmill.passes.low_precision.saturation import PAIR_BOUND, can_saturate
from graphmill.passes.low_precision.toolkit.dequantization import (
    linear_parameters,
    make_dequantization,
)
from graphmill.passes.low_precision.toolkit.layers import get_output_channels_count

_CROSSED = frozenset(
    {"Reshape", "Transpose", "Squeeze", "Unsqueeze", "Slice", "MaxPool", "Identity", "Dropout"}
)
"""The runtime removes these, or copies a neighbouring quantization to their other side."""
_ABSORBED = _CROSSED | {"Add", "Mul", "BatchNormalization", "Relu", "Clip"}
"""What may vanish between a product and a quantizer."""
_GEMM_ACTIVATIONS = frozenset(
    {"Relu", "LeakyRelu", "ThresholdedRelu", "Elu", "Selu", "Softplus"}
    | {"Sigmoid", "HardSigmoid", "Tanh", "Softsign"}
)
_SCALAR_KERNELS = ("AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid", "Softmax", "Where")
"""The runtime fuses their units without a look at the shapes of the scales."""
_WEIGHT_PORTS = {"MatMulInteger": 1, "QLinearConv": 3, "QLinearMatMul": 3}


def prevent_fusion(node: Node) -> bool:
    """Keep a node from being fused with the dequantization of its input. True if it had one."""
    if not _spell_out(node, 0):
        return False
    if node.op in ("Gemm", "MatMul"):  # Else it would become MatMulNBits, which rounds its input.
        _spell_out(node, 1)
    return True


def would_quantize_weights(node: Node) -> bool:
    """Whether a product has float weights and a quantizer behind it.

    If its input is dequantized too, the runtime quantizes those weights by itself.
    """
    if _source(node, 1).produced_by("DequantizeLinear"):
        return False
    return _next_quantizer(node) is not None


def prevent_fusion_per_axis(node: Node) -> bool:
    """Keep a unit with parameters per axis from a kernel that takes scalars. True if it was one.

    Most of those kernels would fail, and Softmax would give wrong numbers.
    """
    if node.op not in _SCALAR_KERNELS or (quantizer := _next_quantizer(node)) is None:
        return False
    ports = (1, 2) if node.op == "Where" else (0,)
    views = [_source(node, port).produced_by("DequantizeLinear") for port in ports]
    if all(other.operands[1].shape in ((), (1,)) for other in (*views, quantizer) if other):
        return False
    changed = False
    for port in ports:
        changed |= _spell_out(node, port)
    return changed


def shield_from_sum(unit: Unit) -> bool:
    """Give a product of matrices a bias of zeros, if another term is added to it. True if so.

    The runtime would take that term for the bias, and make a float Gemm of both.
    """
    node, channels = unit.node, get_output_channels_count(unit.node)
    user = node.output.only_user if len(node.output.uses) == 1 else None
    if unit.bias is not None or user is None or user.op not in ("Add", "Sum") or not channels:
        return False
    m = Builder(node.graph)
    zeros = m.const(np.zeros(channels), like=DType.FLOAT)
    if node.op == "Gemm" and user.op == "Sum":
        feed(m, node, 2, zeros)
    elif node.op == "MatMul" and user.op == "Add" and unit.x.data.rank == unit.w.data.rank == 2:
        feed(m, user, user.inputs.index(node.output), m.op.Add(node.output, zeros))
    else:
        return False
    return True


def would_join_activation(unit: Unit) -> bool:
    """Whether, without a quantizer, the runtime makes a float Gemm of it and its activation."""
    is_gemm = unit.node.op == "Gemm" or (unit.node.op == "MatMul" and unit.bias is not None)
    user = unit.nodes[-1].output.only_user
    return is_gemm and unit.x.data.rank == 2 and user is not None and user.op in _GEMM_ACTIVATIONS


def would_merge_pairs(quantizer: Node) -> bool:
    """Whether this starts the second of two different pairs, which the runtime would make one."""
    first, second = dequantized(quantizer.operands[0]), linear_parameters(quantizer)
    return (
        first is not None
        and second is not None
        and first.data.produced_by("QuantizeLinear") is not None
        and first.data.dtype is quantizer.output.dtype
        and any(user.op == "DequantizeLinear" for user in quantizer.output.users)
        and not first.has_parameters_of(second)
    )


def becomes_unsigned(integers: Value) -> bool:
    """Whether x86 kernels get these as uint8. The runtime converts int8 within a lone pair."""
    if integers.dtype is DType.UINT8:
        return True
    user = integers.only_user
    return (
        integers.produced_by("QuantizeLinear") is not None
        and user is not None
        and user.op == "DequantizeLinear"
        and len(user.output.uses) + user.output.is_output == 1
    )


def saturating_weights(node: Node) -> tuple[Const, Node] | None:
    """The int8 weights with which a product could saturate, and the node that reads them."""
    if node.op in _WEIGHT_PORTS:
        weights = node.operands[_WEIGHT_PORTS[node.op]]
        if node.operands[0].dtype is not DType.UINT8 or not isinstance(weights, Const):
            return None
        return (weights, node) if can_saturate(node, weights.array()) else None
    if node.op not in ("Conv", "Gemm", "MatMul"):
        return None
    x, reader = (_source(node, port).produced_by("DequantizeLinear") for port in (0, 1))
    if x is None or reader is None or x.operands[0].dtype.bits != 8:
        return None
    weights = reader.operands[0]
    if not isinstance(weights, Const) or weights.dtype is not DType.INT8:
        return None
    array = weights.array()
    if reader.output is node.inputs[1]:
        return (weights, reader) if can_saturate(node, array) else None
    # They are rearranged on their way, so any two may meet.
    peak = max(int(array.max(initial=0)), -int(array.min(initial=0)))
    return (weights, reader) if 2 * peak > PAIR_BOUND else None


def _next_quantizer(node: Node) -> Node | None:
    user = node.output.only_user
    while user and user.op in _ABSORBED:
        user = user.output.only_user
    return user if user and user.op == "QuantizeLinear" else None


def _spell_out(node: Node, port: int) -> bool:
    """Write the DequantizeLinear that reaches a port as Cast, Sub and Mul, which nothing fuses."""
    reader, port = _first_reader(node, port)
    if (view := dequantized(reader.operands[port])) is None or view.data.dtype.bits < 8:
        return False
    m = Builder(reader.graph)
    spelled = make_dequantization(
        m,
        view.data,
        view.scale,
        view.zero_point,
        dtype=view.output.dtype,
        spelled_out=True,
        block_axis=view.block_axis,
        block_size=view.block_size,
    )
    feed(m, reader, port, spelled)
    return True


def _first_reader(node: Node, port: int) -> tuple[Node, int]:
    """The first of the operators on the way to a port that a dequantization can cross."""
    while earlier := node.operands[port].produced_by(*_CROSSED):
        node, port = earlier, 0
    return node, port


def _source(node: Node, port: int) -> Value:
    reader, port = _first_reader(node, port)
    return reader.operands[port]
