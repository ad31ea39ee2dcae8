"""Giving one axis of the inputs another size, where its entries provably stay apart."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from graphmill.ir import Const, Declared, Dim, Graph, Node, Port, Value
from graphmill.ir.builder import Builder, NotExpressible
from graphmill.ir.dims import exact_quotient
from graphmill.ir.editing import inherit, remove_dead
from graphmill.ir.graph import Author
from graphmill.ir.inference import infer_shapes
from graphmill.passes import PassRefused
from graphmill.passes.batching import layers, views
from graphmill.passes.batching.trail import Change, Editor, Place, Trail, operand
from graphmill.passes.interface.shapes import proved_sizes

Rule: TypeAlias = Callable[[Trail, Node], None]
"""Gives places to the outputs of a node that reads a value with one, or refuses."""

_FAMILIES: dict[Rule, str] = {
    layers.elementwise: """Abs Acos Acosh Add And Asin Asinh Atan Atanh BitShift BitwiseAnd
        BitwiseNot BitwiseOr BitwiseXor Cast Ceil Celu Clip Cos Cosh Div Dropout Elu Equal Erf Exp
        Floor Gelu Greater GreaterOrEqual HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu Less
        LessOrEqual Log Max Mean Min Mish Mod Mul Neg Not Or Pow PRelu Reciprocal Relu Round Selu
        Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Sub Sum Swish Tan Tanh ThresholdedRelu
        Where Xor""",
    layers.images: """AveragePool BatchNormalization Conv ConvInteger ConvTranspose DepthToSpace
        GlobalAveragePool GlobalLpPool GlobalMaxPool GroupNormalization InstanceNormalization
        LpPool LRN MaxPool QLinearConv SpaceToDepth""",
    layers.reduction: """ArgMax ArgMin ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax
        ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare""",
    layers.along_axis: "CumSum LpNormalization Split TopK",
    layers.from_axis: "Hardmax LayerNormalization LogSoftmax RMSNormalization Softmax",
    layers.matrices: "Trilu",
    layers.quantization: "DequantizeLinear QuantizeLinear",
    layers.pad: "Pad",
    layers.tile: "Tile",
    layers.resize: "Resize Upsample",
    layers.matmul: "MatMul MatMulInteger QLinearMatMul",
    layers.gemm: "Gemm",
    layers.einsum: "Einsum",
    layers.attention: "Attention RotaryEmbedding",
    layers.recurrent: "GRU LSTM RNN",
    views.reshape: "Reshape",
    views.flatten: "Flatten",
    views.squeeze: "Squeeze",
    views.unsqueeze: "Unsqueeze",
    views.transpose: "Transpose",
    views.expand: "Expand",
    views.concat: "Concat",
    views.slice_: "Slice",
    views.gather: "Gather",
    views.gather_elements: "GatherElements ScatterElements",
    views.measure: "Shape Size",
}
RULES = {op: rule for rule, ops in _FAMILIES.items() for op in ops.split()}


def step(trail: Trail, node: Node, rules: Mapping[str, Rule] = RULES) -> None:
    if any(inner.is_random for inner in node.walk()):
        raise trail.unproved(node, "it draws random numbers")
    if not any(value in trail.places for value in node.reads()):
        return
    if node.op not in rules:
        raise trail.unproved(node, f"nothing is known of how {node.op} treats them")
    rules[node.op](trail, node)


def free_axis(
    model: Graph,
    axes: Mapping[str, int],
    size: int | str | None,
    *,
    by: Author,
    what: str = "batch",
    rules: Mapping[str, Rule] = RULES,
) -> dict[str, int]:
    """Give this axis of each named input a size or a name. None only frees hard-coded shapes.

    Returns the axis of each output along which the results of single entries are concatenated;
    an output that is left out is the same for all. Raises PassRefused where entries may mix.
    """
    inputs = {value: axes[value.name] for value in model.inputs if value.name in axes}
    counts = {(value.shape or ())[axis] for value, axis in inputs.items()}
    fixed = {count for count in counts if isinstance(count, int)}
    if len(fixed) > 1 or 0 in fixed:
        raise PassRefused(None, f"the inputs have the sizes {sorted(fixed)} on the {what} axis")
    ports, count = model.input_ports, min(fixed, default=1)
    if not fixed:
        refuse_counting(model, counts, what)
    trail = Trail(count, what, {value: Place(axis) for value, axis in inputs.items()})
    if counts != fixed:
        _resize(model, inputs, count)
    try:
        for node in model.nodes():
            step(trail, node, rules)
        found = _output_axes(trail, model)
    except PassRefused:
        model.set_inputs(ports)
        infer_shapes(model)
        raise
    # The proof is of the edited model: at size 1, even a dynamic one may broadcast or count rows.
    if fixed or trail.is_pinned or (what == "batch" and size is not None):
        try:
            _apply(trail, model, inputs, size, by)
        except NotExpressible as error:
            raise PassRefused(None, f"freeing the {what} axis {error}; raise --opset") from None
    model.set_inputs(ports)
    if size is None:
        infer_shapes(model)
        return found
    _resize(model, inputs, size)
    for graph in model.graphs():
        for value in graph.values():
            value.declared = None
    model.set_outputs([_declared(port, found, trail, size) for port in model.output_ports])
    return found


def refuse_counting(model: Graph, counts: set[Dim], what: str) -> None:
    """A dynamic axis is followed at size 1, which hides what depends on that size."""
    for node in model.nodes():
        is_number = node.op == "Cast" and node.output.dtype.is_float
        if not is_number and (node.op != "Range" or what == "batch"):
            continue
        sizes = [size for value in node.operands for size in value.elements or () if size]
        if any(exact_quotient(size, count) for size in sizes for count in counts):
            raise PassRefused(node, f"it computes with the size of the {what} axis")


def _resize(model: Graph, inputs: Mapping[Value, int], size: int | str) -> None:
    ports = []
    for port in model.input_ports:
        if port.value in inputs:
            declared = port.declared or Declared()
            dims = list(declared.dims or ())
            dims[inputs[port.value]] = size
            port = replace(port, declared=replace(declared, dims=tuple(dims)))
        ports.append(port)
    model.set_inputs(ports)
    infer_shapes(model)


def _output_axes(trail: Trail, model: Graph) -> dict[str, int]:
    measured: dict[Value, Node] = {}
    for node in model.nodes():
        origin = next((measured[value] for value in node.reads() if value in measured), None)
        if origin := node if node in trail.replacements else origin:
            measured |= {value: origin for value in node.outputs if value not in trail.places}
    axes = {}
    for value in model.outputs:
        if (place := trail.places.get(value)) is None:
            if value in measured and trail.what == "batch":
                raise trail.unproved(measured[value], f'"{value.name}" depends on their number')
            continue
        shape = value.shape or ()
        if place.is_merged and trail.count == 1 and (1 in shape or place.outer != 1):
            axis = shape.index(1) if 1 in shape else place.axis
            place = Place(axis, 1, shape[axis])
            trail.output_edits[value] = trail.move(value.producer, value, place)
        if place.outer != 1:
            raise trail.mixes(value.producer, f'"{value.name}" interleaves them')
        axes[value.name] = place.axis
    return axes


def _apply(
    trail: Trail, model: Graph, inputs: Mapping[Value, int], size: int | str | None, by: Author
) -> None:
    builder, nodes = Builder(model), model.nodes()
    if isinstance(size, int):
        count: Value = builder.const(np.array([size], np.int64))
    else:
        value, axis = next(iter(inputs.items()))
        count = builder.op.Gather(builder.op.Shape(value), [axis])
    builder.commit([count], before=nodes[0] if nodes else None, hint=trail.what)
    editor, stale = Editor(model, count), [count]

    def made(change: Change, value: Value, node: Node | None) -> Value:
        new = change(editor, value)
        for staged in editor.commit([new], before=node, hint=trail.what):
            inherit(staged, [node] if node else [], by.name)
        return new

    for node, slot, change in trail.operand_edits:
        stale.append(operand(node, slot))
        node.set_input(slot, made(change, stale[-1], node))
    for old, change in trail.output_edits.items():
        new = made(change, old, None)
        old.name, new.name = new.name, old.name
        model.set_outputs(
            [replace(p, value=new) if p.value is old else p for p in model.output_ports]
        )
    # Holding the count as an output keeps it alive until the last edit that may need it.
    count.output_of.append(model)
    for node, change in trail.replacements.items():
        if node.is_live:
            model.replace(node, [made(change, operand(node, 0), node)], by=by)
    count.output_of.remove(model)
    remove_dead([value.producer for value in stale if value.producer and value.producer.is_live])
    for value in stale:
        if isinstance(value, Const) and not value.is_used:
            value.graph.initializers.pop(value, None)


def _declared(port: Port, axes: Mapping[str, int], trail: Trail, size: int | str) -> Port:
    if port.value.name not in axes or port.declared is None or port.declared.dims is None:
        return port
    axis, old = axes[port.value.name], port.declared.dims
    proved = proved_sizes(port.value) or (None,) * len(old)
    if len(proved) != len(old):
        return replace(port, declared=replace(port.declared, dims=proved, denotations=()))
    new = proved[axis]
    if new is None and old[axis] == trail.count:
        new = size
    return replace(port, declared=replace(port.declared, dims=(*old[:axis], new, *old[axis + 1 :])))
