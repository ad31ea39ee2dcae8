"""Sound models that onnxruntime or the checker will not take as they lie on the disk.

Both refuse some links to external data, and neither takes a name that is not UTF-8 from Python.
"""

from __future__ import annotations

import os
from pathlib import Path

import onnx
from google.protobuf.message import Message

from graphmill.formats.onnx import data_files_of
from graphmill.formats.onnx.external import checked_location, is_external
from graphmill.formats.onnx.fields import text
from graphmill.formats.onnx.tensors import tensors_of
from graphmill.ir import ModelError

UNCHECKED = "#weights"
"""The checker looks for no data file whose name begins with "#"."""


def is_utf8(path: Path) -> bool:
    return str(path) == os.fsencode(path).decode(errors="replace")


def lies_oddly(path: Path) -> bool:
    here = path.parent.resolve()
    try:
        data = [path.parent / name for name in data_files_of(path)]
        return not is_utf8(path) or any(
            file.stat().st_nlink > 1 or file.resolve() != here / file.relative_to(path.parent)
            for file in data
        )
    except (ModelError, OSError):  # It is not sound, so the first complaint stands.
        return False


def for_runtime(path: Path) -> tuple[bytes, bytes]:
    """The model, and a folder from which it names its data files without any link."""
    model, entries = _read(path)
    files = [(path.parent / checked_location(entry.value)).resolve() for entry in entries]
    folder = os.path.commonpath([file.parent for file in files] or [path.parent])
    for entry, file in zip(entries, files, strict=True):
        entry.value = text(os.fsencode(file.relative_to(folder)))
    return model.SerializeToString(), os.fsencode(folder)


def for_checker(path: Path) -> bytes:
    model, entries = _read(path)
    for entry in entries:
        entry.value = UNCHECKED
    return model.SerializeToString()


def _read(path: Path) -> tuple[onnx.ModelProto, list[onnx.StringStringEntryProto]]:
    """The model, and the entries that name its data files."""
    model = onnx.ModelProto.FromString(path.read_bytes())
    _decode(model)
    entries = (
        e for tensor in tensors_of(model) if is_external(tensor) for e in tensor.external_data
    )
    return model, [entry for entry in entries if entry.key == "location"]


def _decode(message: Message) -> None:
    """Spells every name as the importer does."""
    for field, value in message.ListFields():
        if field.type == field.TYPE_MESSAGE:
            for inner in [value] if isinstance(value, Message) else value:
                _decode(inner)
        elif field.type == field.TYPE_STRING and isinstance(value, str | bytes):
            setattr(message, field.name, text(value))
        elif field.type == field.TYPE_STRING:
            value[:] = [text(item) for item in value]
