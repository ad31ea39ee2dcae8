"""Whether an archive's rows fit together. The decoder was made for the cache, and trusts them."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sized
from typing import Any, TypeAlias

from graphmill.formats.stream import schema
from graphmill.formats.stream.container import require
from graphmill.ir import DType
from graphmill.ir.tensor import Payload, byte_size, is_possible_shape, split_strings

Record: TypeAlias = dict[str, Any]

_DTYPES = {str(dtype): dtype for dtype in DType if dtype is not DType.UNDEFINED}
_MOST_OMITTED_INPUTS = 1024
_DEEPEST_BODY = 64
"""More than protobuf parses."""


def check_model(
    header: Record, tables: Mapping[str, list[Record]], weights: Mapping[str, Payload]
) -> None:
    for constant in tables["constants"]:
        _check_constant(constant, weights)
    _Links(header, tables).check()


def _check_constant(row: Record, weights: Mapping[str, Payload]) -> None:
    require(row["data"] is not None or row["digest"] in weights, "a weight is missing")
    payload = weights[row["digest"]] if row["data"] is None else Payload(row["data"])
    require(payload.digest == row["digest"], "a constant has a wrong digest")
    dtype, shape = _DTYPES[row["dtype"]], row["shape"]
    require(is_possible_shape(shape), "a constant has an impossible shape")
    if dtype is DType.STRING:
        sizes = [len(item) for item in split_strings(payload.view())]
        lengths = byte_size(DType.UINT64, shape)
        is_whole = 8 * len(sizes) == lengths and lengths + sum(sizes) == payload.size
    else:
        is_whole = payload.size == byte_size(dtype, shape)
    require(is_whole and payload.size == row["nbytes"], "a constant does not fill its shape")


def _index(index: int, rows: Sized, what: str) -> int:
    require(0 <= index < len(rows), f"it refers to {what} that it does not hold")
    return index


class _Links:
    def __init__(self, header: Record, tables: Mapping[str, list[Record]]) -> None:
        self._graphs, self._functions = header["graphs"], header["functions"]
        self._nodes, self._edges = tables["nodes"], tables["edges"]
        self._constants = tables["constants"]
        self._owners: dict[int, int | None] = {0: None}
        """The node that holds each graph. The main graph and those of functions have none."""
        self._depths: Counter[int] = Counter()

    def check(self) -> None:
        for function in self._functions:
            self._claim(function["graph"], None)
            for attribute in (a for a in function["attributes"].values() if a is not None):
                for body in self._check_attribute(attribute):
                    self._claim(body, None)
        for row, node in enumerate(self._nodes):
            # A body's nodes follow its owner, so no body can hold itself.
            require(node["graph"] in self._owners, "a node is in no graph")
            require(None not in node["sources"] + node["rules"], "a node's origin is empty")
            attributes = json.loads(node["attributes"] or "{}")
            require(schema.fits(attributes, {str: dict}), "an attribute has a wrong form")
            for attribute in attributes.values():
                for body in self._check_attribute(attribute):
                    self._claim(body, row)
        require(len(self._owners) == len(self._graphs), "a graph belongs to nothing")
        self._check_edges()
        self._check_ports()

    def _claim(self, graph: int, owner: int | None) -> None:
        require(_index(graph, self._graphs, "a graph") not in self._owners, "a body has two owners")
        self._owners[graph] = owner
        if owner is not None:
            self._depths[graph] = self._depths[self._nodes[owner]["graph"]] + 1
            require(self._depths[graph] <= _DEEPEST_BODY, "its bodies are nested too deeply")

    def _check_attribute(self, entry: Record) -> Iterator[int]:
        """Yields its bodies."""
        kind = next(iter(entry), "")
        item, is_list = kind.removesuffix("s"), kind.endswith("s")
        form = schema.ATTRIBUTE_ITEMS[item]
        labels = [entry.get("doc", ""), entry.get("ref", "")]
        require(schema.fits(labels, [str]), "an attribute has a wrong form")
        if "ref" in entry:
            require(bool(entry["ref"]), "an attribute has a wrong form")
            return
        items = entry[kind] if is_list else [entry[kind]]
        require(schema.fits(items, [form]), "an attribute has a wrong form")
        if item == "graph":
            yield from items
        elif item.endswith("tensor"):
            for tensor in items:
                self._check_tensor(tensor)

    def _check_tensor(self, held: Any) -> None:
        require(schema.fits(held, (int, schema.SPARSE)), "a constant has a wrong form")
        for index in [held] if isinstance(held, int) else [held["values"], held["indices"]]:
            _index(index, self._constants, "a constant")

    def _check_edges(self) -> None:
        filled: list[set[int]] = [set() for _ in self._nodes]
        for edge in self._edges:
            graph, producer = _index(edge["graph"], self._graphs, "a graph"), edge["producer"]
            kinds = ("input", "initializer") if producer is None else ("result",)
            require(edge["kind"] in kinds, "a value is of a wrong kind")
            require(producer is not None or bool(edge["name"]), "an input or a weight has no name")
            require(schema.fits(edge["containers"], schema.CONTAINERS), "a value has a wrong type")
            if producer is not None:
                node = self._nodes[_index(producer, self._nodes, "a node")]
                require(node["graph"] == graph, "a value is not in the graph of its node")
                is_fit = edge["constant"] is None or node["op_type"] == "Constant"
                require(is_fit, "a computed value is a constant")
            if edge["constant"] is not None:
                self._check_tensor(edge["constant"])
                require(edge["kind"] != "input", "an input is a constant")
            elif edge["kind"] == "initializer":
                require(edge["default"] is not None, "an initializer holds nothing")
            if edge["default"] is not None:
                self._check_tensor(json.loads(edge["default"]))
            for row, slot in zip(edge["consumers"], edge["consumer_slots"], strict=True):
                node = self._nodes[_index(row, self._nodes, "a node")]
                is_free = 0 <= slot < node["input_count"] and slot not in filled[row]
                require(is_free, "a node has no room for an input")
                filled[row].add(slot)
                require(self._sees(row, edge), "a node reads a value that is not defined there")
        for node, slots in zip(self._nodes, filled, strict=True):
            omitted = node["input_count"] - len(slots)
            require(0 <= omitted <= _MOST_OMITTED_INPUTS, "a node has a wrong number of inputs")

    def _sees(self, reader: int | None, edge: Record) -> bool:
        while reader is not None and (graph := self._nodes[reader]["graph"]) != edge["graph"]:
            reader = self._owners[graph]
        return reader is not None and (edge["producer"] is None or edge["producer"] < reader)

    def _check_ports(self) -> None:
        listed = []
        for index, graph in enumerate(self._graphs):
            for port in graph["inputs"]:
                listed.append((_index(port["edge"], self._edges, "a value"), index))
            for port in graph["outputs"]:
                edge = self._edges[_index(port["edge"], self._edges, "a value")]
                is_seen = edge["graph"] == index or self._sees(self._owners[index], edge)
                require(is_seen, "an output is not defined in its graph")
                require(bool(edge["name"]), "an output has no name")
        inputs = [
            (n, edge["graph"]) for n, edge in enumerate(self._edges) if edge["kind"] == "input"
        ]
        require(sorted(listed) == inputs, "its inputs are not those that its graphs list")
