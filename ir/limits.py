"""How large and how deep a model may be. Every importer checks this before anything else runs."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

from graphmill.ir.attributes import Attr, AttrKind
from graphmill.ir.census import all_tensors
from graphmill.ir.errors import ModelError
from graphmill.ir.graph import Graph
from graphmill.ir.header import Function
from graphmill.ir.node import Node
from graphmill.ir.tensor import SparseTensor, Tensor, byte_size
from graphmill.ir.types import MAX_CONTAINERS, MAX_RANK, Declared
from graphmill.ir.value import Const

MAX_NODES = 1_000_000
MAX_BODY_DEPTH = 30
"""Each body takes three of the 100 levels of messages that protobuf parses."""
MAX_CALL_DEPTH = 64

_SPARE_NODES = 100_000
_COPIES_PER_NODE = 100
_PORTS_PER_NODE = 16
"""A copy of a node costs by its inputs and outputs too, so a wide one counts as several."""
_SPARE_DENSE_BYTES = 256 << 20
_DENSE_PER_STORED_BYTE = 1024


def check_node_count(count: int) -> None:
    if count > MAX_NODES:
        raise ModelError(f"the model has more than {MAX_NODES:,} nodes, which is the limit")


def check_body_depth(depth: int) -> None:
    if depth > MAX_BODY_DEPTH:
        raise too_deep()


def too_deep() -> ModelError:
    return ModelError(
        f"the model is nested too deeply; the limits are {MAX_BODY_DEPTH} levels of subgraphs "
        f"and {MAX_CONTAINERS} of types"
    )


def most_nodes_from(count: int) -> int:
    """How many nodes the copying of bodies may make of so many."""
    return min(MAX_NODES, _SPARE_NODES + _COPIES_PER_NODE * count)


def check_limits(model: Graph) -> None:
    """Raises ModelError for a model that is beyond one."""
    graphs = [model]
    for function in model.header.functions.values():
        graphs += [function.body, *(b for a in function.attributes.values() for b in _bodies(a))]
    sparse: list[SparseTensor] = []
    count = sum(_check_graph(graph, 0, sparse) for graph in graphs)
    check_node_count(count)
    if sparse:
        _check_dense_size(sparse, sum(tensor.nbytes for tensor in all_tensors(model)))
    if model.header.functions:
        inlined = _Inlining(model).of_graph(model)
        check_body_depth(inlined.depth)
        if inlined.nodes > (most := most_nodes_from(count)):
            raise ModelError(
                f"the model's local functions expand to more than {most:,} nodes, "
                f"which is the limit for a model of {count:,}"
            )


def _check_graph(graph: Graph, depth: int, sparse: list[SparseTensor]) -> int:
    """Counts its nodes, and collects its sparse tensors."""
    check_body_depth(depth)
    for port in (*graph.input_ports, *graph.output_ports):
        _check_declared(port.value.name, port.declared)
    for value in graph.values():
        _check_declared(value.name, value.declared)
        held = value.tensor if isinstance(value, Const) else value.default
        if held is not None:
            _check_tensor(value.name, held, sparse)
    nodes = graph.nodes()
    count = len(nodes)
    for node in nodes:
        for attr in node.attrs.entries.values():
            if attr.items and isinstance(attr.items[0], Tensor | SparseTensor):
                for tensor in attr.items:
                    _check_tensor(node.label, tensor, sparse)
        for body in node.bodies:
            count += _check_graph(body, depth + 1, sparse)
    return count


def _check_declared(name: str, declared: Declared | None) -> None:
    if declared is not None:
        _check_rank(name, len(declared.dims or ()))
        if len(declared.containers) > MAX_CONTAINERS:
            raise too_deep()


def _check_tensor(name: str, tensor: Tensor | SparseTensor, sparse: list[SparseTensor]) -> None:
    _check_rank(name, len(tensor.shape))
    if isinstance(tensor, SparseTensor):
        sparse.append(tensor)


def _check_rank(name: str, rank: int) -> None:
    if rank > MAX_RANK:
        raise ModelError(f'"{name}" has {rank:,} dimensions; the limit is {MAX_RANK}')


def _check_dense_size(sparse: list[SparseTensor], stored: int) -> None:
    """The runtime makes each of them dense as it loads the model."""
    most = _SPARE_DENSE_BYTES + _DENSE_PER_STORED_BYTE * stored
    if sum(abs(byte_size(tensor.values.dtype, tensor.shape)) for tensor in sparse) > most:
        raise ModelError(
            f"the model's sparse tensors stand for more than {most >> 20:,} MiB, "
            f"which is the limit for {stored:,} bytes of weights"
        )


def _bodies(attr: Attr | None) -> tuple[Graph, ...]:
    return attr.items if attr and attr.items and isinstance(attr.items[0], Graph) else ()


@dataclass
class _Extent:
    """What a graph comes to once all its calls are inlined."""

    nodes: int = 0
    depth: int = 0
    calls: int = 0
    """How deep the calls went."""
    copies: Counter[str] = field(default_factory=Counter)
    """How often it holds each attribute of its caller, since that may be a graph."""

    def add(self, other: _Extent, times: int = 1, below: int = 0) -> None:
        self.nodes = min(self.nodes + times * other.nodes, MAX_NODES + 1)
        self.depth = max(self.depth, below + other.depth)
        self.calls = max(self.calls, other.calls)
        for name, count in other.copies.items():
            self.copies[name] = min(self.copies[name] + times * count, MAX_NODES + 1)


class _Inlining:
    """Measures each function once, and copies nothing."""

    def __init__(self, model: Graph) -> None:
        self._functions = model.header.functions
        self._extents: dict[Graph, _Extent] = {}
        self._open_calls = self._open_bodies = 0

    def of_graph(self, graph: Graph) -> _Extent:
        if graph not in self._extents:
            self._extents[graph] = _Extent()  # Ends a recursion, which validation reports.
            total = _Extent()
            for node in graph.nodes():
                function = self._functions.get((node.domain, node.op_type, node.overload))
                if function is None or node.schema is not None:
                    total.add(self._plain(node))
                else:
                    total.add(self._call(node, function))
            self._extents[graph] = total
        return self._extents[graph]

    def _plain(self, node: Node) -> _Extent:
        total = _Extent(1 + (len(node.inputs) + len(node.outputs)) // _PORTS_PER_NODE)
        for attr in node.attrs.entries.values():
            total.add(self._attribute(attr), below=attr.kind.item is AttrKind.GRAPH)
        return total

    def _call(self, node: Node, function: Function) -> _Extent:
        self._open_calls += 1
        _check_call_depth(self._open_calls)
        body = self.of_graph(function.body)
        total = _Extent(min(1 + body.nodes, MAX_NODES + 1), body.depth, body.calls + 1)
        for name, times in body.copies.items():
            given = node.attrs.entries.get(name) or function.attributes.get(name)
            total.add(self._attribute(given), times, below=body.depth)
        self._open_calls -= 1
        _check_call_depth(total.calls)
        return total

    def _attribute(self, attr: Attr | None) -> _Extent:
        total = _Extent(copies=Counter([attr.ref] if attr and attr.ref else []))
        for body in _bodies(attr):
            self._open_bodies += 1
            check_body_depth(self._open_bodies)
            total.add(self.of_graph(body))
            self._open_bodies -= 1
        return total


def _check_call_depth(depth: int) -> None:
    if depth > MAX_CALL_DEPTH:
        raise ModelError(f"local functions call each other more than {MAX_CALL_DEPTH} deep")
