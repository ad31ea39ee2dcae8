"""A model to an archive's header and tables, and back."""

from __future__ import annotations

import json
import struct
from collections.abc import Mapping
from typing import Any

from graphmill.formats.stream import schema
from graphmill.formats.stream.consistency import Record, check_model, require
from graphmill.formats.stream.container import Kind, damaged
from graphmill.ir import Graph
from graphmill.ir.tables import from_tables, to_tables
from graphmill.ir.tables.columns import to_json
from graphmill.ir.tensor import Payload

_NAMES = {Kind.NODES: "nodes", Kind.EDGES: "edges", Kind.CONSTANTS: "constants"}
_MALFORMED = (
    *(ArithmeticError, AttributeError, LookupError, OSError, RuntimeError),
    *(StopIteration, TypeError, ValueError, struct.error),
)
"""What JSON, Arrow and the decoder raise for content that makes no sense."""


def encode(model: Graph) -> tuple[dict[Kind, bytes], list[Payload]]:
    """The sections that describe the model, and the weights that they name by digest."""
    tables = to_tables(model)
    files = {kind: tables.file(name) for kind, name in _NAMES.items()}
    return {Kind.HEADER: to_json(tables.header).encode(), **files}, tables.weights


def decode(sections: Mapping[Kind, bytes], weights: Mapping[str, Payload]) -> Graph:
    """Right digests say nothing of the program that wrote the sections, so all is checked."""
    import pyarrow as pa

    files = {name: sections[kind] for kind, name in _NAMES.items()}
    try:
        header = json.loads(sections[Kind.HEADER])
        require(schema.fits(header, schema.HEADER), "its header is not that of a model")
        check_model(header, {name: _records(name, file) for name, file in files.items()}, weights)
        return from_tables(header, files, weights)
    except (*_MALFORMED, pa.ArrowException) as error:
        raise damaged("its tables cannot be decoded") from error


def _records(name: str, file: bytes) -> list[Record]:
    import pyarrow as pa

    types: dict[str, Any] = {
        "int": pa.int64(),
        "bool": pa.bool_(),
        "text": pa.large_string(),
        "bytes": pa.large_binary(),
        "list int": pa.large_list(pa.int64()),
        "list text": pa.large_list(pa.large_string()),
    }
    columns, options = schema.COLUMNS[name], pa.ipc.IpcReadOptions(use_threads=False)
    reader = pa.ipc.open_file(pa.py_buffer(file), options=options)
    wanted = pa.schema([(column, types[kind.rstrip("?")]) for column, kind in columns.items()])
    require(reader.schema.equals(wanted), f'its table "{name}" has other columns')
    table = reader.read_all()
    table.validate(full=True)  # Arrow itself trusts the offsets in a file.
    for column, kind in columns.items():
        cells = table[column]
        require(kind.endswith("?") or not cells.null_count, f'a cell of "{column}" is empty')
        if column in schema.CELLS:
            for text in set(cells.to_pylist()) - {None}:
                is_fit = schema.fits(json.loads(str(text)), schema.CELLS[column])
                require(is_fit, f'a cell of "{column}" has a wrong form')
    return table.to_pylist()
