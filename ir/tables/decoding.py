"""Tables to a model."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from graphmill.ir.allocation import collector_paused
from graphmill.ir.attributes import Attr, AttrKind
from graphmill.ir.dims import parse_dim
from graphmill.ir.dtypes import DType
from graphmill.ir.graph import Graph, Port
from graphmill.ir.header import Function, Header
from graphmill.ir.node import Node
from graphmill.ir.tables.columns import Row, rows_in
from graphmill.ir.tensor import Payload, SparseTensor, Tensor
from graphmill.ir.types import Declared, Type
from graphmill.ir.value import Const, Value

_DTYPES = {str(dtype): dtype for dtype in DType}
_KINDS = {kind.name.lower(): (kind, kind.item, kind.is_list) for kind in AttrKind}


@collector_paused()
def from_tables(
    header: Mapping[str, Any], files: Mapping[str, bytes], weights: Mapping[str, Payload]
) -> Graph:
    """`files` has each table as `Tables.file` gives it, and `weights` each large payload."""
    tensors = [_tensor(row, weights) for row in rows_in(files["constants"])]
    return _Decoder(header, tensors).model(rows_in(files["nodes"]), rows_in(files["edges"]))


class _Decoder:
    def __init__(self, header: Mapping[str, Any], tensors: list[Tensor]) -> None:
        self._saved = header
        self._tensors = tensors
        self._graphs: list[Graph] = []
        self._attrs: dict[str | None, dict[str, Attr]] = {None: {}}

    def model(self, nodes: list[Row], edges: list[Row]) -> Graph:
        # The graphs of a function follow its body, up to the next function's.
        headers = {f["graph"]: _header(f["header"]) for f in self._saved["functions"]}
        main = header = _header(self._saved)
        for index, entry in enumerate(self._saved["graphs"]):
            header = headers.get(index, header)
            graph = Graph(header, entry["name"])
            graph.doc, graph.metadata, graph.extra = entry["doc"], entry["metadata"], entry["extra"]
            self._graphs.append(graph)

        inputs: list[list[Value | None]] = [[None] * row[6] for row in nodes]
        outputs: list[list[Value]] = [[] for _ in nodes]
        values = [self._value(row, inputs, outputs) for row in edges]
        for graph, entry in zip(self._graphs, self._saved["graphs"], strict=True):
            graph.set_inputs(_port(port, values) for port in entry["inputs"])
            graph.set_outputs(_port(port, values) for port in entry["outputs"])
        made = list(map(self._node, nodes, inputs, outputs))
        for node, row in zip(made, nodes, strict=True):
            node.is_stale = row[8]

        for entry in self._saved["functions"]:
            attributes = {k: a and self._attribute(a) for k, a in entry["attributes"].items()}
            domain, name, overload = entry["key"]
            function = Function(domain, name, overload, self._graphs[entry["graph"]], attributes)
            main.functions[function.key] = function
        return self._graphs[0]

    def _value(
        self, row: Row, inputs: list[list[Value | None]], outputs: list[list[Value]]
    ) -> Value:
        index, name, kind, producer, _, consumers, slots, _, constant, default = row[:10]
        dtype, shape, elements, containers, declared, marks, doc, metadata = row[10:]
        graph = self._graphs[index]
        if constant is None:
            value = Value(graph, name)
        else:
            value = Const(graph, name, self._tensors[constant])
        value.type = _type(dtype, _tuple(shape), _tuple(elements), tuple(containers))
        value.doc = doc
        if default:
            held = json.loads(default)
            value.default = self._tensors[held] if isinstance(held, int) else self._sparse(held)
        if declared:
            value.declared = _declared_in(declared)
        if marks:
            value.marks = json.loads(marks)
        if metadata:
            value.metadata = json.loads(metadata)
        if kind == "initializer":
            graph.initializers[value] = None
        elif kind == "result":
            outputs[producer].append(value)
        for consumer, slot in zip(consumers, slots, strict=True):
            inputs[consumer][slot] = value
        return value

    def _node(self, row: Row, inputs: Sequence[Value | None], outputs: list[Value]) -> Node:
        index, _, op_type, domain, overload, name, _, attributes, _ = row[:9]
        sources, rules, marks, doc, metadata, extra = row[9:]
        if attributes not in self._attrs:
            entries = json.loads(attributes).items()
            self._attrs[attributes] = {key: self._attribute(entry) for key, entry in entries}
        graph = self._graphs[index]
        node = Node(graph, op_type, inputs, self._attrs[attributes], (), domain=domain, name=name)
        node.set_outputs(outputs)
        node.overload, node.doc = overload, doc
        node.sources, node.rules = tuple(sources), tuple(rules)
        if marks:
            node.marks = json.loads(marks)
        if metadata:
            node.metadata = json.loads(metadata)
        if extra:
            node.extra = json.loads(extra)
        graph.insert(node)
        return node

    def _attribute(self, entry: dict[str, Any]) -> Attr:
        name, value = next(iter(entry.items()))
        kind, item, is_list = _KINDS[name]
        if "ref" not in entry:
            read = self._item_reader(item)
            value = tuple(map(read, value)) if is_list else read(value)
        return Attr(kind, value, entry.get("doc", ""), entry.get("ref", ""))

    def _item_reader(self, kind: AttrKind) -> Callable[[Any], object]:
        readers: dict[AttrKind, Callable[[Any], object]] = {
            AttrKind.TENSOR: self._tensors.__getitem__,
            AttrKind.GRAPH: self._graphs.__getitem__,
            AttrKind.SPARSE_TENSOR: self._sparse,
            AttrKind.TYPE_PROTO: _declared,
        }
        return readers.get(kind, lambda plain: plain)

    def _sparse(self, entry: dict[str, Any]) -> SparseTensor:
        values, indices = self._tensors[entry["values"]], self._tensors[entry["indices"]]
        return SparseTensor(values, indices, tuple(entry["shape"]))


def _header(entry: Mapping[str, Any]) -> Header:
    return Header(**{k: value for k, value in entry.items() if k not in ("functions", "graphs")})


def _tensor(row: Row, weights: Mapping[str, Payload]) -> Tensor:
    dtype, shape, digest, _, data, external, name, doc, metadata = row
    payload = weights[digest] if data is None else Payload(data, digest)
    metadata = json.loads(metadata) if metadata else {}
    return Tensor(_DTYPES[dtype], tuple(shape), payload, name, doc, metadata, external)


def _port(entry: dict[str, Any], values: list[Value]) -> Port:
    declared = entry["declared"] and _declared(entry["declared"])
    return Port(values[entry["edge"]], declared, entry["doc"], entry["metadata"])


def _tuple(items: list[Any] | None) -> tuple[Any, ...] | None:
    return None if items is None else tuple(items)


@lru_cache(maxsize=4096)
def _type(
    dtype: str,
    shape: tuple[str, ...] | None,
    elements: tuple[str | None, ...] | None,
    containers: tuple[str, ...],
) -> Type:
    return Type(
        _DTYPES[dtype],
        None if shape is None else tuple(map(parse_dim, shape)),
        None if elements is None else tuple(e if e is None else parse_dim(e) for e in elements),
        containers,
    )


def _declared(entry: dict[str, Any]) -> Declared:
    return Declared(
        _DTYPES[entry["dtype"]],
        _tuple(entry["dims"]),
        tuple(entry.get("containers", ())),
        tuple(entry.get("denotations", ())),
    )


@lru_cache(maxsize=4096)
def _declared_in(text: str) -> Declared:
    return _declared(json.loads(text))
