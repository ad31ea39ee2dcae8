"""ONNX's own inference, one node at a time, for the operators that have no rule here."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import onnx

from graphmill.ir.attributes import Attr, AttrKind
from graphmill.ir.dims import Dim, Expr
from graphmill.ir.dtypes import DType
from graphmill.ir.inference.merging import OPEN
from graphmill.ir.node import Node
from graphmill.ir.tensor import INLINE_BYTES, Tensor
from graphmill.ir.types import UNKNOWN, Type
from graphmill.ir.value import Const, Value

_FAILURES = (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, RuntimeError)


def infer_with_onnx(node: Node, *inputs: Type) -> Sequence[Type]:
    schema = node.schema
    if schema is None or node.bodies or not all(value.type.dtype for value in node.operands):
        return ()
    names = ["" if value is None else f"i{slot}" for slot, value in enumerate(node.inputs)]
    outputs = [f"o{slot}" if value.name else "" for slot, value in enumerate(node.outputs)]
    proto = onnx.NodeProto(
        op_type=node.op_type,
        domain=schema.onnx.domain,
        input=names,
        output=outputs,
        attribute=[_attribute(name, attr) for name, attr in node.attrs.entries.items()],
    )
    given = {name: value for name, value in zip(names, node.inputs, strict=True) if value}
    symbols = {str(dim): dim for type in inputs for dim in type.shape or () if dim != OPEN}
    try:
        found = onnx.shape_inference.infer_node_outputs(
            schema.onnx,
            proto,
            {name: _to_proto(value.type) for name, value in given.items()},
            {name: data for name, value in given.items() if (data := _data(value)) is not None},
            opset_imports=[onnx.helper.make_opsetid(schema.onnx.domain, node.opset)],
        )
    except _FAILURES:
        return ()
    types = [_from_proto(found[name], symbols) if name in found else UNKNOWN for name in outputs]
    # For the machine-learning operators, ONNX's shapes are not always the runtime's.
    return [replace(type, shape=None) for type in types] if schema.onnx.domain else types


def _attribute(name: str, attr: Attr) -> onnx.AttributeProto:
    items = attr.items
    if attr.kind.item is AttrKind.STRING:
        items = tuple(item.encode(errors="surrogateescape") for item in items)
    elif attr.kind.item is AttrKind.TENSOR:
        items = tuple(_tensor(item) for item in items)
    value = items if attr.kind.is_list else items[0]
    return onnx.helper.make_attribute(name, value, attr_type=int(attr.kind))


def _tensor(tensor: Tensor) -> onnx.TensorProto:
    return onnx.numpy_helper.from_array(tensor.array())


def _data(value: Value) -> onnx.TensorProto | None:
    if isinstance(value, Const):
        small = value.tensor.nbytes <= INLINE_BYTES and value.dtype is not DType.STRING
        return _tensor(value.tensor) if small else None
    if (known := value.ints()) is None or value.shape is None:
        return None
    return onnx.numpy_helper.from_array(np.array(known, value.dtype.numpy).reshape(value.shape))  # type: ignore[arg-type]


def _to_proto(type: Type) -> onnx.TypeProto:
    dims = [
        None if dim == OPEN else str(dim) if isinstance(dim, Expr) else dim
        for dim in type.shape or ()
    ]
    proto = onnx.helper.make_tensor_type_proto(type.dtype, None if type.shape is None else dims)
    for container in reversed(type.containers):
        match container.split(":"):
            case ["sequence"]:
                proto = onnx.helper.make_sequence_type_proto(proto)
            case ["optional"]:
                proto = onnx.helper.make_optional_type_proto(proto)
            case _:
                return onnx.TypeProto()
    return proto


def _from_proto(proto: onnx.TypeProto, symbols: dict[str, Dim]) -> Type:
    containers = []
    while (kind := proto.WhichOneof("value")) in ("sequence_type", "optional_type"):
        containers.append(kind.removesuffix("_type"))
        proto = getattr(proto, kind).elem_type
    if kind != "tensor_type":
        return UNKNOWN
    tensor = proto.tensor_type
    shape = None
    if tensor.HasField("shape") and not containers:
        shape = tuple(
            dim.dim_value
            if dim.HasField("dim_value") and dim.dim_value >= 0
            else symbols.get(dim.dim_param, OPEN)
            for dim in tensor.shape.dim
        )
    return Type(DType(tensor.elem_type), shape, containers=tuple(containers))
