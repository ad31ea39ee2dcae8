"""From bytes to a `File`. The numbers given to a table are the slots of the schema's fields."""

import mmap
from pathlib import Path
from typing import NamedTuple

from graphmill.formats.circle.reading.enums import OPERATORS
from graphmill.formats.circle.reading.model import File, Operator, Signature, Subgraph
from graphmill.formats.circle.reading.operand import read_operands
from graphmill.formats.circle.reading.options import read_options
from graphmill.formats.circle.reading.structure import check_calls, check_order
from graphmill.formats.circle.reading.tables import Corrupt, Source, Table, Unsupported, pick, place
from graphmill.formats.files import open_model
from graphmill.ir.errors import ModelError
from graphmill.ir.tensor import Payload

_CIRCLE, _TFLITE = b"CIR0", b"TFL3"
_CHANNELS_FIRST = 1


class _Code(NamedTuple):
    name: str
    version: int
    custom_name: str


def read_file(path: Path) -> File:
    """Large weights stay where they are, so the file must outlive what is built from it."""
    with open_model(path) as (stream, _):
        identifier = stream.read(8)[4:]
        if identifier not in (_CIRCLE, _TFLITE):
            raise ModelError(
                f"{path.name} is not a TFLite or Circle model: "
                "bytes 4 to 7 are neither TFL3 nor CIR0"
            )
        data = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
    try:
        return _read_model(Source(path.absolute(), data, is_circle=identifier == _CIRCLE))
    except Corrupt as error:
        raise ModelError(
            f"{path.name} is truncated or corrupt: {error}; copy or export it again"
        ) from None
    except Unsupported as error:
        raise ModelError(f"{path.name} cannot be imported: {error}") from None


def _read_model(source: Source) -> File:
    with place("header"):
        model = source.root()
        description = model.text(3)
    with place("operator codes"):
        codes = [_read_code(table) for table in model.tables(1)]
    with place("buffers"):
        buffers = [source.payload(*table.bytes_extent(0, 1)) for table in model.tables(4)]
    with place("metadata"):
        metadata = {
            table.text(0): pick(buffers, table.number(1, "I"), "buffer")
            for table in model.tables(6)
        }
    with place("subgraphs"):
        tables = model.tables(2)
    if not tables:
        raise Corrupt("it has no subgraph")
    file = File(source.path, source.is_circle, description, metadata)
    for index, table in enumerate(tables):
        with place(f"subgraph {index}"):
            file.subgraphs.append(_read_subgraph(file, index, table, codes, buffers))
    check_calls(file.subgraphs)
    with place("signatures"):
        file.signatures.extend(_read_signature(file, table) for table in model.tables(7))
    return file


def _read_code(table: Table) -> _Code:
    old, new = table.number(0, "b"), table.number(3, "i")
    # Old files have only the first field, and there Circle's own operators are negative.
    code = old if old < 0 else max(old, new)
    return _Code(OPERATORS.get(code, f"CODE_{code}"), table.number(2, "i", 1), table.text(1))


def _read_subgraph(
    file: File, index: int, table: Table, codes: list[_Code], buffers: list[Payload]
) -> Subgraph:
    if file.is_circle and table.number(5, "b") == _CHANNELS_FIRST:
        raise Unsupported(
            f"subgraph {index} has the data format CHANNELS_FIRST; export it with channels last"
        )
    inputs, operators = table.ints(1), table.tables(3)
    written = {*inputs, *(output for node in operators for output in node.ints(2))}
    tensors = read_operands(table.tables(0), buffers, written)
    subgraph = Subgraph(
        index,
        table.text(4),
        tensors,
        [pick(tensors, i, "tensor") for i in inputs],
        [pick(tensors, i, "tensor") for i in table.ints(2)],
    )
    for position, node in enumerate(operators):
        with place(f"operator {position}"):
            subgraph.operators.append(_read_operator(file, subgraph, position, node, codes))
    check_order(subgraph)
    return subgraph


def _read_operator(
    file: File, subgraph: Subgraph, index: int, table: Table, codes: list[_Code]
) -> Operator:
    code = pick(codes, table.number(0, "I"), "operator code")
    tensors = subgraph.tensors
    return Operator(
        file,
        subgraph,
        index,
        code.name,
        code.version,
        code.custom_name,
        custom_options=table.source.copy(*table.bytes_extent(5, 9)),
        options=read_options(code.name, table.number(3, "B"), table.table(4)),
        inputs=[None if i == -1 else pick(tensors, i, "tensor") for i in table.ints(1)],
        outputs=[pick(tensors, i, "tensor") for i in table.ints(2)],
    )


def _read_signature(file: File, table: Table) -> Signature:
    subgraph = pick(file.subgraphs, table.number(4, "I"), "subgraph")

    def aliases(slot: int) -> dict[str, int]:
        return {
            alias.text(0): pick(subgraph.tensors, alias.number(1, "I"), "tensor").index
            for alias in table.tables(slot)
        }

    return Signature(table.text(2), subgraph.index, aliases(0), aliases(1))
