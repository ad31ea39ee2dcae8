"""An archive to a model, whose weights stay in the file."""

from __future__ import annotations

from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from graphmill.formats.files import open_model
from graphmill.formats.stream.container import (
    Kind,
    Section,
    Unreadable,
    damaged,
    read_index,
    require_version,
)
from graphmill.formats.stream.schema import TABLES_VERSION
from graphmill.formats.stream.tables import decode
from graphmill.ir import Graph, ModelError
from graphmill.ir.limits import check_limits
from graphmill.ir.tensor import Payload, Span

_TABLES = [Kind.HEADER, Kind.NODES, Kind.EDGES, Kind.CONSTANTS]


@dataclass(frozen=True)
class Archive:
    model: Graph
    custom_data: bytes


def read_archive(path: str | PathLike[str], *, check_weights: bool = True) -> Archive:
    """The file must outlive the graph. A caller that reads no weight may skip their digests."""
    path = Path(path).absolute()
    try:
        with open_model(path) as (file, size):
            version, sections = read_index(file, size)
        require_version("tables", version, TABLES_VERSION)
        weights = sections[1 : -len(_TABLES)]
        if [s.kind for s in sections] != [
            Kind.CUSTOM_DATA,
            *[Kind.WEIGHT] * len(weights),
            *_TABLES,
        ]:
            raise damaged("its sections are not those of a model")
        others = [sections[0], *sections[-len(_TABLES) :]]
        held = {s.kind: bytes(_payload(path, s).view()) for s in others}
        mapped = {s.digest: _payload(path, s, check=check_weights) for s in weights}
        model = decode(held, mapped)
    except Unreadable as error:
        raise ModelError(f"{path.name} {error}") from None
    check_limits(model)
    return Archive(model, held[Kind.CUSTOM_DATA])


def _payload(path: Path, section: Section, *, check: bool = True) -> Payload:
    payload = Payload(Span(path, section.offset, section.size), None if check else section.digest)
    if payload.digest != section.digest:
        raise damaged(f"the section at byte {section.offset} has a wrong digest")
    return payload
