"""Reading a table that another program may have written."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import flatbuffers

from graphmill.formats.stream import schema
from graphmill.formats.stream.container import require

if TYPE_CHECKING:
    import pyarrow as pa

_MAGIC = b"ARROW1\0\0"
# Where a flatbuffer's vtable lists these fields of Arrow's Message and RecordBatch.
_HEADER, _COMPRESSION = 8, 10


def read_table(name: str, file: bytes) -> pa.Table:
    """The table is never much larger than its file.

    So it is read as the stream that the file holds, since a footer may list one batch many times,
    and is not to be compressed.
    """
    import pyarrow as pa

    types: dict[str, Any] = {
        "int": pa.int64(),
        "bool": pa.bool_(),
        "text": pa.large_string(),
        "bytes": pa.large_binary(),
        "list int": pa.large_list(pa.int64()),
        "list text": pa.large_list(pa.large_string()),
    }
    require(file.startswith(_MAGIC), f'its table "{name}" is no Arrow file')
    stream = pa.py_buffer(file).slice(len(_MAGIC))
    reader = pa.ipc.open_stream(stream, options=pa.ipc.IpcReadOptions(use_threads=False))
    columns = [(column, types[kind.rstrip("?")]) for column, kind in schema.COLUMNS[name].items()]
    require(reader.schema.equals(pa.schema(columns)), f'its table "{name}" has other columns')
    _, *batches = pa.ipc.MessageReader.open_stream(stream)
    require(all(map(_is_plain, batches)), f'its table "{name}" is not in plain batches')
    table = reader.read_all()
    table.validate(full=True)  # Arrow itself trusts the offsets in a file.
    return table


def _is_plain(message: pa.Message) -> bool:
    """pyarrow does not tell whether a batch is compressed. Version 4 said so in another way."""
    import pyarrow as pa

    if message.type != "record batch" or message.metadata_version < pa.ipc.MetadataVersion.V5:
        return False
    data = message.metadata.to_pybytes()
    root = flatbuffers.Table(data, int.from_bytes(data[:4], "little"))
    batch = flatbuffers.Table(data, root.Indirect(root.Pos + root.Offset(_HEADER)))
    return not batch.Offset(_COMPRESSION)
