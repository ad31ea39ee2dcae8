"""A graph to ONNX's messages."""

from __future__ import annotations

from typing import Any

import onnx
from google.protobuf import json_format

from graphmill.formats.onnx.fields import write_description, write_extra
from graphmill.formats.onnx.importer import ATTRIBUTE_FIELDS
from graphmill.formats.onnx.tensors import TensorWriter
from graphmill.formats.onnx.types import write_type
from graphmill.ir import Const, Declared, Function, Graph, ModelError, Node, Port, Tensor, Value
from graphmill.ir.attributes import Attr, AttrKind
from graphmill.ir.fake_quantize import FAKE_QUANTIZE
from graphmill.ir.interface import required_declaration
from graphmill.ir.names import make_names_unique, names_mislead

# For speed: each kind's field, the kind of its items, and whether it is a list.
_KINDS = {kind: (field, kind.item, kind.is_list) for kind, field in ATTRIBUTE_FIELDS.items()}


def to_proto(model: Graph) -> onnx.ModelProto:
    """Export a model with all its data inline."""
    return export_model(model, TensorWriter(model.header))


def export_model(model: Graph, tensors: TensorWriter) -> onnx.ModelProto:
    header = model.header
    proto = onnx.ModelProto()
    for domain, version in header.opsets.items():
        proto.opset_import.add(domain=domain, version=version)
    proto.ir_version = header.ir_version or max(
        4, onnx.helper.find_min_ir_version_for(list(proto.opset_import), ignore_unknown=True)
    )
    for field in ("producer_name", "producer_version", "domain", "model_version"):
        if setting := getattr(header, field):
            setattr(proto, field, setting)
    write_description(proto, header.doc, header.metadata)
    write_extra(proto, header.extra, "training_info", "configuration")
    _Exporter(model, tensors, proto.ir_version).graph(proto.graph, model)
    for function in header.functions.values():
        exporter = _Exporter(function.body, tensors, proto.ir_version, in_function=True)
        exporter.function(proto.functions.add(), function)
    return proto


class _Exporter:
    """Writes a main graph or a function, with its bodies."""

    def __init__(
        self, root: Graph, tensors: TensorWriter, ir_version: int, *, in_function: bool = False
    ) -> None:
        if names_mislead(root):
            make_names_unique(root)
        self._root = root
        self._tensors = tensors
        self._ir_version = ir_version
        self._in_function = in_function

    def graph(self, proto: onnx.GraphProto, graph: Graph) -> None:
        proto.SetInParent()
        if graph.name:
            proto.name = graph.name
        write_description(proto, graph.doc, graph.metadata)
        write_extra(proto, graph.extra, "quantization_annotation")
        for value in [*graph.inputs, *graph.initializers]:
            held = value.tensor if isinstance(value, Const) else value.default
            if isinstance(held, Tensor):
                movable = not self._in_function
                self._tensors.dense(proto.initializer.add(), held, value.name, movable=movable)
            elif held is not None:
                self._tensors.sparse(proto.sparse_initializer.add(), held, value.name)
        for node in graph.nodes():
            self._node(proto.node.add(), node)
        inputs = graph.input_ports if self._ir_version >= 4 else _inputs_with_constants(graph)
        for infos, ports in ((proto.input, inputs), (proto.output, graph.output_ports)):
            for port in ports:
                declared = required_declaration(port) if graph is self._root else port.declared
                _write_info(infos.add(), port.value.name, declared, port)
        self._value_info(proto, graph)

    def function(self, proto: onnx.FunctionProto, function: Function) -> None:
        body = function.body
        proto.name, proto.domain = function.name, function.domain
        if function.overload:
            proto.overload = function.overload
        write_description(proto, body.doc, body.metadata)
        for domain, version in body.header.opsets.items():
            proto.opset_import.add(domain=domain, version=version)
        proto.input.extend(value.name for value in body.inputs)
        proto.output.extend(value.name for value in body.outputs)
        for name, default in function.attributes.items():
            if default is None:
                proto.attribute.append(name)
            else:
                self._attribute(proto.attribute_proto.add(), name, default, movable=False)
        # A function has no initializers.
        for value in body.initializers:
            if isinstance(value, Const):
                attr = Attr(AttrKind.TENSOR, value.tensor)
                constant = proto.node.add(op_type="Constant", output=[value.name])
                self._attribute(constant.attribute.add(), "value", attr, movable=False)
        for node in body.nodes():
            self._node(proto.node.add(), node)
        self._value_info(proto, body)

    def _value_info(self, proto: onnx.GraphProto | onnx.FunctionProto, graph: Graph) -> None:
        for value in graph.values():
            declared = _attention_width(value) or value.declared
            if declared or value.doc or value.metadata:
                _write_info(proto.value_info.add(), value.name, declared, value)
        # These described no value of the source, and must not describe one that a pass named.
        if strays := graph.extra.get("value_info"):
            visible = _visible_names(graph)
            for info in strays:
                if info.get("name") not in visible:
                    json_format.ParseDict(info, proto.value_info.add())

    def _node(self, proto: onnx.NodeProto, node: Node) -> None:
        if node.op == FAKE_QUANTIZE:
            raise ModelError(
                f'node "{node.label}" is a FakeQuantize, which ONNX does not have; '
                'end with the pass "lower-quantization" or "fq-to-qdq"'
            )
        if not node.opset and self._ir_version >= 3:
            raise ModelError(
                f'node "{node.label}" is {node.op}, but the model does not import the domain '
                f'"{node.domain or "ai.onnx"}"'
            )
        proto.input.extend([value.name if value else "" for value in node.inputs])
        proto.output.extend([value.name for value in node.outputs])
        proto.op_type = node.op_type
        if node.name:
            proto.name = node.name
        if node.domain:
            proto.domain = node.domain
        if node.overload:
            proto.overload = node.overload
        write_description(proto, node.doc, node.metadata)
        write_extra(proto, node.extra, "device_configurations")
        movable = node.op == "Constant" and not self._in_function
        for name, attr in node.attrs.entries.items():
            self._attribute(proto.attribute.add(), name, attr, movable=movable)

    def _attribute(
        self, proto: onnx.AttributeProto, name: str, attr: Attr, *, movable: bool
    ) -> None:
        proto.name = name
        proto.type = attr.kind  # type: ignore[assignment]
        if attr.doc:
            proto.doc_string = attr.doc
        if attr.ref:
            proto.ref_attr_name = attr.ref
            return
        field, item, is_list = _KINDS[attr.kind]
        items = attr.value if is_list else [attr.value]
        if item is AttrKind.STRING:
            items = [string.encode(errors="surrogateescape") for string in items]
        elif item is not AttrKind.INT and item is not AttrKind.FLOAT:
            held = getattr(proto, field)
            for one in items:
                self._message(held.add() if is_list else held, one, movable)
            return
        if is_list:
            getattr(proto, field).extend(items)
        else:
            setattr(proto, field, items[0])

    def _message(self, proto: Any, item: Any, movable: bool) -> None:
        if isinstance(item, Tensor):
            self._tensors.dense(proto, item, item.name, movable=movable)
        elif isinstance(item, Graph):
            self.graph(proto, item)
        elif isinstance(item, Declared):
            write_type(proto, item)
        else:
            self._tensors.sparse(proto, item, item.values.name)


def _attention_width(value: Value) -> Declared | None:
    """The width of keys or values that a rule has given to an Attention on three axes.

    ONNX's inference takes a width that it cannot work out for 0, and then rejects the model.
    """
    if not any(
        user.op == "Attention" and user.rules and slot in (1, 2) for user, slot in value.uses
    ):
        return None
    match value.shape:
        case (_, _, int(width)) if value.producer and not value.is_output:
            return Declared(value.dtype, (None, None, width))
    return None


def _visible_names(graph: Graph) -> set[str]:
    outer = set() if graph.owner is None else _visible_names(graph.owner.graph)
    return outer | {value.name for value in graph.values()}


def _inputs_with_constants(graph: Graph) -> tuple[Port, ...]:
    """Before IR version 4, every initializer is listed as an input too."""
    descriptions = graph.extra.get("input_descriptions", {})
    ports = graph.input_ports + tuple(
        Port(value, Declared(value.dtype, value.shape), *descriptions.get(value.name, ()))
        for value in graph.initializers
        if isinstance(value, Const)
    )
    position = {name: index for index, name in enumerate(graph.extra.get("input_order", ()))}
    as_in_source = sorted(ports, key=lambda port: position.get(port.value.name, len(position)))
    true_inputs = tuple(port for port in as_in_source if not isinstance(port.value, Const))
    # A body's inputs are bound by position, so there the constants have to come last.
    first = as_in_source[: len(true_inputs)] if graph.owner else true_inputs
    return tuple(as_in_source) if tuple(first) == graph.input_ports else ports


def _write_info(
    proto: onnx.ValueInfoProto, name: str, declared: Declared | None, described: Port | Value
) -> None:
    proto.name = name
    if declared is not None:
        write_type(proto.type, declared)
    write_description(proto, described.doc, described.metadata)
