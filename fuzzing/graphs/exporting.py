"""What exporters vary around the same nodes: names, declarations, metadata and the IR version."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import onnx
from onnx import helper

from fuzzing.graphs.builder import Builder


def vary(g: Builder, model: onnx.ModelProto) -> onnx.ModelProto:
    nodes = model.graph.node
    if g.chance(0.2):
        for index, node in enumerate(nodes):
            node.name = f"{node.op_type}_{index}"
    if g.chance(0.4):
        _number_each_scope_anew(model)
    if nodes and g.chance(0.05):
        helper.set_model_props(model, {"labels": "cat, dog"})
        model.doc_string, model.model_version = "A model.", 2
        if model.ir_version >= 10:
            mark = g.pick("no_fold", "keep_precision")
            g.pick(*nodes).metadata_props.add(key=f"graphmill.{mark}", value="1")
    if g.opset < 9 and g.chance(0.3):
        _list_weights_as_inputs(g, model)
    return onnx.shape_inference.infer_shapes(model) if g.chance(0.2) else model


def bodies_of(nodes: Sequence[onnx.NodeProto]) -> Iterator[onnx.GraphProto]:
    return (
        attribute.g for node in nodes for attribute in node.attribute if attribute.HasField("g")
    )


def walk(nodes: Sequence[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    yield from nodes
    for body in bodies_of(nodes):
        yield from walk(body.node)


def _number_each_scope_anew(model: onnx.ModelProto) -> None:
    """Sibling bodies then use the same names, and functions use those of the main graph."""
    for body in bodies_of(model.graph.node):
        _number_body(body, {}, 1)
    for function in model.functions:
        own = [*function.input, *(name for node in function.node for name in node.output)]
        names = {name: f"v{index}" for index, name in enumerate(own)}
        for ports in (function.input, function.output):
            ports[:] = [names[name] for name in ports]
        _rename(function.node, names, 0)


def _number_body(body: onnx.GraphProto, outer: dict[str, str], depth: int) -> None:
    own = [entry.name for entry in (*body.input, *body.initializer)]
    own += [name for node in body.node for name in node.output]
    names = outer | {name: f"t{depth}_{index}" for index, name in enumerate(own) if name}
    for entry in (*body.input, *body.initializer, *body.output):
        entry.name = names[entry.name]
    for index, node in enumerate(body.node):
        node.name = f"step{index}"
    _rename(body.node, names, depth)


def _rename(nodes: Sequence[onnx.NodeProto], names: dict[str, str], depth: int) -> None:
    for node in nodes:
        for ports in (node.input, node.output):
            ports[:] = [names.get(name, name) for name in ports]
    for body in bodies_of(nodes):
        _number_body(body, names, depth + 1)


def _list_weights_as_inputs(g: Builder, model: onnx.ModelProto) -> None:
    """IR version 3 demands that, and none of them can be fed."""
    graph = model.graph
    listed = {info.name for info in graph.input}
    has_defaults = any(tensor.name in listed for tensor in graph.initializer)
    if not (has_defaults or model.functions or any(bodies_of(graph.node))):
        model.ir_version = 3
        for value in (g.by_name[tensor.name] for tensor in graph.initializer):
            graph.input.append(value.info(value.shape))
