"""ONNX's `TypeProto` to a declaration and back."""

from __future__ import annotations

from itertools import chain, repeat

import onnx

from graphmill.formats.onnx.fields import text
from graphmill.ir import Declared, DType, ModelError

_DTYPES = {int(dtype): dtype for dtype in DType}


def read_dtype(number: int, name: str) -> DType:
    if number not in _DTYPES:
        raise ModelError(
            f'"{name}" has the unknown element type {number}; a newer graphmill may know it'
        )
    return _DTYPES[number]


def read_type(proto: onnx.TypeProto, name: str) -> Declared:
    containers: list[str] = []
    denotations = [text(proto.denotation)]
    while (kind := proto.WhichOneof("value")) in ("sequence_type", "optional_type", "map_type"):
        if kind == "map_type":
            containers.append(f"map:{read_dtype(proto.map_type.key_type, name)}")
            proto = proto.map_type.value_type
        else:
            containers.append(kind.removesuffix("_type"))
            proto = getattr(proto, kind).elem_type
        denotations.append(text(proto.denotation))

    if kind == "opaque_type":
        containers.append(f"opaque:{text(proto.opaque_type.domain)}:{text(proto.opaque_type.name)}")
        denotations.append("")
    elif kind == "sparse_tensor_type":
        containers.append("sparse")
        denotations.append("")
    tensor = proto.sparse_tensor_type if kind == "sparse_tensor_type" else proto.tensor_type
    dims = None
    if tensor.HasField("shape"):
        dims = tuple(map(_read_dim, tensor.shape.dim))
        denotations += [text(dim.denotation) for dim in tensor.shape.dim]
    return Declared(
        read_dtype(tensor.elem_type, name),
        dims,
        tuple(containers),
        tuple(denotations) if any(denotations) else (),
    )


def _read_dim(dim: onnx.TensorShapeProto.Dimension) -> int | str | None:
    if dim.HasField("dim_value"):
        return dim.dim_value
    return text(dim.dim_param) if dim.HasField("dim_param") else None


def write_type(proto: onnx.TypeProto, declared: Declared) -> None:
    denotations = chain(declared.denotations, repeat(""))
    proto.SetInParent()
    for container in declared.containers:
        if denotation := next(denotations):
            proto.denotation = denotation
        kind, _, detail = container.partition(":")
        if kind == "map":
            proto.map_type.key_type = DType[detail.upper()]
            proto = proto.map_type.value_type
        elif kind == "opaque":
            proto.opaque_type.domain, _, proto.opaque_type.name = detail.partition(":")
            return
        elif kind == "sparse":
            proto.sparse_tensor_type.SetInParent()
        else:
            wrapper = proto.sequence_type if kind == "sequence" else proto.optional_type
            wrapper.SetInParent()
            proto = wrapper.elem_type

    if denotation := next(denotations):
        proto.denotation = denotation
    tensor = proto.sparse_tensor_type if "sparse" in declared.containers else proto.tensor_type
    if declared.dtype:
        tensor.elem_type = declared.dtype
    if declared.dims is not None:
        tensor.shape.SetInParent()
    for size, denotation in zip(declared.dims or (), denotations, strict=False):
        dim = tensor.shape.dim.add()
        if isinstance(size, str):
            dim.dim_param = size
        elif size is not None:
            dim.dim_value = size
        if denotation:
            dim.denotation = denotation
