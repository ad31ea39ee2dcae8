"""Protobuf's wire format: just enough to take large payloads out of a model, or to put them in."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import BinaryIO, NamedTuple, TypeAlias

from google.protobuf.message import DecodeError

from graphmill.ir.limits import check_node_count, too_deep
from graphmill.ir.tensor import INLINE_BYTES, Payload

Piece: TypeAlias = bytes | Payload

FLOAT_DATA, INT32_DATA, STRING_DATA, INT64_DATA = 4, 5, 6, 7
RAW_DATA, DOUBLE_DATA, UINT64_DATA = 9, 10, 11
_DATA_FIELDS = {FLOAT_DATA, INT32_DATA, STRING_DATA, INT64_DATA, RAW_DATA, DOUBLE_DATA, UINT64_DATA}

_VARINT, _FIXED64, _DELIMITED, _GROUP, _GROUP_END, _FIXED32 = range(6)
_MAX_HEAD_DIGITS = 5  # Of a tag or a length, as protobuf parses them.
_MAX_DEPTH = 100  # Protobuf's own limit.

# The ways from a model to its tensors, by the field numbers of onnx.proto.
_CHILDREN = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node", 11: "attribute"},
    "graph": {1: "node", 5: "tensor", 15: "sparse"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 10: "tensor", 6: "graph", 11: "graph", 22: "sparse", 23: "sparse"},
    "sparse": {1: "tensor", 2: "tensor"},
}
# An attribute with `floats`, `ints` or `strings` has no tensor, but may have millions of fields.
_LIST_FIELDS = {7, 8, 9}
# These hold one tensor. Protobuf merges the parts of one that is given more than once.
_SINGLE_FIELDS = {"attribute": {5, 22}, "sparse": {1, 2}}


class Truncated(DecodeError):
    """A field reaches beyond the end of its message."""


class Field(NamedTuple):
    number: int
    tag: int
    """Where the field begins. Its content lies from `start` to `stop`."""
    start: int
    stop: int

    @property
    def is_large(self) -> bool:
        return self.stop - self.start > INLINE_BYTES


Swap: TypeAlias = Callable[[Field], tuple[int, Piece]]
"""Gives the field number and the content that take the place of a tensor's data."""


def swap_payloads(file: BinaryIO, size: int, swap: Swap) -> list[Piece]:
    """The model in a file, with other data in each tensor whose own is one large field."""
    return _Walk(file, swap).message("model", 0, size, 0)


def delimited(number: int, content: list[Piece]) -> list[Piece]:
    """A field that holds a message, bytes or packed numbers."""
    return [_varint(number << 3 | _DELIMITED) + _varint(size_of(content)), *content]


def size_of(pieces: Iterable[Piece]) -> int:
    return sum(len(piece) if isinstance(piece, bytes) else piece.size for piece in pieces)


def join(pieces: Iterable[Piece]) -> bytes:
    return b"".join(piece if isinstance(piece, bytes) else piece.view() for piece in pieces)


def stream(pieces: Iterable[Piece]) -> Iterator[bytes | memoryview]:
    """The same bytes, with only one chunk of a payload mapped at a time."""
    for piece in pieces:
        yield from [piece] if isinstance(piece, bytes) else piece.chunks()


class _Walk:
    """Seeks and reads, since a mapping would keep the pages around each header resident."""

    def __init__(self, file: BinaryIO, swap: Swap) -> None:
        self._file = file
        self._swap = swap
        self._nodes = 0

    def message(self, kind: str, start: int, stop: int, depth: int) -> list[Piece]:
        if depth > _MAX_DEPTH:
            raise too_deep()
        if kind == "tensor":
            return self._tensor(start, stop)
        if kind in _SINGLE_FIELDS and not self._has_whole_tensors(kind, start, stop):
            return [self._read(start, stop)]
        pieces: list[Piece] = []
        copied = start
        for field in self._fields(start, stop):
            if (child := _CHILDREN[kind].get(field.number)) == "node":
                self._nodes += 1
                check_node_count(self._nodes)
            if child and field.is_large:
                content = self.message(child, field.start, field.stop, depth + 1)
                pieces += [self._read(copied, field.tag), *delimited(field.number, content)]
                copied = field.stop
        return [*pieces, self._read(copied, stop)]

    def _has_whole_tensors(self, kind: str, start: int, stop: int) -> bool:
        seen = set()
        for field in self._fields(start, stop):
            if field.number in seen or (kind == "attribute" and field.number in _LIST_FIELDS):
                return False
            if field.number in _SINGLE_FIELDS[kind]:
                seen.add(field.number)
        return True

    def _tensor(self, start: int, stop: int) -> list[Piece]:
        fields = (field for field in self._fields(start, stop) if field.number in _DATA_FIELDS)
        data = next((field for field in fields if field.stop > field.start), None)
        if data is None or not data.is_large or data.number == STRING_DATA:
            return [self._read(start, stop)]
        # Even an empty `raw_data` would replace the one that stands for the data.
        if any(field.stop > field.start or field.number == RAW_DATA for field in fields):
            return [self._read(start, stop)]
        number, content = self._swap(data)
        before, after = self._read(start, data.tag), self._read(data.stop, stop)
        return [before, *delimited(number, [content]), after]

    def _fields(self, position: int, end: int) -> Iterator[Field]:
        """Without those in groups, which ONNX does not have and protobuf passes over."""
        open_groups = 0
        while position < end:
            head = self._read(position, min(position + 20, end))
            key, used = _parse_varint(head, 0, _MAX_HEAD_DIGITS)
            number, wire_type = key >> 3, key & 7
            if wire_type == _DELIMITED:
                length, used = _parse_varint(head, used, _MAX_HEAD_DIGITS)
            elif wire_type == _VARINT:
                length = _parse_varint(head, used)[1] - used
            elif wire_type in (_FIXED64, _FIXED32):
                length = 8 if wire_type == _FIXED64 else 4
            elif wire_type == _GROUP or (wire_type == _GROUP_END and open_groups):
                length, open_groups = 0, open_groups + (1 if wire_type == _GROUP else -1)
            else:
                raise DecodeError("unknown wire type")
            if not number and not open_groups:
                raise DecodeError("field number 0")
            stop = position + used + length
            if stop > end:
                raise Truncated
            if not open_groups:
                yield Field(number, position, position + used, stop)
            position = stop

    def _read(self, start: int, stop: int) -> bytes:
        self._file.seek(start)
        return self._file.read(stop - start)


def _parse_varint(data: bytes, start: int, most_digits: int = 10) -> tuple[int, int]:
    """The number, and where it ends."""
    number = 0
    for index in range(start, len(data)):
        if index - start == most_digits:
            raise DecodeError("a number is too long")
        number |= (data[index] & 0x7F) << 7 * (index - start)
        if data[index] < 0x80:
            return number, index + 1
    raise Truncated


def _varint(number: int) -> bytes:
    digits = bytearray()
    while number >= 0x80:
        digits.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*digits, number])
