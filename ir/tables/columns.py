"""The tables' columns, and their layout in Arrow's buffers.

The buffers are filled here, because a digest then needs no pyarrow, and because `pyarrow.array`
imports pandas.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
from blake3 import blake3

from graphmill.ir.tensor import Payload

if TYPE_CHECKING:
    import pyarrow as pa

FORMAT = 1
"""The version of the header and the columns."""

Row: TypeAlias = tuple[Any, ...]

COLUMNS = {
    "nodes": {
        "graph": "int",
        "position": "int",
        "op_type": "text",
        "domain": "text",
        "overload": "text",
        "name": "text",
        "input_count": "int",
        "attributes": "text",
        "stale": "bool",
        "sources": "list text",
        "rules": "list text",
        "marks": "text",
        "doc": "text",
        "metadata": "text",
        "extra": "text",
    },
    "edges": {
        "graph": "int",
        "name": "text",
        "kind": "text",
        "producer": "int",
        "slot": "int",
        "consumers": "list int",
        "consumer_slots": "list int",
        "is_output": "bool",
        "constant": "int",
        "default": "text",
        "dtype": "text",
        "shape": "list text",
        "elements": "list text",
        "containers": "list text",
        "declared": "text",
        "marks": "text",
        "doc": "text",
        "metadata": "text",
    },
    "constants": {
        "dtype": "text",
        "shape": "list int",
        "digest": "text",
        "nbytes": "int",
        "data": "bytes",
        "external": "text",
        "name": "text",
        "doc": "text",
        "metadata": "text",
    },
}


class Column(NamedTuple):
    length: int
    buffers: list[bytes | None]
    """Arrow's: the validity bits, if any cell is null, then the offsets and the values."""
    items: Column | None = None
    """The cells of all lists, one after another."""

    def parts(self) -> Iterator[bytes]:
        yield f"{self.length} {[len(buffer or b'') for buffer in self.buffers]}".encode()
        yield from filter(None, self.buffers)
        if self.items is not None:
            yield from self.items.parts()


@dataclass(frozen=True)
class Tables:
    header: dict[str, Any]
    columns: dict[str, list[Column]]
    """By table, in the order of `COLUMNS`."""
    weights: list[Payload]
    """The payloads that `constants` holds only by their digests."""

    @staticmethod
    def of(
        header: dict[str, Any], rows: Mapping[str, Sequence[Row]], weights: list[Payload]
    ) -> Tables:
        columns = {}
        for table, kinds in COLUMNS.items():
            cells = zip(*rows[table], strict=True) if rows[table] else [()] * len(kinds)
            columns[table] = [_column(*pair) for pair in zip(kinds.values(), cells, strict=True)]
        return Tables(header, columns, weights)

    def digest(self) -> str:
        hasher = blake3(to_json([FORMAT, self.header]).encode())
        for column in chain.from_iterable(self.columns.values()):
            for part in column.parts():
                hasher.update(part)
        return hasher.hexdigest()

    def arrow(self, table: str) -> pa.Table:
        import pyarrow as pa

        pairs = zip(COLUMNS[table].values(), self.columns[table], strict=True)
        return pa.Table.from_arrays([_array(*pair) for pair in pairs], list(COLUMNS[table]))

    def file(self, table: str) -> bytes:
        return file_of(self.arrow(table))


def file_of(table: pa.Table) -> bytes:
    """A table in Arrow's file format, also known as Feather."""
    import pyarrow as pa

    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


def rows_in(file: bytes) -> list[Row]:
    import pyarrow as pa

    options = pa.ipc.IpcReadOptions(use_threads=False)
    table = pa.ipc.open_file(pa.py_buffer(file), options=options).read_all()
    return list(zip(*(column.to_pylist() for column in table.columns), strict=True))


def _plain(number: object) -> object:
    if isinstance(number, np.generic):
        return number.item()
    raise TypeError(f"a graph's annotations have to be JSON, and {number!r} is not")


to_json = json.JSONEncoder(separators=(",", ":"), default=_plain).encode

_EMPTY = {"int": 0, "bool": False, "text": "", "bytes": b""}


def _column(kind: str, cells: Sequence[Any]) -> Column:
    valid = None
    if None in cells:
        valid, empty = _bits([cell is not None for cell in cells]), _EMPTY.get(kind, ())
        cells = [empty if cell is None else cell for cell in cells]
    if kind == "int":
        return Column(len(cells), [valid, np.array(cells, "<i8").tobytes()])
    if kind == "bool":
        return Column(len(cells), [valid, _bits(cells)])
    if kind == "text":
        cells = list(map(str.encode, cells))
    offsets = np.fromiter(chain([0], map(len, cells)), "<i8").cumsum().tobytes()
    if kind in ("text", "bytes"):
        return Column(len(cells), [valid, offsets, b"".join(cells)])
    items = _column(kind.removeprefix("list "), list(chain.from_iterable(cells)))
    return Column(len(cells), [valid, offsets], items)


def _bits(flags: Sequence[bool]) -> bytes:
    return np.packbits(np.array(flags, bool), bitorder="little").tobytes()


def _array(kind: str, column: Column) -> pa.Array[Any]:
    import pyarrow as pa

    buffers: list[Any] = [None if data is None else pa.py_buffer(data) for data in column.buffers]
    if column.items is not None:
        items = _array(kind.removeprefix("list "), column.items)
        return pa.Array.from_buffers(
            pa.large_list(items.type), column.length, buffers, children=[items]
        )
    types: dict[str, pa.DataType] = {
        "int": pa.int64(),
        "bool": pa.bool_(),
        "text": pa.large_string(),
        "bytes": pa.large_binary(),
    }
    return pa.Array.from_buffers(types[kind], column.length, buffers)
