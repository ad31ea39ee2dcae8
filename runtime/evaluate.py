"""Running one node on constants in onnxruntime, whose result is the definition of an operator."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from graphmill.formats.onnx import to_proto
from graphmill.ir import Const, Declared, DType, Graph, Header, Node, Port, Tensor, Value
from graphmill.ir.attributes import AttrKind
from graphmill.ir.tensor import INLINE_BYTES
from graphmill.runtime.errors import RunError
from graphmill.runtime.libraries import using_libraries
from graphmill.runtime.session import open_session

if TYPE_CHECKING:
    import onnx


def evaluate(node: Node, inputs: Mapping[Value, Tensor]) -> dict[Value, Tensor]:
    """The outputs of a node, given all that it reads. Raises RunError if there are none.

    The caller bounds time and memory: the inputs and the results are held whole.
    """
    _check_divisions(node, inputs)
    fed = {value: tensor for value, tensor in inputs.items() if _is_fed(tensor)}
    proto = _model_of(node, inputs, fed)
    # Weights lie at any offset in their file, and kernels expect them aligned.
    feeds = {
        port.name: np.require(tensor.array(), requirements="A")
        for port, tensor in zip(proto.graph.input, fed.values(), strict=True)
    }
    with using_libraries(()):  # So that what is folded does not depend on them.
        results = open_session(proto.SerializeToString()).run(feeds).values()
    tensors = [Tensor.of(result) for result in results if isinstance(result, np.ndarray)]
    if len(tensors) < len(results):
        raise RunError("a result is not a tensor")
    return dict(zip((value for value in node.outputs if value.name), tensors, strict=True))


def _check_divisions(node: Node, inputs: Mapping[Value, Tensor]) -> None:
    """The processor kills a process that divides an integer by 0, or the lowest one by -1."""

    def known(value: Value) -> Tensor | None:
        return inputs.get(value, value.tensor if isinstance(value, Const) else None)

    for inner in node.walk():
        if (
            inner.op not in ("Div", "Mod")
            or len(inner.operands) != 2
            or inner.output.dtype.is_float
        ):
            continue
        dividend, divisor = map(known, inner.operands)
        if divisor is None:
            raise RunError("an integer divisor may be 0")
        if not divisor.dtype.is_integer:
            continue
        divisors = divisor.array()
        if not divisors.all():
            raise RunError("an integer is divided by 0")
        lowest = divisor.dtype.limits[0]
        if (divisors == -1).any() and (dividend is None or (dividend.array() == lowest).any()):
            raise RunError("an integer division may overflow")


def _is_fed(tensor: Tensor) -> bool:
    """The runtime reads an input in place, and copies an initializer three times."""
    return tensor.dtype is not DType.STRING and tensor.nbytes > INLINE_BYTES


def _model_of(
    node: Node, inputs: Mapping[Value, Tensor], fed: Mapping[Value, Tensor]
) -> onnx.ModelProto:
    header = node.graph.header
    model = Graph(Header(opsets=header.opsets, ir_version=max(4, header.ir_version)), "node")
    copies: dict[Value, Value] = {
        value: model.constant(tensor) for value, tensor in inputs.items() if value not in fed
    }
    copies |= {value: Value(model, model.fresh_name("input")) for value in fed}
    model.set_inputs(Port(copies[v], Declared(t.dtype, t.shape)) for v, t in fed.items())
    copy = _copy_node(node, model, ChainMap(copies), model)
    proto = to_proto(model)
    for value in copy.outputs:
        if value.name:
            proto.graph.output.add(name=value.name)  # Without a type: the runtime infers it.
    return proto


def _copy_node(node: Node, graph: Graph, copies: ChainMap[Value, Value], model: Graph) -> Node:
    attrs = {
        name: replace(attr, value=_copy_body(attr.value, copies.new_child(), model))
        if attr.kind is AttrKind.GRAPH
        else attr
        for name, attr in node.attrs.entries.items()
    }
    inputs = [value and copies[value] for value in node.inputs]
    names = [value.name and model.fresh_name("value") for value in node.outputs]
    copy = Node(graph, node.op_type, inputs, attrs, names, domain=node.domain)
    graph.insert(copy)
    copies.update(zip(node.outputs, copy.outputs, strict=True))
    return copy


def _copy_body(body: Graph, copies: ChainMap[Value, Value], model: Graph) -> Graph:
    copy = Graph(model.header, "body")
    for value in body.inputs:
        copies[value] = Value(copy, model.fresh_name("input"))
    for value in body.initializers:
        name = model.fresh_name("const")
        copies[value] = (
            Const(copy, name, value.tensor) if isinstance(value, Const) else Value(copy, name)
        )
        copies[value].default = value.default
        copy.initializers[copies[value]] = None
    copy.set_inputs(Port(copies[port.value], port.declared) for port in body.input_ports)
    for node in body.nodes():
        _copy_node(node, copy, copies, model)
    copy.set_outputs(Port(copies[port.value], port.declared) for port in body.output_ports)
    return copy
