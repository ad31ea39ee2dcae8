"""Between int8 and uint8. They are the same numbers, with 128 added to data and zero point."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from graphmill.ir import Const, DType, Graph, Node, Value, editing
from graphmill.ir.builder import Builder
from graphmill.ir.schemas import VIEW_OPS
from graphmill.passes.framework.context import PassContext
from graphmill.passes.low_precision.lowering.edits import PASS_NAME, commit, feed, supersede
from graphmill.passes.low_precision.toolkit.attributes import port_precisions
from graphmill.passes.low_precision.toolkit.constants import local_const
from graphmill.passes.low_precision.toolkit.dequantization import (
    make_dequantization,
    normalize_dequantization,
)

_MIDDLE = {DType.INT8: 0, DType.UINT8: 128}
_OTHER = {DType.INT8: DType.UINT8, DType.UINT8: DType.INT8}
_PRODUCTS = ("Conv", "Gemm", "MatMul")
_ZERO_POINT_PORTS = {
    ("DequantizeLinear", 0): 2,
    ("MatMulInteger", 0): 2,
    ("MatMulInteger", 1): 3,
    ("ConvInteger", 0): 2,
    ("ConvInteger", 1): 3,
}
"""The inputs that take either type, whatever the others have, each with that of its zero point."""
_QLINEAR_WEIGHTS = {("QLinearConv", 3): 5, ("QLinearMatMul", 3): 5}
_INDIFFERENT = ("Shape", "Size", "ArgMax", "ArgMin")
_PASSES_FIRST_INPUT = frozenset(
    {"Identity", *VIEW_OPS, "Transpose", "Expand", "Tile"}
    | {"Split", "Slice", "Gather", "DepthToSpace", "SpaceToDepth"}
    | {"MaxPool", "ReduceMax", "ReduceMin", "Relu"}
)


def convert_activations(model: Graph, target: DType, context: PassContext) -> bool:
    """Give the 8-bit activations this type. The interface keeps its own, behind a bridge."""
    seen: set[Value] = set()
    changed = False
    for value in [value for graph in model.graphs() for value in graph.values()]:
        if value.dtype is _OTHER[target] and not isinstance(value, Const) and value not in seen:
            region = _region(value)
            seen.update(region)
            if _gains(region, target):
                _convert(region, context)
                changed = True
    return changed


def convert_weights(weights: Const, reader: Node, context: PassContext) -> bool:
    """Give a constant the other type, for this reader and all others that can take it."""
    uses = []
    for node, port in weights.uses:
        # QLinear operators take uint8 weights only with uint8 activations.
        takes_either = weights.dtype is DType.INT8 and node.operands[0].dtype is DType.UINT8
        ports = _ZERO_POINT_PORTS | _QLINEAR_WEIGHTS if takes_either else _ZERO_POINT_PORTS
        if (node.op, port) in ports and _is_fixed(node, ports[node.op, port]):
            uses.append((node, port, ports[node.op, port]))
    if all(node is not reader for node, _, _ in uses):
        return False
    m, name = Builder(weights.graph), weights.name
    converted = _shifted(m, weights, context)
    for node, port, zero_point_port in uses:
        _shift_zero_point(node, zero_point_port, weights.dtype, context)
        feed(m, node, port, converted)
    if not weights.is_used:
        converted.name = name
    return True


def _passed_ports(node: Node) -> range | tuple[int, ...]:
    """The inputs whose elements the node only selects from, so that a shift goes through."""
    if node.op in ("Concat", "Min", "Max", "Clip"):
        return range(len(node.inputs))
    if node.op == "Resize":
        extrapolates = (
            node.attrs.string("coordinate_transformation_mode", "") == "tf_crop_and_resize"
        )
        return (0,) if node.attrs.string("mode") == "nearest" and not extrapolates else ()
    if node.op in _PASSES_FIRST_INPUT:
        return (0,)
    return {"Pad": (0, 2), "Where": (1, 2)}.get(node.op, ())


def _region(start: Value) -> list[Value]:
    """The activations that must change their type together with this one."""
    region, pending = {start: None}, [start]
    visited: set[Node] = set()
    while pending:
        value = pending.pop()
        nodes = [node for node, port in value.uses if port in _passed_ports(node)]
        if value.producer and _passed_ports(value.producer):
            nodes.append(value.producer)
        for node in nodes:
            if node not in visited:
                visited.add(node)
                joined = [other for other in _joined(node) if other not in region]
                region |= dict.fromkeys(joined)
                pending += joined
    return list(region)


def _joined(node: Node) -> Iterator[Value]:
    outputs = node.outputs if node.op == "Split" else node.outputs[:1]
    for value in [*map(node.input, _passed_ports(node)), *outputs]:
        if value is not None and value.name and not isinstance(value, Const):
            yield value


def _is_fixed(node: Node, zero_point_port: int) -> bool:
    zero_point = node.input(zero_point_port)
    if zero_point is None and node.op in ("QuantizeLinear", "DequantizeLinear"):
        return isinstance(node.input(1), Const)  # A new zero point needs the scale's shape.
    return isinstance(zero_point, Const | None)


def _is_made_convertibly(value: Value) -> bool:
    if (node := value.producer) is None:
        return False
    return _is_fixed(node, 2) if node.op == "QuantizeLinear" else bool(_passed_ports(node))


def _reads_convertibly(node: Node, port: int) -> bool:
    if (node.op, port) in _ZERO_POINT_PORTS:
        return _is_fixed(node, _ZERO_POINT_PORTS[node.op, port])
    if node.op == "Cast":
        return node.output.dtype.is_float
    return node.op in _INDIFFERENT or port in _passed_ports(node)


def _gains(region: list[Value], target: DType) -> bool:
    """Whether the region stands beside a product, or else needs no bridge."""
    quantizers = [
        value.producer
        for value in region
        if value.producer and value.producer.op == "QuantizeLinear" and _is_made_convertibly(value)
    ]
    uses = [use for value in region for use in value.uses]
    readers = [node for node, port in uses if _reads_convertibly(node, port)]
    views = [node for node in readers if node.op == "DequantizeLinear"]
    ports = [use for view in views for use in view.output.uses]
    allowed = [types for node, port in ports if (types := port_precisions(node, port))]
    if target is DType.UINT8 and any(target not in types for types in allowed):
        return False
    if any(node.op in _PRODUCTS for node, _ in ports):
        return True
    if any(_follows_product(node) for node in quantizers):
        return True
    closed = all(_is_made_convertibly(value) and not value.is_output for value in region)
    return bool(quantizers and views) and closed and len(readers) == len(uses)


def _follows_product(quantizer: Node) -> bool:
    value = quantizer.operands[0]
    if activation := value.produced_by("Relu", "Clip"):
        value = activation.operands[0]
    return value.produced_by(*_PRODUCTS) is not None


def _convert(region: list[Value], context: PassContext) -> None:
    source = region[0].dtype
    uses = {value: [use for use in value.uses if _reads_convertibly(*use)] for value in region}
    makers = [value.producer for value in region if _is_made_convertibly(value)]
    for value in region:
        twin = _retype(value) if _is_made_convertibly(value) else _bridge(value)
        for node, port in uses[value]:
            node.set_input(port, twin)
        if twin.producer is value.producer and value.is_used:
            editing.substitute([(value, _bridge(twin))], by=PASS_NAME)
        elif twin.producer is value.producer:
            twin.name = value.name
    for node in dict.fromkeys(filter(None, makers)):
        _shift_maker(node, source, context)
    for node, port in (use for value in region for use in uses[value]):
        if (node.op, port) in _ZERO_POINT_PORTS:
            _shift_zero_point(node, _ZERO_POINT_PORTS[node.op, port], source, context)
        elif node.op == "Cast":
            _shift_cast(node, _MIDDLE[_OTHER[source]] - _MIDDLE[source])


def _retype(value: Value) -> Value:
    """Give the value's producer an output of the other type in its place."""
    node, graph = value.producer, value.graph
    assert node is not None
    twin = Value(
        graph, graph.fresh_name(value.name), replace(value.type, dtype=_OTHER[value.dtype])
    )
    twin.marks = value.marks
    node.set_outputs(twin if output is value else output for output in node.outputs)
    return twin


def _bridge(value: Value) -> Value:
    """Add the nodes that give an activation in the other type, exactly."""
    m, other = Builder(value.graph), _OTHER[value.dtype]
    centred = make_dequantization(m, value, 1, _MIDDLE[value.dtype])
    one, middle = local_const(m, 1, DType.FLOAT), local_const(m, _MIDDLE[other], other)
    result = m.op.QuantizeLinear(centred, one, middle)
    if node := value.producer:
        commit(m, result, before=node.next, sources=[node])
    else:
        commit(m, result, before=value.graph.first, sources=[])
    return result


def _shift_maker(node: Node, source: DType, context: PassContext) -> None:
    m, target = Builder(node.graph), _OTHER[source]
    if node.op == "QuantizeLinear":
        node.set_attr("output_dtype", None)
        _shift_zero_point(node, 2, source, context)
    elif node.op == "Relu":
        supersede(m, [node], m.op.Clip(node.operands[0], _MIDDLE[target]))
    else:
        for port in _passed_ports(node):
            if isinstance(constant := node.input(port), Const):
                feed(m, node, port, _shifted(m, constant, context))
        if node.op == "Pad" and node.input(2) is None:
            feed(m, node, 2, _shifted_zeros(m, source, ()))


def _shift_zero_point(node: Node, port: int, source: DType, context: PassContext) -> None:
    m, zero_point, scale = Builder(node.graph), node.input(port), node.input(1)
    if isinstance(zero_point, Const):
        feed(m, node, port, _shifted(m, zero_point, context))
    else:
        shape = scale.shape if isinstance(scale, Const) and node.op.endswith("Linear") else ()
        feed(m, node, port, _shifted_zeros(m, source, shape))


def _shift_cast(cast: Node, offset: int) -> None:
    """A dequantization that is spelled out has its zero point in the Sub, if it has one."""
    nodes, zero_point = [cast], np.zeros(())
    sub = cast.output.only_user
    if sub and sub.op == "Sub" and (operands := normalize_dequantization(sub)):
        nodes, zero_point = [cast, sub], operands[1]
    m, dtype = Builder(cast.graph), cast.output.dtype
    data, zero_point = cast.operands[0], zero_point + offset
    supersede(m, nodes, make_dequantization(m, data, 1, zero_point, dtype=dtype, spelled_out=True))


def _shifted(m: Builder, constant: Const, context: PassContext) -> Const:
    other = _OTHER[constant.dtype]
    pieces = (np.asarray(piece.view(np.uint8) ^ 0x80) for _, piece in constant.tensor.rows())
    return local_const(m, context.collect(other, constant.shape, pieces), constant)


def _shifted_zeros(m: Builder, source: DType, shape: tuple[int, ...]) -> Const:
    other = _OTHER[source]
    return local_const(m, np.full(shape, _MIDDLE[other] - _MIDDLE[source]), other)
