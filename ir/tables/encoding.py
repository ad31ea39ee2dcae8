"""A model to tables. `decoding` is the inverse, and reads the rows in the same order."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from functools import lru_cache
from typing import Any

from graphmill.ir.allocation import collector_paused
from graphmill.ir.attributes import Attr, AttrKind
from graphmill.ir.dims import Dim, Expr
from graphmill.ir.dtypes import DType
from graphmill.ir.errors import ModelError
from graphmill.ir.graph import Graph, Port
from graphmill.ir.header import Function, Header
from graphmill.ir.interface import required_declaration
from graphmill.ir.node import Node
from graphmill.ir.tables.columns import Row, Tables, to_json
from graphmill.ir.tensor import INLINE_BYTES, Payload, SparseTensor, Tensor
from graphmill.ir.types import Declared, Type
from graphmill.ir.value import Const, Value

_DTYPES = {dtype: str(dtype) for dtype in DType}
# For speed: each kind's name, and whether JSON holds its value as it is.
_KINDS = {
    kind: (kind.name.lower(), kind.item in (AttrKind.FLOAT, AttrKind.INT, AttrKind.STRING))
    for kind in AttrKind
}


@collector_paused()
def to_tables(model: Graph) -> Tables:
    """Large tensors go in by their digests, so the first call reads all weights."""
    return _Encoder(model).tables()


@collector_paused()
def graph_digest(model: Graph, *, names: bool = True) -> str:
    """Equal for models that no pass can tell apart.

    Without `names` it covers only the interface, the opsets, the nodes and the constants: no inner
    name, description, mark, provenance, inferred type or counter. Export and import keep that one.
    """
    return (_Encoder if names else _BareEncoder)(model).tables().digest()


class _Encoder:
    def __init__(self, model: Graph) -> None:
        self._model = model
        self._graphs: list[dict[str, Any]] = []
        self._nodes: list[Row] = []
        self._constants: list[Row] = []
        self._constant_rows: dict[Hashable, int] = {}
        self._weights: list[Payload] = []
        self._values: dict[Value, tuple[int, str, int | None, int]] = {}
        """Each value's graph, kind, producer and slot."""
        self._uses: dict[Value, tuple[list[int], list[int]]] = {}
        self._outputs: list[tuple[Graph, dict[str, Any]]] = []

    def tables(self) -> Tables:
        self._graph(self._model)
        header = self._header_fields(self._model.header)
        header["functions"] = [self._function(f) for f in self._model.header.functions.values()]
        row_of = {value: row for row, value in enumerate(self._values)}
        for value in [*self._uses, *(v for graph, _ in self._outputs for v in graph.outputs)]:
            if value not in row_of:
                raise ModelError(f'value "{value.name}" is read, but nothing defines it')
        for graph, entry in self._outputs:
            entry["outputs"] = [self._port(port, graph, row_of) for port in graph.output_ports]
            entry["inputs"] = [self._port(port, graph, row_of) for port in graph.input_ports]
        edges = [self._edge(value, place) for value, place in self._values.items()]
        rows = {"nodes": self._nodes, "edges": edges, "constants": self._constants}
        return Tables.of(header | {"graphs": self._graphs}, rows, self._weights)

    def _graph(self, graph: Graph) -> int:
        """Nodes get their rows in the order of `Graph.walk`."""
        index, entry = len(self._graphs), self._graph_entry(graph)
        self._graphs.append(entry)
        self._outputs.append((graph, entry))
        for slot, value in enumerate(graph.inputs):
            self._values[value] = index, "input", None, slot
        for slot, value in enumerate(self._initializers(graph)):
            self._values[value] = index, "initializer", None, slot
        for position, node in enumerate(graph.nodes()):
            row = len(self._nodes)
            self._nodes.append(())
            for slot, read in enumerate(node.inputs):
                if read is not None:
                    consumers, slots = self._uses.setdefault(read, ([], []))
                    consumers.append(row)
                    slots.append(slot)
            for slot, value in enumerate(node.outputs):
                self._values[value] = index, "result", row, slot
            attributes = None
            if entries := node.attrs.entries:
                # Bodies are numbered by the names of their attributes, as `Node.bodies` has them.
                encoded = {name: self._attribute(entries[name]) for name in sorted(entries)}
                attributes = self._attributes(encoded, entries)
            self._nodes[row] = self._node(node, index, position, attributes)
        return index

    def _attribute(self, attr: Attr) -> dict[str, Any]:
        kind, is_plain = _KINDS[attr.kind]
        if is_plain or attr.ref:
            value = attr.value
        elif isinstance(attr.value, tuple):
            value = [self._item(item) for item in attr.value]
        else:
            value = self._item(attr.value)
        entry = {kind: value}
        if attr.ref:
            entry["ref"] = attr.ref
        return entry

    def _item(self, item: Tensor | SparseTensor | Graph | Declared) -> object:
        if isinstance(item, Tensor):
            return self._constant(item)
        if isinstance(item, SparseTensor):
            values, indices = self._constant(item.values), self._constant(item.indices)
            return {"values": values, "indices": indices, "shape": item.shape}
        return self._graph(item) if isinstance(item, Graph) else _declared(item)

    def _constant(self, tensor: Tensor) -> int:
        payload, labels = tensor.payload, self._tensor_labels(tensor)
        key = _DTYPES[tensor.dtype], tensor.shape, payload.digest
        row = self._constant_rows.setdefault((key, labels), len(self._constants))
        if row == len(self._constants):
            data = None
            if payload.size <= INLINE_BYTES:
                data = bytes(payload.view())
            else:
                self._weights.append(payload)
            self._constants.append((*key, payload.size, data, *labels))
        return row

    def _edge(self, value: Value, place: tuple[int, str, int | None, int]) -> Row:
        graph, kind, producer, slot = place
        consumers, slots = self._uses.get(value, ((), ()))
        return (
            graph,
            self._value_name(value),
            kind,
            producer,
            slot,
            consumers,
            slots,
            bool(value.output_of),
            self._constant(value.tensor) if isinstance(value, Const) else None,
            None if value.default is None else to_json(self._item(value.default)),
            *self._value_labels(value),
        )

    def _function(self, function: Function) -> dict[str, Any]:
        return {
            "key": function.key,
            "graph": self._graph(function.body),
            "header": self._header_fields(function.body.header),
            "attributes": {
                name: attr and self._attribute(attr) | self._attribute_labels(attr)
                for name, attr in self._function_attributes(function)
            },
        }

    # What follows is all that `_BareEncoder` leaves out.

    def _header_fields(self, header: Header) -> dict[str, Any]:
        return {key: value for key, value in vars(header).items() if key != "functions"}

    def _graph_entry(self, graph: Graph) -> dict[str, Any]:
        return {key: getattr(graph, key) for key in ("name", "doc", "metadata", "extra")}

    def _initializers(self, graph: Graph) -> Iterable[Value]:
        return graph.initializers

    def _function_attributes(self, function: Function) -> Iterable[tuple[str, Attr | None]]:
        return function.attributes.items()

    def _port(self, port: Port, graph: Graph, row_of: dict[Value, int]) -> dict[str, Any]:
        return {
            "edge": row_of[port.value],
            "declared": port.declared and _declared(port.declared),
            "doc": port.doc,
            "metadata": port.metadata,
        }

    def _attributes(self, encoded: dict[str, dict[str, Any]], entries: Mapping[str, Attr]) -> str:
        return to_json({k: encoded[k] | self._attribute_labels(a) for k, a in entries.items()})

    def _attribute_labels(self, attr: Attr) -> dict[str, str]:
        return {"doc": attr.doc} if attr.doc else {}

    def _node(self, node: Node, graph: int, position: int, attributes: str | None) -> Row:
        return (
            graph,
            position,
            node.op_type,
            node.domain,
            node.overload,
            node.name,
            len(node.inputs),
            attributes,
            node.is_stale,
            node.sources,
            node.rules,
            to_json(node.marks) if node.marks else None,
            node.doc,
            to_json(node.metadata) if node.metadata else None,
            to_json(node.extra) if node.extra else None,
        )

    def _value_name(self, value: Value) -> str:
        return value.name

    def _value_labels(self, value: Value) -> Row:
        return (
            *_type(value.type),
            value.declared and _declared_text(value.declared),
            to_json(value.marks) if value.marks else None,
            value.doc,
            to_json(value.metadata) if value.metadata else None,
        )

    def _tensor_labels(self, tensor: Tensor) -> Row:
        metadata = to_json(tensor.metadata) if tensor.metadata else None
        return tensor.external, tensor.name, tensor.doc, metadata


class _BareEncoder(_Encoder):
    """Only what decides a model's results, and only in an order that a file keeps."""

    def _header_fields(self, header: Header) -> dict[str, Any]:
        return {"opsets": sorted(header.opsets.items())}

    def _graph_entry(self, graph: Graph) -> dict[str, Any]:
        return {}

    def _initializers(self, graph: Graph) -> Iterable[Value]:
        return sorted(graph.initializers, key=lambda value: not isinstance(value, Const))

    def _function_attributes(self, function: Function) -> Iterable[tuple[str, Attr | None]]:
        return sorted(function.attributes.items())

    def _port(self, port: Port, graph: Graph, row_of: dict[Value, int]) -> dict[str, Any]:
        entry: dict[str, Any] = {"edge": row_of[port.value]}
        if graph is self._model:
            declared = required_declaration(port)
            entry |= {"name": port.value.name, "declared": declared and _declared(declared)}
        return entry

    def _attributes(self, encoded: dict[str, dict[str, Any]], entries: Mapping[str, Attr]) -> str:
        return to_json(encoded)

    def _attribute_labels(self, attr: Attr) -> dict[str, str]:
        return {}

    def _node(self, node: Node, graph: int, position: int, attributes: str | None) -> Row:
        operator = node.op_type, node.domain, node.overload
        return graph, position, *operator, None, len(node.inputs), attributes, *[None] * 7

    def _value_name(self, value: Value) -> str:
        return "?" if value.name else ""  # An output that is left out has no name.

    def _value_labels(self, value: Value) -> Row:
        return (None,) * 8

    def _tensor_labels(self, tensor: Tensor) -> Row:
        return (None,) * 4


@lru_cache(maxsize=4096)
def _type(known: Type) -> Row:
    return _DTYPES[known.dtype], _dims(known.shape), _dims(known.elements), known.containers


def _dims(dims: Iterable[Dim | None] | None) -> list[str | None] | None:
    if dims is None:
        return None
    return [None if d is None else str(d if isinstance(d, Expr) else int(d)) for d in dims]


def _declared(declared: Declared) -> dict[str, Any]:
    entry: dict[str, Any] = {"dtype": _DTYPES[declared.dtype], "dims": declared.dims}
    if declared.containers:
        entry["containers"] = declared.containers
    if declared.denotations:
        entry["denotations"] = declared.denotations
    return entry


@lru_cache(maxsize=4096)
def _declared_text(declared: Declared) -> str:
    return to_json(_declared(declared))
