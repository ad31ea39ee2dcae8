"""Reading a model's file without reading its weights."""

from __future__ import annotations

import secrets
from os import PathLike
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from graphmill.formats.files import open_model
from graphmill.formats.onnx import wire
from graphmill.formats.onnx.external import checked_location, entries_of, is_external
from graphmill.formats.onnx.fields import text
from graphmill.formats.onnx.importer import import_model
from graphmill.formats.onnx.tensors import Cut, tensors_of
from graphmill.formats.onnx.types import read_type
from graphmill.ir import Declared, Graph, ModelError
from graphmill.ir.limits import too_deep
from graphmill.ir.tensor import Span

_IR_VERSION_TAG = b"\x08"


def read_model(path: str | PathLike[str], *, infer: bool = True) -> Graph:
    """Import a file. Large weights stay where they are, so the files must outlive the graph."""
    path = Path(path).absolute()
    skeleton, cuts = _read_skeleton(path)
    return import_model(skeleton, path.parent, cuts, infer=infer)


def data_files_of(path: str | PathLike[str]) -> list[str]:
    """All data files that a model's file refers to, relative to its folder. None is opened."""
    skeleton, _ = _read_skeleton(Path(path))
    external = [t for t in tensors_of(skeleton) if is_external(t)]
    return sorted({checked_location(entries_of(t).get("location", "")) for t in external})


def declared_ports_of(path: Path) -> tuple[dict[str, Declared], dict[str, Declared]]:
    """The inputs that a caller has to feed, and the outputs. The graph is not imported."""
    graph = _read_skeleton(path)[0].graph
    weights = {t.name for t in (*graph.initializer, *(s.values for s in graph.sparse_initializer))}
    inputs, outputs = (
        {text(port.name): read_type(port.type, text(port.name)) for port in ports}
        for ports in ([port for port in graph.input if port.name not in weights], graph.output)
    )
    return inputs, outputs


def ports_not_in_utf8(path: Path) -> list[str]:
    """The inputs and outputs that get another name on import, by that name."""
    graph = _read_skeleton(path)[0].graph
    return [text(p.name) for p in (*graph.input, *graph.output) if text(p.name) != p.name]


def _read_skeleton(path: Path) -> tuple[onnx.ModelProto, dict[bytes, Cut]]:
    """The model with a token in the place of each large payload, and what the tokens stand for."""
    cuts: dict[bytes, Cut] = {}

    def cut(field: wire.Field) -> tuple[int, bytes]:
        token = secrets.token_bytes(16)  # Random, so that no real payload is taken for one.
        cuts[token] = Cut(field.number, Span(path, field.start, field.stop - field.start))
        return wire.RAW_DATA, token

    head = b""
    not_a_model = ModelError(f"{path.name} is not an ONNX model, or is damaged")
    try:
        with open_model(path) as (file, size):
            head = file.read(len(_IR_VERSION_TAG))
            file.seek(0)
            pieces = wire.swap_payloads(file, size, cut)
        skeleton = onnx.ModelProto.FromString(wire.join(pieces))
    except DecodeError as error:
        if isinstance(error, wire.Truncated) and head.startswith(_IR_VERSION_TAG):
            raise ModelError(f"{path.name} is truncated; copy or download it again") from None
        if "MaxDepth" in str(error):
            raise too_deep() from None
        raise not_a_model from None
    if not skeleton.HasField("graph"):
        raise not_a_model
    return skeleton, cuts
