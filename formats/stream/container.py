"""An archive's bytes: a preamble, the sections, and a footer that lists them."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from typing import BinaryIO

from blake3 import blake3

from graphmill.ir.files import Bytes
from graphmill.ir.tensor import Payload

MAGIC = b"GRAPHMIL"
VERSION = 1

_ALIGNMENT = 64
_PREAMBLE = struct.Struct("<8sQ")
_ENTRY = struct.Struct("<QQQ32s")
"""A section's kind, offset, size and digest."""
_COUNTS = struct.Struct("<QQ")
"""The version of the tables, and the number of sections."""
_SEAL = struct.Struct("<32s8s")
"""The digest of the preamble, the entries and the counts; then the magic again."""


class Kind(IntEnum):
    CUSTOM_DATA = 1
    WEIGHT = 2
    HEADER = 3
    NODES = 4
    EDGES = 5
    CONSTANTS = 6


@dataclass(frozen=True)
class Section:
    kind: Kind
    offset: int
    size: int
    digest: str


class Unreadable(Exception):
    """The message follows the file's name."""


def damaged(what: str) -> Unreadable:
    return Unreadable(f"is damaged ({what}); copy or download it again")


def require(holds: bool, fault: str) -> None:
    if not holds:
        raise damaged(fault)


def require_version(what: str, found: int, newest: int) -> None:
    if found > newest:
        raise Unreadable(
            f"has {what} of version {found}, and this release reads up to {newest}; "
            "upgrade graphmill"
        )
    if found < 1:
        raise damaged(f"it has {what} of version {found}")


def pack(contents: Iterable[tuple[Kind, Payload]], tables_version: int) -> Iterator[Bytes]:
    """The file in consecutive pieces."""
    preamble = _PREAMBLE.pack(MAGIC, VERSION)
    yield preamble
    end, entries = len(preamble), []
    for kind, payload in contents:
        offset = _aligned(end)
        yield bytes(offset - end)
        yield from payload.chunks()
        end = offset + payload.size
        entries.append(_ENTRY.pack(kind, offset, payload.size, bytes.fromhex(payload.digest)))
    index = b"".join(entries) + _COUNTS.pack(tables_version, len(entries))
    yield index + _SEAL.pack(blake3(preamble + index).digest(), MAGIC)


def read_index(file: BinaryIO, size: int) -> tuple[int, list[Section]]:
    """The version of the tables, and the sections. Checks every byte that lies in none of them."""

    def read(start: int, stop: int) -> bytes:
        file.seek(start)
        return file.read(stop - start)

    preamble = read(0, _PREAMBLE.size)
    if not MAGIC.startswith(preamble[: len(MAGIC)]):
        raise Unreadable("is not a graphmill archive, or is damaged")
    truncated = Unreadable("is truncated, or its end is damaged; copy or download it again")
    if len(preamble) < _PREAMBLE.size:
        raise truncated
    require_version("a format", _PREAMBLE.unpack(preamble)[1], VERSION)

    seal_at = size - _SEAL.size
    counts_at = seal_at - _COUNTS.size
    if counts_at < len(preamble):
        raise truncated
    digest, magic = _SEAL.unpack(read(seal_at, size))
    if magic != MAGIC:
        raise truncated
    tables_version, count = _COUNTS.unpack(read(counts_at, seal_at))
    index_at = counts_at - count * _ENTRY.size
    if index_at < len(preamble):
        raise damaged("its footer starts outside the file")
    index = read(index_at, seal_at)
    if blake3(preamble + index).digest() != digest:
        raise damaged("its footer has a wrong digest")

    end, sections = len(preamble), []
    for kind, offset, length, digest in _ENTRY.iter_unpack(index[: -_COUNTS.size]):
        if offset + length > index_at:
            raise damaged("a section lies outside the file")
        if offset != _aligned(end) or any(read(end, offset)):
            raise damaged("a section does not follow the one before")
        if kind not in set(Kind):
            raise damaged(f"a section is of the unknown kind {kind}")
        sections.append(Section(Kind(kind), offset, length, digest.hex()))
        end = offset + length
    if end != index_at:
        raise damaged("there are bytes outside its sections")
    return tables_version, sections


def _aligned(offset: int) -> int:
    return offset + -offset % _ALIGNMENT
