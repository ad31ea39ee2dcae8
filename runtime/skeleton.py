"""A model's file with its large tensors pointing back into it, so that nothing need parse them."""

from __future__ import annotations

import secrets
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from graphmill.formats.onnx import wire
from graphmill.formats.onnx.tensors import tensors_of

_MIN_FILE_BYTES = 4 << 20
"""A smaller file is parsed faster than it is scanned."""
_MIN_TENSOR_BYTES = 64 << 10
"""Shape inference may need the elements of a smaller tensor, and reads no external data."""
_AS_IN_MEMORY = (wire.RAW_DATA, wire.FLOAT_DATA, wire.DOUBLE_DATA)


def read_skeleton(path: Path, location: str) -> bytes | None:
    """The file as it is, but that large tensors are external data in a file called `location`.

    None if the file itself should be used: it is small or damaged, or has data files of its own.
    """
    try:
        if path.stat().st_size < _MIN_FILE_BYTES:
            return None
        model, cuts = _cut(path)
    except (OSError, DecodeError):
        return None
    for tensor in tensors_of(model):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            return None
        if field := cuts.get(tensor.raw_data):
            tensor.ClearField("raw_data")
            tensor.data_location = onnx.TensorProto.EXTERNAL
            tensor.external_data.add(key="location", value=location)
            tensor.external_data.add(key="offset", value=str(field.start))
            tensor.external_data.add(key="length", value=str(field.stop - field.start))
    return model.SerializeToString() if cuts else None


def _cut(path: Path) -> tuple[onnx.ModelProto, dict[bytes, wire.Field]]:
    """The model with a token for each large payload, and the field that each stands for."""
    cuts: dict[bytes, wire.Field] = {}
    with path.open("rb") as file:

        def swap(field: wire.Field) -> tuple[int, bytes]:
            size = field.stop - field.start
            if size < _MIN_TENSOR_BYTES or field.number not in _AS_IN_MEMORY:
                file.seek(field.start)
                return field.number, file.read(size)
            cuts[token := secrets.token_bytes(16)] = field
            return wire.RAW_DATA, token

        pieces = wire.swap_payloads(file, path.stat().st_size, swap)
    return onnx.ModelProto.FromString(wire.join(pieces)), cuts
