"""Whether a model is well formed. Whatever onnxruntime runs passes, and no weight is read."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter

from graphmill.ir.attributes import AttrKind
from graphmill.ir.dtypes import DType
from graphmill.ir.graph import Graph
from graphmill.ir.header import Function
from graphmill.ir.inference import find_conflicts
from graphmill.ir.node import Node
from graphmill.ir.signatures import signature_faults
from graphmill.ir.state import state_faults
from graphmill.ir.tensor import SparseTensor, Tensor, byte_size
from graphmill.ir.value import Const, Value


def find_faults(model: Graph, *, shapes: bool = True) -> list[str]:
    """One line for each fault of the model, and of the local functions that it calls."""
    walk = _Walk(model, model, shapes)
    faults = [*_interface_faults(model), *state_faults(model), *walk.faults()]
    callees: dict[Function, dict[Function, None]] = {}
    pending = list(walk.called)
    while pending:
        if (function := pending.pop()) not in callees:
            walk = _Walk(function.body, model, shapes=False)
            faults += [f'in function "{function.name}": {fault}' for fault in walk.faults()]
            callees[function] = walk.called
            pending += walk.called
    try:
        TopologicalSorter(callees).prepare()
    except CycleError as error:
        faults.append(f'function "{error.args[1][0].name}" calls itself')
    return faults


def _interface_faults(model: Graph) -> Iterator[str]:
    names = Counter(value.name for value in dict.fromkeys([*model.inputs, *model.outputs]))
    for name, count in names.items():
        if count > 1:
            yield f'{count} different inputs or outputs are named "{name}"'


class _Walk:
    """One visit of the main graph or of a function's, with the bodies inside."""

    def __init__(self, top: Graph, model: Graph, shapes: bool) -> None:
        self.called: dict[Function, None] = {}
        self._top = top
        self._checks_shapes = shapes
        self._in_function = top is not model
        self._functions = model.header.functions
        self._defined: dict[Value, None] = {}
        self._open: set[Graph] = set()
        self._nodes: set[Node] = set()
        self._faults: list[str] = []

    def faults(self) -> list[str]:
        self._visit(self._top)
        for value in self._defined:
            self._check_uses(value)
        return self._faults

    def _blame(self, node: Node, fault: str) -> None:
        self._faults.append(f'node "{node.label}" {fault}')

    def _visit(self, graph: Graph) -> None:
        self._open.add(graph)
        for value in [*graph.inputs, *graph.initializers]:
            self._define(value, graph, None)
            content = value.tensor if isinstance(value, Const) else value.default
            self._faults += [f'constant "{value.name}" {fault}' for fault in _size_faults(content)]
        known = len(self._faults)
        for node in graph.nodes():
            self._check_node(node, graph)
        if len(self._faults) > known:
            self._faults += _cycle_faults(graph)
        for value in graph.outputs:
            self._check_output(value, graph)
        self._open.remove(graph)

    def _define(self, value: Value, graph: Graph, producer: Node | None) -> None:
        if value in self._defined:
            self._faults.append(f'"{value.name}" is defined twice')
        elif value.graph is not graph or value.producer is not producer:
            self._faults.append(f'"{value.name}" is wrong about where it is defined')
        if producer is not None and not value.name and value.is_used:
            self._blame(producer, "leaves out an output that is used")
        self._defined[value] = None

    def _check_node(self, node: Node, graph: Graph) -> None:
        self._nodes.add(node)
        if node.graph is not graph or not node.is_live:
            self._blame(node, "is wrong about the graph that it is in")
        for slot, value in enumerate(node.inputs):
            if value is None:
                continue
            if value not in self._defined or value.graph not in self._open:
                self._blame(node, f'reads "{value.name}", {self._why_unseen(value)}')
            if (node, slot) not in value.uses:
                self._blame(node, f'is missing from the users of "{value.name}"')
        for body in node.bodies:
            if body.owner is not node or body.header is not graph.header:
                self._blame(node, "has a body that belongs elsewhere")
            self._visit(body)
        for value in node.outputs:
            self._define(value, graph, node)
        if faults := self._operator_faults(node):
            for fault in faults:
                self._blame(node, fault)
        elif self._checks_shapes:
            self._faults += find_conflicts(node)

    def _operator_faults(self, node: Node) -> list[str]:
        function = self._functions.get((node.domain, node.op_type, node.overload))
        if function is not None and node.schema is None:
            self.called[function] = None
            faults = list(_call_faults(node, function))
        else:
            faults = list(signature_faults(node))
        if node.bodies and not faults:
            faults += _body_faults(node)
        for name, attr in node.attrs.entries.items():
            if attr.ref and not self._in_function:
                faults.append(f'takes "{name}" from a caller, but is in no function')
            if attr.kind in _TENSOR_KINDS:
                for tensor in attr.items:
                    faults += [f"has a constant that {fault}" for fault in _size_faults(tensor)]
        return faults

    def _why_unseen(self, value: Value) -> str:
        producer = value.producer
        if value.graph not in self._open:
            return "which is out of its scope"
        if producer is not None and producer.is_live and value in producer.outputs:
            return f'before node "{producer.label}" makes it'
        return "which nothing defines"

    def _check_output(self, value: Value, graph: Graph) -> None:
        if value not in self._defined:
            self._faults.append(f'nothing defines the output "{value.name}"')
        elif value.graph is not graph and graph.owner is not None:
            self._blame(graph.owner, f'returns the outer value "{value.name}" without an Identity')
        if graph not in value.output_of:
            self._faults.append(f'"{value.name}" does not know that it is an output')

    def _check_uses(self, value: Value) -> None:
        for user, slot in value.uses:
            if user not in self._nodes or user.input(slot) is not value:
                self._blame(user, f'is among the users of "{value.name}", but does not read it')
        for graph in value.output_of:
            if not graph.ports_of(value):
                self._faults.append(f'"{value.name}" takes itself for an output, but is none')


_TENSOR_KINDS = {AttrKind.TENSOR, AttrKind.TENSORS, AttrKind.SPARSE_TENSOR, AttrKind.SPARSE_TENSORS}


def _size_faults(tensor: Tensor | SparseTensor | None) -> Iterator[str]:
    if isinstance(tensor, SparseTensor):
        yield from _size_faults(tensor.values)
        yield from _size_faults(tensor.indices)
    elif tensor is None or tensor.dtype is DType.STRING:
        return
    elif tensor.dtype is DType.UNDEFINED or min(tensor.shape, default=0) < 0:
        yield f"has the impossible type {tensor.dtype}{list(tensor.shape)}"
    elif tensor.nbytes != (size := byte_size(tensor.dtype, tensor.shape)):
        yield f"has {tensor.nbytes} bytes, but {tensor.dtype}{list(tensor.shape)} takes {size}"


def _cycle_faults(graph: Graph) -> Iterator[str]:
    needs = {
        node: [value.producer for value in node.reads() if value.producer] for node in graph.nodes()
    }
    try:
        TopologicalSorter(needs).prepare()
    except CycleError as error:
        cycle = error.args[1][:-1]
        names = ", ".join(f'"{node.label}"' for node in cycle[:3])
        yield f"a cycle runs through {names}" + (" and more" if len(cycle) > 3 else "")


def _call_faults(node: Node, function: Function) -> Iterator[str]:
    for kind, given, ports in (
        ("inputs", node.inputs, function.body.input_ports),
        ("outputs", node.outputs, function.body.output_ports),
    ):
        if len(given) > len(ports):
            yield f'has {len(given)} {kind}, but function "{function.name}" has {len(ports)}'


def _body_faults(node: Node) -> Iterator[str]:
    inputs, outputs = len(node.inputs), len(node.outputs)
    wanted = {
        "If": (0, outputs),
        "Loop": (max(inputs, 2), outputs + 1),
        "Scan": (inputs - (node.opset < 9), outputs),
    }.get(node.op)
    for body in node.bodies:
        # Before IR version 4, a body lists its initializers among its inputs.
        required = sum(value.default is None for value in body.inputs)
        found = len(body.input_ports), len(body.output_ports)
        if wanted and wanted not in (found, (required, found[1])):
            yield (
                f"needs a body with {wanted[0]} inputs and {wanted[1]} outputs, "
                f"not {found[0]} and {found[1]}"
            )
