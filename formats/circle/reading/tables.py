"""FlatBuffer tables, read by slot with every offset and length checked.

The schema's generated readers follow any offset, and misread the slots in which TFLite differs.
"""

from __future__ import annotations

import mmap
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import numpy as np

from graphmill.ir.dtypes import Array
from graphmill.ir.tensor import INLINE_BYTES, Payload, Span

_Item = TypeVar("_Item")

_READS_PER_BYTE = 8
_DENSE_BYTES_PER_BYTE = 256
_SPARE_READS = 1 << 20
_SPARE_DENSE_BYTES = 16 << 20
_TABLE_COST = 32


class Corrupt(Exception):
    """The file contradicts its format."""


class Unsupported(Exception):
    """The file is sound, but cannot be imported. For a tensor, that matters only if it is used."""


@contextmanager
def place(name: str) -> Iterator[None]:
    """Says where in the file a fault lies."""
    try:
        yield
    except Corrupt as error:
        raise Corrupt(f"{name}: {error}") from None


def pick(items: Sequence[_Item], index: int, kind: str) -> _Item:
    if not 0 <= index < len(items):
        raise Corrupt(f"there is no {kind} {index} among {len(items)}")
    return items[index]


class Source:
    """A mapped file. Tables can be shared, so the work that it may cause has one budget."""

    def __init__(self, path: Path, data: mmap.mmap, *, is_circle: bool) -> None:
        self.path = path
        self.data = data
        self.is_circle = is_circle
        self._reads = _SPARE_READS + _READS_PER_BYTE * len(data)
        self._dense_bytes = _SPARE_DENSE_BYTES + _DENSE_BYTES_PER_BYTE * len(data)

    def root(self) -> Table:
        return Table(self, self.follow(0))

    def check(self, start: int, size: int) -> None:
        if start < 0 or start + size > len(self.data):
            raise Corrupt(
                f"{size} bytes at offset {start} lie outside the file's {len(self.data)} bytes"
            )

    def spend(self, size: int) -> None:
        self._reads -= size
        if self._reads < 0:
            raise Corrupt("its tables describe far more data than the file holds")

    def allocate(self, size: int) -> None:
        self._dense_bytes -= size
        if self._dense_bytes < 0:
            raise Corrupt(f"{size} bytes of unpacked data are out of all proportion to the file")

    def number(self, start: int, code: str) -> int:
        self.check(start, struct.calcsize(code))
        number: int = struct.unpack_from("<" + code, self.data, start)[0]
        return number

    def follow(self, start: int) -> int:
        return start + self.number(start, "I")

    def copy(self, start: int, size: int) -> bytes:
        self.check(start, size)
        self.spend(size)
        return self.data[start : start + size]

    def payload(self, start: int, size: int) -> Payload:
        if size <= INLINE_BYTES:
            return Payload(self.copy(start, size))
        self.check(start, size)
        return Payload(Span(self.path, start, size))


class Table:
    """Types are given as the codes of `struct`, which NumPy shares."""

    def __init__(self, source: Source, start: int) -> None:
        source.spend(_TABLE_COST)
        self.source = source
        self.start = start
        self._vtable = start - source.number(start, "i")
        self._vtable_size = source.number(self._vtable, "H")
        source.check(self._vtable, self._vtable_size)

    def has(self, slot: int) -> bool:
        return self._field(slot) is not None

    def number(self, slot: int, code: str, default: int = 0) -> int:
        field = self._field(slot)
        return default if field is None else self.source.number(field, code)

    def table(self, slot: int) -> Table | None:
        field = self._field(slot)
        return None if field is None else Table(self.source, self.source.follow(field))

    def tables(self, slot: int) -> list[Table]:
        start, size = self.extent(slot, 4)
        source = self.source
        return [Table(source, source.follow(at)) for at in range(start, start + size, 4)]

    def array(self, slot: int, code: str) -> Array:
        dtype = np.dtype("<" + code)
        return np.frombuffer(self.source.copy(*self.extent(slot, dtype.itemsize)), dtype)

    def ints(self, slot: int) -> tuple[int, ...]:
        return tuple(self.array(slot, "i").tolist())

    def text(self, slot: int) -> str:
        return self.source.copy(*self.extent(slot)).decode(errors="replace")

    def extent(self, slot: int, width: int = 1) -> tuple[int, int]:
        """The offset and the size in bytes of a vector's items. An absent vector is empty."""
        field = self._field(slot)
        if field is None:
            return 0, 0
        vector = self.source.follow(field)
        size = self.source.number(vector, "I") * width
        self.source.check(vector + 4, size)
        return vector + 4, size

    def bytes_extent(self, slot: int, offset_slot: int) -> tuple[int, int]:
        """Bytes that lie in a vector or, given by offset and size, past the flatbuffer."""
        if (offset := self.number(offset_slot, "Q")) > 1:
            return offset, self.number(offset_slot + 1, "Q")
        return self.extent(slot)

    def _field(self, slot: int) -> int | None:
        entry = 4 + 2 * slot
        if entry >= self._vtable_size:
            return None
        offset = self.source.number(self._vtable + entry, "H")
        return self.start + offset if offset else None
