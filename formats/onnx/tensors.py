"""ONNX's `TensorProto` to a tensor and back."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from graphmill.formats.onnx import varints, wire
from graphmill.formats.onnx.external import MODEL_FILE, DataFolder, is_external, is_shape_like
from graphmill.formats.onnx.fields import read_description, text, write_description
from graphmill.formats.onnx.types import read_dtype
from graphmill.ir import DType, Header, ModelError, Tensor
from graphmill.ir.tensor import (
    INLINE_BYTES,
    Payload,
    Span,
    SparseTensor,
    byte_size,
    is_possible_shape,
    join_strings,
    split_strings,
)


class Cut(NamedTuple):
    """Data that was left in the model's file, and the field that held it."""

    field: int
    span: Span


class TensorReader:
    """Reads the tensors of one model, and notes how the file held them."""

    def __init__(self, model: onnx.ModelProto, folder: Path | None, cuts: Mapping[bytes, Cut]):
        """`cuts` goes by the tokens that stand in `raw_data`."""
        self._folder = DataFolder(folder)
        self._cuts = cuts
        self._has_data_files = any(
            is_external(tensor) and not is_shape_like(tensor.data_type, tuple(tensor.dims))
            for tensor in tensors_of(model)
        )
        self._file_sizes: Counter[str] = Counter()
        self._varint_limits: dict[str, int] = {}

    def habits(self) -> dict[str, Any]:
        """For the header: the main data file, and the largest tensor of each type that varints
        made shorter. Export holds the tensors that passes make in the same way."""
        habits: dict[str, Any] = {}
        if self._file_sizes:
            habits["data_file"] = max(sorted(self._file_sizes), key=self._file_sizes.__getitem__)
        if self._varint_limits:
            habits["varints"] = dict(sorted(self._varint_limits.items()))
        return habits

    def dense(self, proto: onnx.TensorProto, label: str, *, named: bool = True) -> Tensor:
        dtype, shape = read_dtype(proto.data_type, label), tuple(proto.dims)
        if not dtype:
            raise ModelError(f'tensor "{label}" has no element type')
        if shape and min(shape) < 0:
            raise ModelError(f'tensor "{label}" has the negative shape {list(shape)}')
        if not is_possible_shape(shape):
            raise ModelError(f'tensor "{label}" has the impossible shape {list(shape[:65])}')
        if proto.HasField("segment"):
            raise ModelError(f'tensor "{label}" is split into segments, which no runtime reads')

        location = ""
        if dtype is DType.STRING:
            _expect(label, dtype, shape, len(proto.string_data), math.prod(shape), "strings")
            payload = Payload(join_strings(proto.string_data))
        else:
            size = byte_size(dtype, shape)
            if is_external(proto):
                location, payload = self._folder.find(proto, label, size)
            else:
                payload = self._numbers(proto, dtype, label)
            _expect(label, dtype, shape, payload.size, size, "bytes")

        if location and is_shape_like(dtype, shape):
            location = ""
        elif location:
            self._file_sizes[location] += payload.size
        elif self._has_data_files and payload.size > INLINE_BYTES:
            location = MODEL_FILE
        name = text(proto.name) if named else ""
        return Tensor(dtype, shape, payload, name, *read_description(proto), location)

    def sparse(
        self, proto: onnx.SparseTensorProto, label: str, *, named: bool = True
    ) -> SparseTensor:
        values = self.dense(proto.values, label, named=named)
        if not proto.HasField("indices") and not values.size:
            return SparseTensor(values, Tensor.of([], DType.INT64), tuple(proto.dims))
        return SparseTensor(values, self.dense(proto.indices, label), tuple(proto.dims))

    def _numbers(self, proto: onnx.TensorProto, dtype: DType, label: str) -> Payload:
        raw = proto.raw_data
        cut = self._cuts.get(raw) if len(raw) <= INLINE_BYTES else None
        if raw and cut is None:
            return Payload(raw)
        field = varints.field_of(dtype)
        if cut is not None and cut.field not in (field, wire.RAW_DATA):
            raise ModelError(f'tensor "{label}" is {dtype}, but holds data of another type')
        if cut is not None and not varints.is_varint_field(cut.field):
            return Payload(cut.span)  # Packed floats lie in the file just as raw ones do.
        if field == wire.FLOAT_DATA:
            return Payload(np.asarray(proto.float_data, "<f4").tobytes())
        if field == wire.DOUBLE_DATA:
            return Payload(np.asarray(proto.double_data, "<f8").tobytes())

        if cut is None:
            payload = Payload(varints.to_raw(iter([varints.numbers_of(proto, field)]), dtype))
        else:
            try:
                payload = Payload(varints.to_raw(varints.unpack(Payload(cut.span), field), dtype))
            except DecodeError:
                raise ModelError(f'the data of tensor "{label}" is damaged') from None
        if dtype.bits >= 16 and payload.size > self._varint_limits.get(str(dtype), 0):
            packed = cut.span.size if cut else len(varints.pack(Tensor(dtype, (), payload)))
            if packed < payload.size:
                self._varint_limits[str(dtype)] = payload.size
        return payload


def _expect(
    label: str, dtype: DType, shape: tuple[int, ...], found: int, wanted: int, unit: str
) -> None:
    if found != wanted:
        described = f"{dtype}[{','.join(map(str, shape))}]"
        raise ModelError(f'tensor "{label}" holds {found} {unit}, but {described} takes {wanted}')


def tensors_of(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    """All tensors of the graph, its bodies and the functions."""
    attributes = [attr for function in model.functions for attr in function.attribute_proto]
    attributes += [a for function in model.functions for n in function.node for a in n.attribute]
    return tensors_in([model.graph], attributes)


def tensors_in(
    graphs: list[onnx.GraphProto], attributes: list[onnx.AttributeProto]
) -> Iterator[onnx.TensorProto]:
    sparse: list[onnx.SparseTensorProto] = []
    while graphs or attributes:
        if graphs:
            graph = graphs.pop()
            yield from graph.initializer
            sparse += graph.sparse_initializer
            attributes += [attr for node in graph.node for attr in node.attribute]
        for attr in attributes:
            if attr.type not in _PLAIN_KINDS:
                yield from [attr.t, *attr.tensors] if attr.HasField("t") else attr.tensors
                graphs += [attr.g, *attr.graphs] if attr.HasField("g") else attr.graphs
                sparse += [attr.sparse_tensor] if attr.HasField("sparse_tensor") else []
                sparse += attr.sparse_tensors
        attributes = []
    for tensor in sparse:
        yield from (tensor.values, tensor.indices)


_PLAIN_KINDS = {onnx.AttributeProto.INT, onnx.AttributeProto.INTS, onnx.AttributeProto.FLOAT}


class TensorWriter:
    """Puts all data into the message."""

    def __init__(self, header: Header) -> None:
        limits: dict[str, int] = header.extra.get("varints", {})
        self._varint_limits = {
            dtype: limits[str(dtype)]
            for dtype in DType
            if dtype and str(dtype) in limits and varints.is_varint_field(varints.field_of(dtype))
        }

    def dense(self, proto: onnx.TensorProto, tensor: Tensor, name: str, *, movable: bool) -> None:
        """`movable` says that runtimes read this tensor from a data file too."""
        proto.dims.extend(tensor.shape)
        proto.data_type = tensor.dtype
        if name:
            proto.name = name
        write_description(proto, tensor.doc, tensor.metadata)
        if tensor.dtype is DType.STRING:
            proto.string_data.extend(split_strings(tensor.payload.view()))
        else:
            self._place(proto, tensor, movable)

    def sparse(self, proto: onnx.SparseTensorProto, tensor: SparseTensor, name: str) -> None:
        self.dense(proto.values, tensor.values, name, movable=False)
        self.dense(proto.indices, tensor.indices, tensor.indices.name, movable=False)
        proto.dims.extend(tensor.shape)

    def _place(self, proto: onnx.TensorProto, tensor: Tensor, movable: bool) -> None:
        if 0 < tensor.nbytes <= self._varint_limits.get(tensor.dtype, 0):
            packed = varints.pack(tensor)
            if len(packed) < tensor.nbytes:
                self._embed(proto, varints.field_of(tensor.dtype), Payload(packed))
                return
        self._embed(proto, wire.RAW_DATA, tensor.payload)

    def _embed(self, proto: onnx.TensorProto, field: int, payload: Payload) -> None:
        if field == wire.RAW_DATA:
            proto.raw_data = wire.join([payload])
        else:
            proto.MergeFromString(wire.join(wire.delimited(field, [payload])))
