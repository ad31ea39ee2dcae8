"""A model to an archive."""

from collections.abc import Iterator

from graphmill.formats.stream.container import Kind, pack
from graphmill.formats.stream.schema import TABLES_VERSION
from graphmill.formats.stream.tables import encode
from graphmill.ir import Graph
from graphmill.ir.files import Bytes
from graphmill.ir.tensor import Payload


def archive_chunks(model: Graph, custom_data: bytes = b"") -> Iterator[Bytes]:
    """The archive in consecutive pieces, for `writelines`. Equal graphs give equal bytes."""
    tables, weights = encode(model)
    distinct = {payload.digest: payload for payload in weights}
    contents = [
        (Kind.CUSTOM_DATA, Payload(custom_data)),
        *((Kind.WEIGHT, payload) for payload in distinct.values()),
        *((kind, Payload(content)) for kind, content in tables.items()),
    ]
    return pack(contents, TABLES_VERSION)
