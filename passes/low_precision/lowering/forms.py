"""The three ways to write a unit."""

from __future__ import annotations

import numpy as np

from graphmill.ir import Array, Const, DType, Node, Value
from graphmill.ir.builder import Builder
from graphmill.passes.framework.context import PassContext
from graphmill.passes.low_precision.lowering.edits import feed, supersede
from graphmill.passes.low_precision.lowering.units import Unit, dequantized
from graphmill.passes.low_precision.toolkit.constants import local_const, round_constant
from graphmill.passes.low_precision.toolkit.dequantization import (
    Dequantization,
    create_empty_values,
    make_dequantization,
)
from graphmill.passes.low_precision.toolkit.layers import set_out_data_precision_for_type_relaxed


def write_qdq(unit: Unit, quantizer: Dequantization | None) -> bool:
    """Give the float operator the inputs with which onnxruntime fuses it. True if it had others."""
    node, m = unit.node, Builder(unit.node.graph)
    ports = [(node, 0, unit.x), (node, 1, unit.w)]
    if unit.bias is not None:
        adder = unit.nodes[-1]
        port = 2 if adder is node else int(adder.inputs[0] is node.output)
        ports.append((adder, port, Dequantization(_bias(m, adder, port, unit.bias), unit.scale)))
    wrong = [(user, port, view) for user, port, view in ports if not _reads(user, port, view)]
    for user, port, view in reversed(wrong):  # The bias is staged, so it has to go first.
        feed(m, user, port, make_dequantization(m, view.data, view.scale, view.zero_point))
    factors = [name for name in ("alpha", "beta") if node.attrs.float(name, 1.0) != 1]
    for name in factors:
        node.set_attr(name, None)
    has_activation = quantizer is not None and len(quantizer.nodes) > 1
    if quantizer and has_activation:
        feed(m, quantizer.nodes[-1], 0, quantizer.data)
    return bool(wrong or factors or has_activation)


def write_qoperator(unit: Unit, quantizer: Dequantization, context: PassContext) -> None:
    """QLinearConv, or for a product without a bias QLinearMatMul."""
    node, m = unit.node, Builder(unit.node.graph)
    x, w = _matrices(m, unit, context)
    inputs = [x, *_parameters(m, unit.x, x.dtype), w, *_parameters(m, unit.w, w.dtype)]
    inputs += _parameters(m, quantizer, x.dtype)
    if node.op == "Conv":
        bias = None if unit.bias is None else local_const(m, unit.bias)
        result = m.op.QLinearConv(*inputs, bias, **node.attrs)
    else:
        result = m.op.QLinearMatMul(*inputs)
    supersede(m, [*unit.nodes, *quantizer.nodes], result)


def write_integer(unit: Unit, context: PassContext) -> None:
    """ConvInteger or MatMulInteger, then the bias and the scale in operators of their own."""
    node, m = unit.node, Builder(unit.node.graph)
    x, w = _matrices(m, unit, context)
    zero_points = [
        local_const(m, _flat(round_constant(view.zero_point, view.data.dtype)))
        for view in (unit.x, unit.w)
    ]
    sums = set_out_data_precision_for_type_relaxed(m, node, x, w, *zero_points)
    sums = sums or m.op.MatMulInteger(x, w, *zero_points)
    kernel = sums.producer
    space = (1,) * ((w.rank or 2) - 2) if node.op == "Conv" else ()
    if unit.bias is not None:
        sums = m.op.Add(sums, m.const(unit.bias.reshape(-1, *space)))
    scale = unit.scale.reshape(-1, *space) if unit.scale.ndim else unit.scale
    result = m.op.Mul(m.op.Cast(sums, to=int(DType.FLOAT)), m.const(scale, like=DType.FLOAT))
    supersede(m, unit.nodes, result, heir=kernel)


def _bias(m: Builder, node: Node, port: int, steps: Array) -> Const:
    """The constant that the port reads if it has these integers, else a new one."""
    view = dequantized(node.operands[port])
    held = view.data if view else None
    fits = isinstance(held, Const) and held.dtype is DType.INT32
    if isinstance(held, Const) and fits and np.array_equal(held.array(), steps):
        return held
    return local_const(m, steps)


def _reads(node: Node, port: int, view: Dequantization) -> bool:
    """Whether the port has this view, in the one spelling that every fusion takes."""
    held = dequantized(node.operands[port])
    if held is None or held.data is not view.data or not held.has_parameters_of(view):
        return False
    [linear] = held.nodes
    return (
        linear.graph is node.graph
        and linear.operands[1].rank == (0 if view.axis is None else 1)
        and linear.attrs.int("axis", 1) >= 0
        and (linear.input(2) is not None or view.data.dtype is DType.INT32)
    )


def _matrices(m: Builder, unit: Unit, context: PassContext) -> tuple[Value, Value]:
    """The integer operands, with the transposes of a Gemm done."""
    x, w = (
        _transposed(m, view.data, context) if unit.node.attrs.int(flag, 0) else view.data
        for view, flag in ((unit.x, "transA"), (unit.w, "transB"))
    )
    return x, w


def _transposed(m: Builder, matrix: Value, context: PassContext) -> Value:
    if not isinstance(matrix, Const):
        return m.op.Transpose(matrix, perm=[1, 0])
    tensor = context.collect(matrix.dtype, matrix.shape[::-1], [matrix.array().T])
    return local_const(m, tensor, matrix)


def _parameters(m: Builder, view: Dequantization, dtype: DType) -> tuple[Value, Value]:
    zero_point, scale = map(_flat, create_empty_values(view))
    return local_const(m, scale, DType.FLOAT), local_const(m, round_constant(zero_point, dtype))


def _flat(parameter: Array) -> Array:
    return parameter.ravel() if parameter.ndim else parameter
