"""ONNX's messages to a graph."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import onnx

from graphmill.formats.onnx.external import is_external
from graphmill.formats.onnx.fields import read_description, read_extra, text, to_json
from graphmill.formats.onnx.tensors import Cut, TensorReader, tensors_in
from graphmill.formats.onnx.types import read_type
from graphmill.ir import Const, Declared, Function, Graph, Header, ModelError, Node, Port, Value
from graphmill.ir.allocation import collector_paused
from graphmill.ir.attributes import Attr, AttrKind
from graphmill.ir.census import all_tensors
from graphmill.ir.inference import infer_shapes
from graphmill.ir.limits import check_body_depth, check_limits, check_node_count
from graphmill.ir.tensor import SparseTensor, Tensor

ATTRIBUTE_FIELDS = {
    AttrKind.FLOAT: "f",
    AttrKind.INT: "i",
    AttrKind.STRING: "s",
    AttrKind.TENSOR: "t",
    AttrKind.GRAPH: "g",
    AttrKind.SPARSE_TENSOR: "sparse_tensor",
    AttrKind.TYPE_PROTO: "tp",
    **{kind: kind.name.lower() for kind in AttrKind if kind.is_list},
}
# For speed: each kind by its number, with its field, the kind of its items, and if it is a list.
_KINDS = {int(kind): (kind, f, kind.item, kind.is_list) for kind, f in ATTRIBUTE_FIELDS.items()}

Scope: TypeAlias = Sequence[dict[str, Value]]
"""The values by name: of a graph, then of those around it."""


def from_proto(
    proto: onnx.ModelProto, folder: str | PathLike[str] | None = None, *, infer: bool = True
) -> Graph:
    """Import a model that is in memory. `folder` is where its external data lies."""
    return import_model(proto, None if folder is None else Path(folder), {}, infer=infer)


@collector_paused()
def import_model(
    proto: onnx.ModelProto, folder: Path | None, cuts: Mapping[bytes, Cut], *, infer: bool
) -> Graph:
    if not proto.HasField("graph"):
        raise ModelError("the model has no graph")
    if proto.ir_version <= 0:
        raise ModelError("the model states no IR version")
    if proto.ir_version >= 3 and not proto.opset_import:
        raise ModelError("the model imports no opset; it may be truncated")
    check_node_count(len(proto.graph.node) + sum(len(each.node) for each in proto.functions))
    for info in proto.training_info:
        if any(map(is_external, tensors_in([info.initialization, info.algorithm], []))):
            raise ModelError("the model's training graphs have external data; save them inline")
    header = Header(
        opsets=_opsets(proto.opset_import),
        ir_version=proto.ir_version,
        producer_name=text(proto.producer_name),
        producer_version=text(proto.producer_version),
        domain=text(proto.domain),
        model_version=proto.model_version,
        extra=read_extra(proto, "training_info", "configuration"),
    )
    header.doc, header.metadata = read_description(proto)
    tensors = TensorReader(proto, folder, cuts)
    model = _Importer(header, tensors).graph(proto.graph, [])
    model.forget_history()
    for message in proto.functions:
        own_header = Header(_opsets(message.opset_import), proto.ir_version)
        function = _Importer(own_header, tensors).function(message)
        if header.functions.setdefault(function.key, function) is not function:
            raise ModelError(f'function "{function.domain}::{function.name}" is defined twice')
    header.extra |= tensors.habits()
    header.source_bytes = sum(tensor.nbytes for tensor in all_tensors(model))
    check_limits(model)
    if infer:
        infer_shapes(model)
    return model


def _opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    opsets = {text(entry.domain): entry.version for entry in imports}
    for domain, version in opsets.items():
        if not 0 <= version < 2**31:
            raise ModelError(f'the model imports domain "{domain}" at the invalid opset {version}')
    return opsets


class _Importer:
    def __init__(self, header: Header, tensors: TensorReader) -> None:
        self._header = header
        self._tensors = tensors
        self._node_count = 0

    def graph(self, proto: onnx.GraphProto, outer: Scope) -> Graph:
        check_body_depth(len(outer))
        graph = Graph(self._header, text(proto.name))
        graph.doc, graph.metadata = read_description(proto)
        graph.extra = read_extra(proto, "quantization_annotation")
        scope = [{}, *outer]
        self._inputs_and_initializers(graph, proto, scope)
        self._nodes(graph, proto.node, scope)
        graph.set_outputs(_port(_output(text(info.name), scope), info) for info in proto.output)
        _declare(graph, proto.value_info, scope)
        return graph

    def function(self, proto: onnx.FunctionProto) -> Function:
        body = Graph(self._header, text(proto.name))
        body.doc, body.metadata = read_description(proto)
        scope: Scope = [{}]
        body.set_inputs(Port(_define(Value(body, text(name)), scope)) for name in proto.input)
        self._nodes(body, proto.node, scope)
        body.set_outputs(Port(_output(text(name), scope)) for name in proto.output)
        _declare(body, proto.value_info, scope)
        body.forget_history()
        attributes: dict[str, Attr | None] = dict.fromkeys(map(text, proto.attribute))
        attributes |= self._attributes(proto.attribute_proto, body.name, [])
        return Function(text(proto.domain), body.name, text(proto.overload), body, attributes)

    def _inputs_and_initializers(self, graph: Graph, proto: onnx.GraphProto, scope: Scope) -> None:
        held = self._initializers(proto)
        ports = []
        for info in proto.input:
            name = text(info.name)
            # Before IR version 4 every initializer has to be listed, and none can be replaced.
            if name not in held or self._header.ir_version >= 4:
                ports.append(_port(_define(Value(graph, name), scope), info))
                ports[-1].value.default = held.pop(name, None)
            elif any(description := read_description(info)):
                graph.extra.setdefault("input_descriptions", {})[name] = list(description)
        graph.set_inputs(ports)
        for name, tensor in held.items():
            if isinstance(tensor, Tensor):
                value: Value = Const(graph, name, tensor)
            else:
                value = Value(graph, name)
                value.default = tensor
            graph.initializers[_define(value, scope)] = None
        if self._header.ir_version < 4:
            order = list(dict.fromkeys([*(text(info.name) for info in proto.input), *held]))
            if order != list(scope[0]):
                graph.extra["input_order"] = order

    def _initializers(self, proto: onnx.GraphProto) -> dict[str, Tensor | SparseTensor]:
        held: dict[str, Tensor | SparseTensor] = {}
        messages: list[onnx.TensorProto | onnx.SparseTensorProto]
        messages = [*proto.initializer, *proto.sparse_initializer]
        for message in messages:
            tensor: Tensor | SparseTensor
            if isinstance(message, onnx.SparseTensorProto):
                name = text(message.values.name)
                tensor = self._tensors.sparse(message, name, named=False)
            else:
                name = text(message.name)
                tensor = self._tensors.dense(message, name, named=False)
            if held.setdefault(name, tensor) is not tensor:
                raise ModelError(f'value "{name}" is defined twice')
        return held

    def _nodes(self, graph: Graph, protos: Sequence[onnx.NodeProto], scope: Scope) -> None:
        """All outputs are defined before any input is looked up, since the order may be wrong."""
        self._node_count += len(protos)
        check_node_count(self._node_count)
        pending = []
        for proto in protos:
            name, op_type = text(proto.name), text(proto.op_type)
            outputs = [text(output) for output in proto.output]
            label = outputs[0] if outputs else name
            # A Constant's output is made from its attribute. Bodies have to wait for the scope.
            is_constant = op_type == "Constant"
            attrs = self._attributes(proto.attribute, label, scope) if is_constant else None
            node = Node(graph, op_type, (), attrs, outputs, domain=text(proto.domain), name=name)
            node.overload, node.sources = text(proto.overload), (node.label,)
            node.doc, node.metadata = read_description(proto)
            if proto.device_configurations:
                node.extra = read_extra(proto, "device_configurations")
            for value in node.outputs:
                if value.name:
                    _define(value, scope)
            pending.append((node, proto, label, is_constant))
        for node, proto, label, is_constant in pending:
            node.inputs = tuple(_input(text(name), node, scope) for name in proto.input)
            if not is_constant and proto.attribute:
                node.set_attrs(self._attributes(proto.attribute, label, scope))
            graph.insert(node)
        graph.sort()

    def _attributes(
        self, protos: Sequence[onnx.AttributeProto], label: str, scope: Scope
    ) -> dict[str, Attr]:
        attrs = {text(proto.name): self._attribute(proto, label, scope) for proto in protos}
        if len(attrs) < len(protos):
            raise ModelError(f'the node for "{label}" has two attributes of one name')
        return attrs

    def _attribute(self, proto: onnx.AttributeProto, label: str, scope: Scope) -> Attr:
        kind, field, item, is_list = _KINDS[proto.type or _implied_kind(proto, label)]
        doc = text(proto.doc_string)
        if proto.ref_attr_name:
            return Attr(kind, None, doc, text(proto.ref_attr_name))
        held = getattr(proto, field)
        if item is AttrKind.INT or item is AttrKind.FLOAT:
            return Attr(kind, tuple(held) if is_list else held, doc)
        items = tuple(self._item(item, one, label, scope) for one in (held if is_list else [held]))
        return Attr(kind, items if is_list else items[0], doc)

    def _item(self, kind: AttrKind, held: Any, label: str, scope: Scope) -> object:
        if kind is AttrKind.TENSOR:
            return self._tensors.dense(held, label)
        if kind is AttrKind.STRING:
            return held.decode(errors="surrogateescape")
        if kind is AttrKind.GRAPH:
            return self.graph(held, scope)
        if kind is AttrKind.SPARSE_TENSOR:
            return self._tensors.sparse(held, label)
        return read_type(held, label)


def _implied_kind(proto: onnx.AttributeProto, label: str) -> AttrKind:
    """IR version 1 did not state an attribute's type."""
    present = {field.name for field, _ in proto.ListFields()}
    for kind, field in ATTRIBUTE_FIELDS.items():
        if field in present:
            return kind
    raise ModelError(f'attribute "{text(proto.name)}" of the node for "{label}" has no type')


def _define(value: Value, scope: Scope) -> Value:
    if not value.name:
        raise ModelError(f'an input or initializer of graph "{value.graph.name}" has no name')
    if scope[0].setdefault(value.name, value) is not value:
        raise ModelError(f'value "{value.name}" is defined twice')
    return value


def _find(name: str, scope: Scope) -> Value | None:
    for values in scope:
        if name in values:
            return values[name]
    return None


def _input(name: str, node: Node, scope: Scope) -> Value | None:
    value = _find(name, scope)
    if name and value is None:
        raise ModelError(f'node "{node.label}" reads "{name}", which nothing defines')
    return value


def _output(name: str, scope: Scope) -> Value:
    if (value := _find(name, scope)) is None:
        raise ModelError(f'nothing defines the output "{name}"')
    return value


def _port(value: Value, info: onnx.ValueInfoProto) -> Port:
    return Port(value, _declared(info), *read_description(info))


def _declared(info: onnx.ValueInfoProto) -> Declared | None:
    return read_type(info.type, text(info.name)) if info.HasField("type") else None


def _declare(graph: Graph, infos: Iterable[onnx.ValueInfoProto], scope: Scope) -> None:
    for info in infos:
        value = _find(text(info.name), scope)
        if value is None:
            graph.extra.setdefault("value_info", []).append(to_json(info))
        # A body's word on an outer value is dropped: no pass would keep it true.
        elif value.graph is graph:
            value.declared = _declared(info)
            value.doc, value.metadata = read_description(info)
