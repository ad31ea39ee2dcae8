"""Operators that run on integers before a dequantization, as float operators behind one."""

import numpy as np

from graphmill.ir import Const, DType, Node, Value
from graphmill.ir.schemas import VIEW_OPS
from graphmill.passes import Decline, Match, op, p, rule
from graphmill.passes.framework.match import Floats
from graphmill.passes.low_precision.moving.conditions import check_not_empty
from graphmill.passes.low_precision.reading.users import hand_over_users
from graphmill.passes.low_precision.toolkit.constants import (
    local_const,
    to_scalar_if_possible,
    varying_axes,
    with_rank,
)
from graphmill.passes.low_precision.toolkit.dequantization import (
    Dequantization,
    get_dequantization_below,
    linear_parameters,
    make_dequantization,
    normalize_dequantization_shape,
)
from graphmill.passes.low_precision.toolkit.moves import move_dequantization_before

_MOVING = (
    *("Identity", *VIEW_OPS, "Transpose", "Expand", "Tile"),
    *("Gather", "Slice", "Split", "DepthToSpace", "SpaceToDepth", "Resize", "Pad", "Concat"),
    "Where",
)
_ORDERING = ("MaxPool", "ReduceMax", "ReduceMin", "Max", "Min", "Clip", "Relu")
"""They commute with a positive scale."""
_DATA_SLOTS = {"Pad": (0, 2), "Where": (1, 2)}
_ALL_DATA = ("Concat", "Max", "Min", "Clip")


@rule(op["ConvInteger", "MatMulInteger"](p.x, p.w, p.zx, p.zw), may_grow=True)
def read_integer_product(
    m: Match, x: Value, w: Value, zx: Const | None, zw: Const | None
) -> list[Value] | Decline:
    """(ConvInteger(x, w) + bias) * scale -> Conv(DQ(x), DQ(w), DQ(bias)), and likewise MatMul"""
    is_conv, rank = m.root.op == "ConvInteger", m.root.output.rank
    sums, bias = _with_bias(m.root.output)
    view = get_dequantization_below(sums, cast_required=True)
    scaled = any(node.op in ("Mul", "DequantizeLinear") for node in view.nodes)
    if not scaled or view.zero_point.any() or view.output.dtype is not DType.FLOAT:
        return Decline("no constant scale follows")
    if rank is None or not w.rank or (zx and zx.size > 1) or sums.shape != m.root.output.shape:
        return Decline("parameters are not per output channel")
    channels = [1 if is_conv else rank - 1] if w.rank > 1 else []
    offsets = with_rank(bias.array(), rank) if bias else np.zeros(())
    if any(varying_axes(constant) not in ([], channels) for constant in (view.scale, offsets)):
        return Decline("parameters are not per output channel")

    sx, axis = _scale_of(x), 0 if is_conv else w.rank - 1
    sw = normalize_dequantization_shape(view.scale.ravel() / sx, w.rank, axis)
    z = zw.f64() if zw else np.zeros(())
    z = normalize_dequantization_shape(z, w.rank, axis if z.ndim == 1 else None)
    left = make_dequantization(m, x, sx, zx.f64().item() if zx else 0)
    right = make_dequantization(m, w, sw, z)
    shift = None
    if bias:
        count = w.shape[axis] if w.shape and channels else 1
        if not isinstance(count, int):
            return Decline("parameters are not per output channel")
        whole = np.broadcast_to(offsets.ravel(), count) if channels else offsets.reshape(())
        scale = sx * sw.ravel().astype(np.float32)
        shift = make_dequantization(m, local_const(m, whole, bias), scale)
    if is_conv:
        y = m.op.Conv(left, right, shift, **m.root.attrs)
    else:
        y = m.op.MatMul(left, right) + shift if shift else m.op.MatMul(left, right)
    m.replace(view.output, y)
    return []


@rule(
    op.DequantizeLinear(op[_MOVING + _ORDERING](...).any_output().named("inner"), ...),
    may_grow=True,
)
def lift_dequantization(m: Match, inner: Node) -> Value | Decline:
    """DQ(f(q)) -> f(DQ(q)), if f only moves or compares the integers of a QuantizeLinear"""
    view = linear_parameters(m.root)
    if view is None or view.axis is not None or view.scale <= 0 or not _is_exact(inner):
        return Decline("the operator does not commute with this dequantization")
    if not _follows_quantizer(inner):
        return Decline("no quantizer precedes")
    if inner.op in ("ReduceMax", "ReduceMin"):
        check_not_empty(inner)
    results = dict(zip(inner.outputs, _on_floats(m, inner, view).outputs, strict=True))
    for integers, floats in results.items():
        hand_over_users(m, integers, view, floats)
    return results[view.data]


def _with_bias(sums: Value) -> tuple[Value, Const | None]:
    if (add := sums.only_user) and add.op == "Add":
        for operand in add.operands:
            if isinstance(operand, Const):
                return add.output, operand
    return sums, None


def _scale_of(x: Value) -> Floats:
    """The scale that made these integers, or 1 if the product of scales cannot be split."""
    while x.producer and _is_exact(x.producer):
        x = _data(x.producer)[0]
    quantize = x.produced_by("QuantizeLinear")
    view = linear_parameters(quantize) if quantize else None
    return view.scale if view and not view.scale.ndim and view.scale > 0 else np.ones(())


def _slots(node: Node) -> tuple[int, ...]:
    return (
        tuple(range(len(node.inputs))) if node.op in _ALL_DATA else _DATA_SLOTS.get(node.op, (0,))
    )


def _data(node: Node) -> list[Value]:
    return [value for slot in _slots(node) if (value := node.input(slot))]


def _is_exact(node: Node) -> bool:
    if node.op == "Resize":
        crops = node.attrs.string("coordinate_transformation_mode", "") == "tf_crop_and_resize"
        return node.attrs.string("mode") == "nearest" and not crops
    if node.op == "MaxPool":
        return len(node.outputs) == 1
    return node.op in _MOVING or node.op in _ORDERING


def _follows_quantizer(node: Node) -> bool:
    pending, seen = [node], {node}
    while pending:
        for value in _data(pending.pop()):
            parent = value.producer
            if parent is None or parent in seen or parent.graph is not node.graph:
                continue
            if parent.op == "QuantizeLinear":
                return True
            if _is_exact(parent):
                seen.add(parent)
                pending.append(parent)
    return False


def _on_floats(m: Match, node: Node, view: Dequantization) -> Node:
    plain = node.op not in (*_DATA_SLOTS, "Max", "Min", "Clip", "Relu")
    if plain and (moved := move_dequantization_before(m, view)) and moved.producer:
        return moved.producer
    real, inputs = view.output.dtype, list(node.inputs)

    def number(q: Floats | int) -> Value:
        return m.const(to_scalar_if_possible((q - view.zero_point) * view.scale), like=real)

    for slot in _slots(node):
        if (value := node.input(slot)) is None:
            continue
        if isinstance(value, Const) and slot and node.op in ("Clip", "Pad"):
            inputs[slot] = number(value.f64())
        else:
            inputs[slot] = make_dequantization(m, value, view.scale, view.zero_point, dtype=real)
    if node.op == "Relu":
        return m.node("Clip", inputs[0], number(0))
    if node.op == "Pad" and node.attrs.string("mode") == "constant" and not node.input(2):
        inputs[2:3] = [number(0)]
    return m.node_with_outputs(len(node.outputs), node.op, *inputs, **node.attrs)
