"""Turning `op(dequantize(q))` into `dequantize(op(q))`, and back.

Each function stages nodes and edits none, so the other consumers of a view keep it as it is.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from graphmill.ir import Const, DType, Node, Value
from graphmill.ir.builder import Builder, Parameter
from graphmill.passes.low_precision.toolkit.constants import (
    fold_dequantization_constant,
    local_const,
    split_constants_before_concat,
    to_scalar_if_possible,
)
from graphmill.passes.low_precision.toolkit.dequantization import (
    Dequantization,
    make_dequantization,
    normalize_dequantization,
)


def with_parameters(
    view: Dequantization, scale: ArrayLike, zero_point: ArrayLike
) -> Dequantization:
    """The view with other parameters. It keeps its nodes, which tell its type and its form."""
    s, z = (to_scalar_if_possible(np.asarray(c, np.float64)) for c in (scale, zero_point))
    return replace(view, scale=s, zero_point=z)


def suits_kernels(view: Dequantization) -> bool:
    """Whether an activation's view may be a DequantizeLinear, whatever follows it.

    onnxruntime fuses one with parameters per axis into kernels that then fail on them.
    """
    return view.axis is None and bool(view.scale > 0)


def rebuild(m: Builder, node: Node, data: Sequence[Value], **parameters: Parameter) -> Node:
    """Stage the node on other first inputs, and with these parameters in place of its own."""
    inputs = *data, *node.inputs[len(data) :]
    return m.node_with_outputs(len(node.outputs), node.op, *inputs, **{**node.attrs, **parameters})


def separate_in_standalone_branch(m: Builder, view: Dequantization) -> Value:
    """Stage a copy of a view in the builder's graph. Weights of an outer graph come along."""
    data = view.data
    if isinstance(data, Const) and data.graph is not m.graph:
        data = local_const(m, data.tensor, data)
    return make_dequantization(
        m,
        data,
        view.scale,
        view.zero_point,
        dtype=view.output.dtype,
        spelled_out=view.is_spelled_out,
        block_axis=view.block_axis,
        block_size=view.block_size,
    )


def insert_dequantization_after(m: Builder, value: Value, view: Dequantization) -> Value:
    """Stage a view's parameters behind an activation, to replace what the old operator gave."""
    spelled_out = view.is_spelled_out or not suits_kernels(view)
    return make_dequantization(
        m, value, view.scale, view.zero_point, dtype=view.output.dtype, spelled_out=spelled_out
    )


def levels_in_float(m: Builder, view: Dequantization, *, centred: bool = False) -> Value:
    """Stage a view's integers as floats. If `centred`, its zero point is subtracted."""
    zero_point = view.zero_point if centred else 0
    return make_dequantization(
        m, view.data, 1, zero_point, dtype=view.output.dtype, spelled_out=True
    )


def move_dequantization_after(
    m: Builder,
    node: Node,
    view: Dequantization,
    *,
    behind: Sequence[Dequantization] = (),
    in_float: bool = False,
    keep_subtract: bool = False,
    **parameters: Parameter,
) -> list[Value]:
    """Stage the node on the integers of its first input's view, and return its new outputs.

    `behind` has the view for each data output, by default the same one for the first. With
    `in_float` the node reads the integers as floats; `keep_subtract` leaves their Sub in front.
    """
    data = levels_in_float(m, view, centred=keep_subtract) if in_float else view.data
    outputs = list(rebuild(m, node, [data], **parameters).outputs)
    for index, moved in enumerate(behind or [view]):
        zero_point = 0 if keep_subtract else moved.zero_point
        after = with_parameters(moved, moved.scale, zero_point)
        outputs[index] = insert_dequantization_after(m, outputs[index], after)
    return outputs


def view_behind(node: Node, view: Dequantization, output: int = 0) -> Dequantization | None:
    """The view for an output of a Transpose, Split, Slice, reduction or reshaping node."""
    s, z = (fold_dequantization_constant(c, node, output) for c in (view.scale, view.zero_point))
    return None if s is None or z is None else with_parameters(view, s, z)


def move_dequantization_before(m: Builder, view: Dequantization) -> Value | None:
    """Stage the producer of a view's data on dequantized inputs, to replace the view's output.

    The producer must commute with the view. Only a Concat can take parameters per axis.
    """
    node = view.data.producer
    if node is None or view.block_size or (view.axis is not None and node.op != "Concat"):
        return None
    parts: list[list[np.ndarray]] | None = [[view.scale, view.zero_point]]
    if node.op == "Concat":
        parts = split_constants_before_concat(node, [view.scale, view.zero_point])
    if parts is None:
        return None
    inputs = [
        make_dequantization(m, data, scale, zero_point, dtype=view.output.dtype)
        for data, (scale, zero_point) in zip(node.operands, parts, strict=False)
    ]
    return rebuild(m, node, inputs).outputs[node.outputs.index(view.data)]


def swap_multiply_and_add(view: Dequantization, addend: ArrayLike) -> Dequantization | None:
    """`(q - z) * s + b` as `(q - (z - b / s)) * s`. None if a scale of 0 meets another b than 0."""
    b, s = np.broadcast_arrays(np.asarray(addend, np.float64), view.scale)
    vanishes = np.abs(s) < np.finfo(DType.FLOAT.numpy).smallest_normal
    if np.any(vanishes & (b != 0)):
        return None
    return with_parameters(view, view.scale, view.zero_point - b / np.where(vanishes, 1, s))


def optimize_multiplies_after(m: Builder, node: Node) -> Value | None:
    """Stage one Mul by a constant for this one and its only consumer, which it replaces."""
    user = node.output.only_user
    if user is None or (node.op, user.op) != ("Mul", "Mul"):
        return None
    first, second = normalize_dequantization(node), normalize_dequantization(user)
    if first is None or second is None:
        return None
    return m.op.Mul(first[0], m.const(first[1] * second[1], like=node.output.dtype))
