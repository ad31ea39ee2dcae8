"""Whether a Conv, Gemm or MatMul can run on integers, and with which parameters."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from graphmill.ir import Array, Const, DType, Node, Value
from graphmill.passes.framework.match import Floats
from graphmill.passes.low_precision.toolkit.constants import to_scalar_if_possible
from graphmill.passes.low_precision.toolkit.dequantization import (
    Dequantization,
    create_empty_values,
    get_dequantization,
    linear_parameters,
)
from graphmill.passes.low_precision.toolkit.layers import get_output_channels_count, weight_axis

_ACCUMULATOR_LIMIT = 2**31
_WIDEST_STEP = 255
"""How far an 8-bit integer can be from its zero point."""


class StaysFloat(Exception):
    """Why a node does not run on integers."""


class MustStayFloat(StaysFloat):
    """The same, where onnxruntime would fuse it all the same, and fail or give wrong numbers."""


@dataclass(frozen=True, eq=False)
class Unit:
    """A product of two dequantized 8-bit tensors, with Gemm's alpha in the weights' scale."""

    nodes: tuple[Node, ...]
    """The product, and behind a MatMul the Add of its bias."""
    x: Dequantization
    w: Dequantization
    scale: Floats
    """That of the sums, as float32 has it: a scalar, or one for each output channel."""
    bias: Array | None
    """In int32, on that scale."""

    @property
    def node(self) -> Node:
        return self.nodes[0]


def dequantized(value: Value) -> Dequantization | None:
    """The view of a DequantizeLinear with constant parameters, in whichever graph it stands."""
    node = value.produced_by("DequantizeLinear")
    return linear_parameters(node) if node else None


def find_unit(node: Node) -> Unit:
    """Raises StaysFloat."""
    x, w = _operands(node)
    if x.axis is not None:
        raise MustStayFloat("the input is not quantized per tensor")
    if w.axis is not None and not _is_per_channel(node, w):
        raise MustStayFloat("the weights' scales are not per output channel")
    if (alpha := node.attrs.float("alpha", 1.0)) != 1:
        w = replace(w, scale=_as_float32(w.scale * alpha))
    scale = to_scalar_if_possible(_as_float32(x.scale * w.scale).ravel())
    nodes, bias = _bias(node, w)
    with np.errstate(all="ignore"):
        steps = np.zeros(()) if bias is None else np.rint(bias / scale)
    if not _fits_accumulator(node, w, np.abs(steps)):
        raise MustStayFloat("the sum could overflow int32")
    return Unit(nodes, x, w, scale, None if bias is None else steps.astype(np.int32))


def find_quantizer(unit: Unit) -> Dequantization | None:
    """The QuantizeLinear that alone reads a unit, behind a Relu or Clip that it implies.

    Its `nodes` are those, and its data is the unit's result.
    """
    result = unit.nodes[-1].output
    nodes = [result.only_user]
    if nodes[0] and nodes[0].op in ("Relu", "Clip") and nodes[0].inputs[0] is result:
        nodes.append(nodes[0].output.only_user)
    if (last := nodes[-1]) is None or last.op != "QuantizeLinear":
        return None
    view = linear_parameters(last)
    if view is None or view.axis is not None or last.output.dtype is not unit.x.data.dtype:
        raise MustStayFloat("the output is not quantized per tensor, in the input's type")
    if (first := nodes[0]) and first is not last and not _implies(last, view, first):
        return None
    return replace(view, data=result, nodes=tuple(filter(None, nodes)))


def _operands(node: Node) -> tuple[Dequantization, Dequantization]:
    x, w = dequantized(node.operands[0]), dequantized(node.operands[1])
    if x is None:
        raise StaysFloat("the input is not quantized")
    if w is None:
        raise StaysFloat("the weights are not quantized")
    if node.op == "ConvTranspose":
        raise StaysFloat("ONNX has no ConvTranspose on integers")
    if x.data.dtype.bits != 8 or w.data.dtype.bits != 8:
        raise StaysFloat("the integers do not have 8 bits")
    if node.output.dtype is not DType.FLOAT:
        raise StaysFloat("the scales are not float32")
    return x, w


def _is_per_channel(node: Node, w: Dequantization) -> bool:
    is_stack = node.op == "MatMul" and w.data.rank != 2
    return w.axis == weight_axis(node) and not (w.block_size or is_stack)


def _bias(node: Node, w: Dequantization) -> tuple[tuple[Node, ...], Floats | None]:
    channels = get_output_channels_count(node)
    if node.op != "MatMul":
        if (value := node.input(2)) is None:
            return (node,), None
        if (bias := _per_channel(value, channels, rank=2)) is None:
            raise MustStayFloat("the bias is not a constant for each output channel")
        return (node,), bias * node.attrs.float("beta", 1.0)
    add = node.output.only_user
    if add and add.op == "Add" and (isinstance(w.data, Const) or w.data.rank == 2):
        other = add.operands[add.operands[0] is node.output]
        if (bias := _per_channel(other, channels, rank=node.output.rank or 1)) is not None:
            return (node, add), bias
    return (node,), None


def _per_channel(value: Value, channels: int | None, rank: int) -> Floats | None:
    """The numbers of a constant, dequantized or not, that varies along its last axis only."""
    view = dequantized(value) or get_dequantization(value)
    data = view.data
    if not isinstance(data, Const) or not channels or view.block_size or data.rank > rank:
        return None
    if data.size not in (1, channels) or math.prod(data.shape[:-1]) != 1:
        return None
    zero_point, scale = create_empty_values(view)
    return np.broadcast_to(((data.f64() - zero_point) * scale).ravel(), channels)


def _fits_accumulator(node: Node, w: Dequantization, bias: Floats) -> bool:
    shape, axis = w.data.shape or (), weight_axis(node)
    if node.op == "Conv":
        summed = tuple(range(1, len(shape)))
    else:
        summed = (1,) if node.op == "Gemm" and axis == 0 else (max(len(shape) - 2, 0),)
    # A size that only a run can tell would have to exceed 33,025 to matter.
    count = math.prod(n for at, n in enumerate(shape) if at in summed and isinstance(n, int))
    if np.all(_WIDEST_STEP**2 * count + bias < _ACCUMULATOR_LIMIT):
        return True
    if not isinstance(w.data, Const):
        return False
    centred = w.data.array().astype(np.int16) - w.zero_point.astype(np.int16)
    sums = np.abs(centred).sum(summed, dtype=np.int64)
    return bool(np.all(_WIDEST_STEP * sums + bias < _ACCUMULATOR_LIMIT))


def _implies(quantizer: Node, view: Dequantization, activation: Node) -> bool:
    """Whether the quantizer's saturation cuts off all that the activation does."""
    low = (0.0,) if activation.op == "Relu" else activation.floats("min", [-math.inf])
    high = activation.floats("max", [math.inf])
    if not low or not high or view.scale <= 0:
        return False
    with np.errstate(over="ignore"):
        ends = np.rint(np.array([*low, *high], np.float32) / view.scale.astype(np.float32))
    qmin, qmax = quantizer.output.dtype.limits
    return bool(ends[0] + view.zero_point <= qmin and ends[1] + view.zero_point >= qmax)


def _as_float32(numbers: Floats) -> Floats:
    return np.asarray(numbers).astype(np.float32).astype(np.float64)
