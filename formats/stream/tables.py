"""A model to an archive's header and tables, and back."""

from __future__ import annotations

import json
import struct
from collections.abc import Mapping
from typing import TYPE_CHECKING

from google.protobuf.json_format import ParseError

from graphmill.formats.stream import schema
from graphmill.formats.stream.annotations import check_annotations
from graphmill.formats.stream.arrow import read_table
from graphmill.formats.stream.consistency import Record, check_model
from graphmill.formats.stream.container import Kind, damaged, require
from graphmill.ir import Const, Graph
from graphmill.ir.tables import from_tables, to_tables
from graphmill.ir.tables.columns import file_of, to_json
from graphmill.ir.tensor import Payload

if TYPE_CHECKING:
    import pyarrow as pa

_NAMES = {Kind.NODES: "nodes", Kind.EDGES: "edges", Kind.CONSTANTS: "constants"}
_MALFORMED = (
    *(ArithmeticError, AttributeError, LookupError, OSError, RuntimeError),
    *(StopIteration, TypeError, ValueError, ParseError, struct.error),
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

    try:
        header = json.loads(sections[Kind.HEADER])
        require(schema.fits(header, schema.HEADER), "its header is not that of a model")
        tables = {name: read_table(name, sections[kind]) for kind, name in _NAMES.items()}
        check_model(header, {name: _records(name, t) for name, t in tables.items()}, weights)
        model = from_tables(header, {name: file_of(t) for name, t in tables.items()}, weights)
        check_annotations(model)
        _retype_constants(model)
    except (*_MALFORMED, pa.ArrowException) as error:
        raise damaged("its tables cannot be decoded") from error
    return model


def _retype_constants(model: Graph) -> None:
    """Inference works out all other types anew, but would take these on trust."""
    for root in [model, *(function.body for function in model.header.functions.values())]:
        for graph in root.graphs():
            for value in graph.values():
                if isinstance(value, Const):
                    value.type = Const(graph, value.name, value.tensor).type


def _records(name: str, table: pa.Table) -> list[Record]:
    for column, kind in schema.COLUMNS[name].items():
        cells = table[column]
        require(kind.endswith("?") or not cells.null_count, f'a cell of "{column}" is empty')
        if column in schema.CELLS:
            for text in set(cells.to_pylist()) - {None}:
                is_fit = schema.fits(json.loads(str(text)), schema.CELLS[column])
                require(is_fit, f'a cell of "{column}" has a wrong form')
    return table.to_pylist()
