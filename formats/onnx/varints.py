"""Tensors whose elements a file holds as varints, in `int32_data`, `int64_data`, `uint64_data`."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import onnx

from graphmill.formats.onnx import wire
from graphmill.ir import Array, DType, Tensor
from graphmill.ir.tensor import Payload, encode

# A byte of varints takes some 20 while it is converted.
_STEP = 1 << 19
_FIELD_TYPES = {wire.INT32_DATA: np.int32, wire.INT64_DATA: np.int64, wire.UINT64_DATA: np.uint64}


def is_varint_field(number: int) -> bool:
    return number in _FIELD_TYPES


def field_of(dtype: DType) -> int:
    """The number of the field that holds this type's elements if `raw_data` does not."""
    name = onnx.helper.tensor_dtype_to_field(dtype)
    return int(onnx.TensorProto.DESCRIPTOR.fields_by_name[name].number)


def numbers_of(proto: onnx.TensorProto, field: int) -> Array:
    name = onnx.TensorProto.DESCRIPTOR.fields_by_number[field].name
    return np.asarray(getattr(proto, name), _FIELD_TYPES[field])


def unpack(packed: Payload, field: int) -> Iterator[Array]:
    """The numbers of a packed field, a piece at a time."""
    rest = b""
    for start in range(0, packed.size, _STEP):
        data = rest + packed.view(start, start + _STEP)
        is_last = start + _STEP >= packed.size
        # Only the last byte of a varint is below 128.
        whole = data if is_last else data.rstrip(bytes(range(128, 256)))
        rest = data[len(whole) :]
        message = wire.join(wire.delimited(field, [whole]))
        yield numbers_of(onnx.TensorProto.FromString(message), field)


def to_raw(pieces: Iterator[Array], dtype: DType) -> bytes:
    """Floats are held as their bits; 4-bit and 2-bit elements come packed, a byte to a number."""
    raw = b"".join(piece.astype(f"<u{dtype.numpy.itemsize}").tobytes() for piece in pieces)
    return encode(np.frombuffer(raw, dtype.numpy)) if dtype.bits == 6 else raw


def pack(tensor: Tensor) -> bytes:
    """The content of a packed field with the elements of a tensor of 16 bits or more."""
    kind = "i" if tensor.dtype.is_integer and tensor.dtype.is_signed else "u"
    parts = []
    for start in range(0, tensor.nbytes, _STEP):
        data = tensor.payload.view(start, start + _STEP)
        numbers = np.frombuffer(data, f"<{kind}{tensor.dtype.numpy.itemsize}")
        # Each row is one number in digits of seven bits. A negative one has all ten.
        rest = numbers.astype(np.uint64)[:, None] >> np.arange(0, 70, 7, dtype=np.uint64)
        digits = rest.astype(np.uint8) & 0x7F
        digits[rest > 0x7F] |= 0x80
        needed = rest > 0
        needed[:, 0] = True
        parts.append(digits[needed].tobytes())
    return b"".join(parts)
