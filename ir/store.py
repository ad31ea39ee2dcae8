"""The store: graphs and weights in immutable files that are named by their digests."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from blake3 import blake3

from graphmill.ir.census import all_tensors
from graphmill.ir.dtypes import Array, DType
from graphmill.ir.errors import ModelError
from graphmill.ir.files import Bytes, mark_used, staged
from graphmill.ir.graph import Graph
from graphmill.ir.tables import FORMAT, from_tables, graph_digest, to_tables
from graphmill.ir.tables.columns import to_json
from graphmill.ir.tensor import INLINE_BYTES, Payload, Span, Tensor, byte_size

__all__ = ["CacheMiss", "Store", "graph_digest"]

Status: TypeAlias = tuple[int, int, int, int] | None
"""A file's size, times and inode, or None if it is missing."""

_DIGEST = re.compile("[0-9a-f]{64}")


class CacheMiss(ModelError):
    """An entry that was there a moment ago is missing or damaged."""


class Store:
    """Many processes may share a folder. An entry that is damaged counts as missing."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder).absolute()
        self._blobs = self.folder / "blobs"
        self._intact: dict[Path, tuple[str, Status]] = {}
        """The files whose digests were checked, with their status at that time."""
        self._in_sources: dict[str, tuple[Span, Status]] = {}
        """By digest, the weights that lie outside the store."""

    def put_tensor(
        self, dtype: DType, shape: Iterable[int], pieces: Iterable[Bytes | Array]
    ) -> Tensor:
        """Make a tensor from consecutive pieces of its payload, holding one at a time."""
        shape, chunks, size = tuple(shape), map(_bytes_of, pieces), 0
        head: list[Bytes] = []
        for chunk in chunks:
            size += len(chunk)
            if size > INLINE_BYTES:
                payload = self._put_blob(chain(head, [chunk], chunks))
                break
            head.append(bytes(chunk))  # A copy, since the caller may use its buffer again.
        else:
            payload = Payload(b"".join(head))
        if dtype is not DType.STRING and payload.size != byte_size(dtype, shape):
            raise ValueError(f"{payload.size} bytes are not the payload of {dtype}{list(shape)}")
        return Tensor(dtype, shape, payload)

    def put_graph(self, model: Graph) -> str:
        """Store a model, and return its digest. Weights that lie in other files stay there."""
        tables = to_tables(model)
        digest, weights = tables.digest(), tables.weights
        self._keep(weights)
        if self._intact_header(digest) is None:
            folder, hashes = self.folder / "graphs" / digest, {}
            for table in tables.columns:
                hashes[table] = self._put_file(folder / f"{table}.arrow", tables.file(table))
            entry = {
                "format": FORMAT,
                "model": tables.header,
                "tables": hashes,
                "weights": {payload.digest: payload.size for payload in weights},
            }
            sealed = entry | {"seal": _seal(digest, entry)}
            self._put_file(folder / "header.json", to_json(sealed).encode())
        return digest

    def has_graph(self, digest: str) -> bool:
        """Whether the tables and all their weights are there, and intact."""
        entry = self._intact_header(digest)
        return entry is not None and self._weights(entry) is not None

    def get_graph(self, digest: str) -> Graph:
        """A new copy of a model. Raises CacheMiss where `has_graph` is false."""
        entry = self._intact_header(digest)
        if entry is not None and (weights := self._weights(entry)) is not None:
            folder = self.folder / "graphs" / digest
            files = {table: _read(folder / f"{table}.arrow") for table in entry["tables"]}
            if {table: _hash(file) for table, file in files.items()} == entry["tables"]:
                return from_tables(entry["model"], files, weights)
        raise self._miss()

    def put_import(self, model: Graph, source: str | os.PathLike[str]) -> str:
        """Note where the weights of a model that was just read lie. Returns the note's digest."""
        source = Path(source).absolute()
        payloads = [t.payload for t in all_tensors(model) if t.nbytes > INLINE_BYTES]
        spans = {p.digest: span for p in payloads if (span := self._place_in_source(p))}
        weights = {
            digest: [_relative(span.path, source), span.offset, span.size]
            for digest, span in spans.items()
        }
        content = to_json({"format": FORMAT, "weights": weights}).encode()
        index = self._put_file(self.folder / "imports" / f"{_hash(content)}.json", content)
        statuses = _statuses(spans.values())
        self._put_file(self._witness(index, statuses), b"")
        self._learn(spans, statuses)
        return index

    def use_import(self, index: str, source: str | os.PathLike[str]) -> bool:
        """Find weights where `put_import` noted them, in a source that may have moved since.

        False if the note is lost or the files hold other weights. These are read only if they are
        not the files that were seen before.
        """
        source = Path(source).absolute()
        content = _read(self.folder / "imports" / f"{index}.json") if _is_digest(index) else b""
        if _hash(content) != index or (entry := json.loads(content))["format"] != FORMAT:
            return False
        spans = {
            digest: Span(source.parent / file if file else source, offset, size)
            for digest, (file, offset, size) in entry["weights"].items()
        }
        statuses = _statuses(spans.values())
        if not (witness := self._witness(index, statuses)).exists():
            if any(_hash_of(span) != digest for digest, span in spans.items()):
                return False
            with suppress(ModelError):  # A store that cannot be written can still be read.
                self._put_file(witness, b"")
        mark_used(witness)
        mark_used(self.folder / "imports" / f"{index}.json")
        self._learn(spans, statuses)
        return True

    def _learn(self, spans: dict[str, Span], statuses: dict[Path, Status]) -> None:
        self._in_sources |= {digest: (span, statuses[span.path]) for digest, span in spans.items()}

    def _witness(self, index: str, statuses: dict[Path, Status]) -> Path:
        """An empty file that says that files of this status were found to fit an index."""
        seen = _hash(to_json([index, *statuses.values()]).encode())
        return self.folder / "imports" / f"{seen}.seen"

    def _place_in_source(self, payload: Payload) -> Span | None:
        place = payload.place
        return place if isinstance(place, Span) and place.path.parent != self._blobs else None

    def _keep(self, payloads: Iterable[Payload]) -> None:
        status_of = cache(_status)
        for payload in payloads:
            digest = payload.digest
            if span := self._place_in_source(payload):
                # A place that is known keeps its status, or a changed source would pass as intact.
                known, status = self._in_sources.get(digest, (None, None))
                if known is None or (known is not span and status_of(known.path) != status):
                    self._in_sources[digest] = span, status_of(span.path)
            elif not self._is_intact(self._blobs / digest, digest):
                if isinstance(payload.place, Span):
                    raise self._miss()
                self._put_blob(payload.chunks())

    def _weights(self, entry: dict[str, Any]) -> dict[str, Payload] | None:
        status_of = cache(_status)
        weights = {}
        for digest, size in entry["weights"].items():
            span, status = self._in_sources.get(digest, (None, None))
            if span is None or status is None or status_of(span.path) != status:
                span = Span(self._blobs / digest, 0, size)
                if not self._is_intact(span.path, digest):
                    return None
            weights[digest] = Payload(span, digest)
        return weights

    def _intact_header(self, digest: str) -> dict[str, Any] | None:
        """A graph's `header.json`, if it and its tables are intact."""
        if not _is_digest(digest):
            return None
        folder = self.folder / "graphs" / digest
        try:
            entry = json.loads(_read(folder / "header.json"))
        except (ValueError, RecursionError):
            return None
        if not isinstance(entry, dict) or entry.pop("seal", None) != _seal(digest, entry):
            return None
        tables = entry["tables"].items()
        intact = all(self._is_intact(folder / f"{table}.arrow", h) for table, h in tables)
        if intact:
            mark_used(folder)  # Not its files, whose status stands for their content.
        return entry if intact else None

    def _is_intact(self, path: Path, digest: str) -> bool:
        if (status := _status(path)) is None:
            return False
        if self._intact.get(path) != (digest, status):
            if _hash_of(Span(path, 0, status[0])) != digest:
                return False
            self._intact[path] = digest, status
        return True

    def _put_blob(self, chunks: Iterable[Bytes]) -> Payload:
        hasher = blake3()

        def hashed() -> Iterator[Bytes]:
            for chunk in chunks:
                hasher.update(chunk)
                yield chunk

        with self._staged(self._blobs, hashed()) as temporary:
            size, digest = temporary.stat().st_size, hasher.hexdigest()
            path = self._blobs / digest
            if not self._is_intact(path, digest):
                self._publish(temporary, path, digest)
        return Payload(Span(path, 0, size), digest)

    def _put_file(self, path: Path, content: bytes) -> str:
        digest = _hash(content)
        with self._staged(path.parent, [content]) as temporary:
            self._publish(temporary, path, digest)
        return digest

    @contextmanager
    def _staged(self, folder: Path, chunks: Iterable[Bytes]) -> Iterator[Path]:
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            folder.mkdir(parents=True, exist_ok=True)
            with staged(folder, chunks) as temporary:
                yield temporary
        except OSError as error:
            message = f"cannot write to the cache in {self.folder}: {error.strerror}"
            raise ModelError(message) from error

    def _publish(self, temporary: Path, path: Path, digest: str) -> None:
        # Dated back, so that even a change within the same tick of the clock shows in the status.
        earlier = temporary.stat().st_mtime - 2
        os.utime(temporary, (earlier, earlier))
        temporary.replace(path)
        self._intact[path] = digest, _status(path)

    def _miss(self) -> CacheMiss:
        return CacheMiss(f"the source or the cache in {self.folder} has changed; run again")


def _bytes_of(piece: Bytes | Array) -> memoryview:
    """Python's buffers know neither bfloat16 nor a cast from a shape with a zero."""
    array = np.frombuffer(piece, np.uint8) if isinstance(piece, bytes) else np.asarray(piece)
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def _relative(path: Path, source: Path) -> str:
    """The model's own file has no name here, so that it may be renamed."""
    return "" if path == source else Path(os.path.relpath(path, source.parent)).as_posix()


def _seal(digest: str, entry: dict[str, Any]) -> str:
    """Ties a header's content to the name that it is stored under."""
    return _hash(to_json([FORMAT, digest, entry]).encode())


def _is_digest(text: str) -> bool:
    return _DIGEST.fullmatch(text) is not None


def _hash(content: bytes) -> str:
    return blake3(content).hexdigest()


def _hash_of(span: Span) -> str | None:
    try:
        return Payload(span).digest
    except ModelError:
        return None


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError:
        return b""


def _status(path: Path) -> Status:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def _statuses(spans: Iterable[Span]) -> dict[Path, Status]:
    return {path: _status(path) for path in dict.fromkeys(span.path for span in spans)}
