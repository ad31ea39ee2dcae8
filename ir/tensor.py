"""Constant data: a type, a shape and the place where the bytes lie."""

from __future__ import annotations

import math
import mmap
import struct
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from pathlib import Path

import numpy as np
import onnx
from blake3 import blake3
from numpy.typing import ArrayLike

from graphmill.ir.dtypes import Array, DType
from graphmill.ir.errors import ModelError

INLINE_BYTES = 1024
"""Payloads up to this size live in memory and in the `constants` table."""
CHUNK_BYTES = 8 << 20
"""How much of a large payload is touched at once."""

_HEAD_BYTES = 256
_LENGTH = struct.Struct("<Q")


@dataclass(frozen=True)
class Span:
    """A range of bytes in a file."""

    path: Path
    offset: int
    size: int

    def map(self, start: int, stop: int) -> memoryview:
        """Touched pages count as resident, so each view has its own mapping, which ends with it."""
        if start >= stop:
            return memoryview(b"")
        first = self.offset + start
        slack = first % mmap.ALLOCATIONGRANULARITY
        try:
            with self.path.open("rb") as file:
                length = slack + stop - start
                pages = mmap.mmap(
                    file.fileno(), length, offset=first - slack, access=mmap.ACCESS_READ
                )
        except (OSError, ValueError) as error:
            raise ModelError(f"cannot read weights from {self.path.name}: {error}") from error
        return memoryview(pages)[slack:]


class Payload:
    """Bytes as in ONNX's `raw_data`, in memory or in a file. Views of one tensor share this."""

    def __init__(self, place: bytes | Span, digest: str | None = None) -> None:
        self.place = place
        self.size = place.size if isinstance(place, Span) else len(place)
        if digest is not None:
            self.digest = digest

    @cached_property
    def digest(self) -> str:
        hasher = blake3()
        for chunk in self.chunks():
            hasher.update(chunk)
        return hasher.hexdigest()

    @cached_property
    def head(self) -> bytes:
        """The first bytes, which tell nearly all weights apart without reading them."""
        return bytes(self.view(0, _HEAD_BYTES))

    def view(self, start: int = 0, stop: int | None = None) -> memoryview:
        stop = self.size if stop is None else min(stop, self.size)
        if isinstance(self.place, Span):
            return self.place.map(start, stop)
        return memoryview(self.place)[start:stop]

    def chunks(self) -> Iterator[memoryview]:
        for start in range(0, self.size, CHUNK_BYTES):
            yield self.view(start, start + CHUNK_BYTES)


@dataclass(frozen=True, eq=False)
class Tensor:
    """An immutable tensor. Strings are stored one after another, each behind its length."""

    dtype: DType
    shape: tuple[int, ...]
    payload: Payload
    name: str = ""
    """Only tensors in attributes have one: an initializer is named by its value."""
    doc: str = ""
    metadata: dict[str, str] = field(default_factory=dict)
    external: str = ""
    """The data file that the source keeps this tensor in, as the source writes it."""

    @staticmethod
    def of(values: ArrayLike, dtype: DType | None = None) -> Tensor:
        array = np.asarray(values, dtype=None if dtype is None else dtype.numpy)
        return Tensor(DType.of(array.dtype), array.shape, Payload(encode(array)))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.payload.size

    def key(self) -> tuple[DType, tuple[int, ...], str]:
        """Equal for tensors of the same type, shape and bytes."""
        return self.dtype, self.shape, self.payload.digest

    def reshaped(self, shape: Iterable[int]) -> Tensor:
        return replace(self, shape=tuple(shape))

    def array(self) -> Array:
        """A read-only array. A large one is mapped, and leaves memory when it is dropped."""
        data = self.payload.view()
        if self.dtype is DType.STRING:
            texts = [item.decode(errors="surrogateescape") for item in split_strings(data)]
            return np.array(texts, dtype=object).reshape(self.shape)
        if self.dtype.bits < 8:
            packed = onnx.TensorProto(data_type=self.dtype, dims=self.shape, raw_data=bytes(data))
            return onnx.numpy_helper.to_array(packed)
        return np.frombuffer(data, self.dtype.numpy).reshape(self.shape)

    def rows(self) -> Iterator[tuple[slice, Array]]:
        """Consecutive pieces along axis 0, each with its range, for work on large weights."""
        if self.nbytes <= CHUNK_BYTES or self.dtype is DType.STRING or self.dtype.bits < 8:
            yield slice(None), self.array()
            return
        row_bytes = self.nbytes // self.shape[0]
        step = max(1, CHUNK_BYTES // row_bytes)
        for start in range(0, self.shape[0], step):
            stop = min(start + step, self.shape[0])
            data = self.payload.view(start * row_bytes, stop * row_bytes)
            piece = np.frombuffer(data, self.dtype.numpy).reshape(-1, *self.shape[1:])
            yield slice(start, stop), piece

    def fill(self) -> Array | None:
        """As a scalar array, the value that all elements have bit for bit, if there is one."""
        if self.size == 0 or self.dtype is DType.STRING or self.dtype.bits < 8:
            return None
        width = self.dtype.bits // 8
        payload = self.payload
        first = payload.head[:width]
        for chunk in chain([payload.head], payload.chunks() if payload.size > _HEAD_BYTES else ()):
            if bytes(chunk) != first * (len(chunk) // width):
                return None
        return np.frombuffer(first, self.dtype.numpy).reshape(())


@dataclass(frozen=True, eq=False)
class SparseTensor:
    values: Tensor
    indices: Tensor
    shape: tuple[int, ...]


def is_possible_shape(shape: Sequence[int]) -> bool:
    """NumPy refuses the others even where a zero leaves the tensor empty."""
    return (
        len(shape) <= 64 and min(shape, default=0) >= 0 and math.prod(filter(None, shape)) < 2**59
    )


def byte_size(dtype: DType, shape: Iterable[int]) -> int:
    """The size of the payload of a tensor that does not hold strings."""
    return -(-math.prod(shape) * dtype.bits // 8)


def encode(array: Array) -> bytes:
    """The payload of an array."""
    dtype = DType.of(array.dtype)
    if dtype is DType.STRING:
        return join_strings(
            item if isinstance(item, bytes) else str(item).encode(errors="surrogateescape")
            for item in array.flat
        )
    if dtype.bits < 8:
        return onnx.numpy_helper.from_array(array).raw_data
    return array.tobytes()


def join_strings(items: Iterable[bytes]) -> bytes:
    return b"".join(_LENGTH.pack(len(item)) + item for item in items)


def split_strings(data: memoryview) -> Iterator[bytes]:
    end = 0
    while end < len(data):
        start = end + _LENGTH.size
        end = start + _LENGTH.unpack_from(data, end)[0]
        yield bytes(data[start:end])
