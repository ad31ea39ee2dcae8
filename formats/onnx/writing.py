"""Writing a model's files without holding its weights."""

from __future__ import annotations

import io
from collections import defaultdict
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Literal, TypeAlias, get_args

import onnx
from blake3 import blake3

from graphmill.formats.onnx import wire
from graphmill.formats.onnx.exporter import export_model
from graphmill.formats.onnx.external import MODEL_FILE, DataFile, checked_location, location_of
from graphmill.formats.onnx.tensors import TensorWriter
from graphmill.ir import Graph, ModelError, Tensor
from graphmill.ir.census import all_tensors
from graphmill.ir.files import staged
from graphmill.ir.tensor import INLINE_BYTES, Payload, Span

ExternalData: TypeAlias = Literal["auto", "always", "never"]

MAX_MODEL_BYTES = (2 << 30) - (1 << 20)
"""Protobuf parses no message of 2 GiB, and a runtime adds a little to the one that it loads."""


def write_model(
    model: Graph,
    path: str | PathLike[str],
    *,
    external_data: ExternalData = "auto",
    rename: Mapping[str, str] | None = None,
    digests: dict[Path, str] | None = None,
) -> list[Path]:
    """Export a model, and return its files: those with data, then its own.

    `auto` writes data files if the source has them or the model is too large without. They keep
    the source's names, unless `rename` gives others. `digests` is filled with each file's BLAKE3,
    which a second thread computes meanwhile.
    """
    if external_data not in get_args(ExternalData):
        raise ValueError(f'external_data is "auto", "always" or "never", not {external_data!r}')
    path = Path(path)
    files = _lay_out(model, path, external_data, rename or {})
    if wire.size_of(files[path]) > MAX_MODEL_BYTES and external_data == "auto":
        files = _lay_out(model, path, "always", rename or {})
    if (size := wire.size_of(files[path])) > MAX_MODEL_BYTES:
        advice = "; allow external data" if external_data == "never" else ""
        raise ModelError(f"{path.name} would have {size} bytes, but ONNX allows 2 GiB{advice}")
    try:
        _protect_sources(model, files)
        with ThreadPoolExecutor(1) as thread:
            hashed = thread.map(_digest, () if digests is None else files.values())
            _write_all(files)
            if digests is not None:
                digests.update(zip(files, hashed, strict=True))
    except OSError as error:
        raise ModelError(f"cannot write {path}: {error.strerror}") from error
    return list(files)


def _lay_out(
    model: Graph, path: Path, mode: ExternalData, rename: Mapping[str, str]
) -> dict[Path, list[wire.Piece]]:
    main_file = model.header.extra.get("data_file", "")
    if mode == "always" and not main_file:
        main_file = f"{path.stem}.onnx_data"
    writer = _StreamingWriter(model, mode, main_file, rename)
    pieces = writer.fill(export_model(model, writer).SerializeToString(deterministic=True))
    files = {path.parent / name: file.pieces for name, file in sorted(writer.files.items())}
    if path in files:
        raise ModelError(f"{path.name} is the name of the model's external data; choose another")
    return files | {path: pieces}


class _StreamingWriter(TensorWriter):
    """Sends large payloads to data files, or leaves a placeholder in the message for each."""

    def __init__(
        self, model: Graph, mode: ExternalData, main_file: str, rename: Mapping[str, str]
    ) -> None:
        super().__init__(model.header)
        self.files: dict[str, DataFile] = defaultdict(DataFile)
        self._mode = mode
        self._main_file = main_file
        self._rename = rename
        self._deferred: list[tuple[int, Payload]] = []

    def fill(self, skeleton: bytes) -> list[wire.Piece]:
        """The serialized model with the payloads in the places of their placeholders."""

        def payload_at(field: wire.Field) -> tuple[int, Payload]:
            return self._deferred[int(skeleton[field.start : field.stop])]

        return wire.swap_payloads(io.BytesIO(skeleton), len(skeleton), payload_at)

    def _embed(self, proto: onnx.TensorProto, field: int, payload: Payload) -> None:
        if payload.size <= INLINE_BYTES:
            super()._embed(proto, field, payload)
        else:
            # An index, made just long enough to count as a large payload.
            proto.raw_data = str(len(self._deferred)).encode().ljust(INLINE_BYTES + 1)
            self._deferred.append((field, payload))

    def _place(self, proto: onnx.TensorProto, tensor: Tensor, movable: bool) -> None:
        if not (location := self._location(tensor, movable)):
            super()._place(proto, tensor, movable)
            return
        location = checked_location(self._rename.get(location, location))
        offset = self.files[location].add(tensor)
        proto.data_location = onnx.TensorProto.EXTERNAL
        for key, value in (("location", location), ("offset", offset), ("length", tensor.nbytes)):
            proto.external_data.add(key=key, value=str(value))

    def _location(self, tensor: Tensor, movable: bool) -> str:
        if self._mode == "never":
            return ""
        if self._mode == "always" and tensor.external == MODEL_FILE:
            tensor = replace(tensor, external="")
        return location_of(tensor, self._main_file if movable else "")


def _protect_sources(model: Graph, targets: Iterable[Path]) -> None:
    places = (tensor.payload.place for tensor in all_tensors(model))
    paths = {place.path for place in places if isinstance(place, Span)}
    paths = {path for path in paths if path.exists()}
    # A rename replaces a link, not what it points to, so a source is its link and its target.
    sources = {_entry(path) for path in paths} | {_entry(path.resolve()) for path in paths}
    for target in targets:
        if target.exists() and _entry(target) in sources:
            raise ModelError(
                f"{target} holds the weights of the source, and would be overwritten; "
                "write to another folder"
            )


def _entry(path: Path) -> tuple[int, int, int]:
    """Equal for two spellings of one name in one folder."""
    folder = path.parent.stat()
    return folder.st_dev, folder.st_ino, path.lstat().st_ino


def _digest(pieces: list[wire.Piece]) -> str:
    hasher = blake3()
    for chunk in wire.stream(pieces):
        hasher.update(chunk)
    return hasher.hexdigest()


def _write_all(files: Mapping[Path, list[wire.Piece]]) -> None:
    """Nothing is renamed until all is written, so a failure leaves the earlier files."""
    with ExitStack() as stack:
        temporaries = []
        for path, pieces in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            temporaries.append(stack.enter_context(staged(path.parent, wire.stream(pieces))))
        for temporary, path in zip(temporaries, files, strict=True):
            temporary.replace(path)
