"""External data: the files beside a model that hold its weights."""

from __future__ import annotations

import math
import posixpath
import stat
from pathlib import Path, PureWindowsPath

import onnx

from graphmill.formats.files import LFS_POINTER
from graphmill.formats.onnx.fields import text
from graphmill.formats.onnx.wire import Piece
from graphmill.ir import DType, Graph, ModelError, Tensor
from graphmill.ir.census import all_tensors
from graphmill.ir.tensor import INLINE_BYTES, Payload, Span

MODEL_FILE = "."
"""As `Tensor.external`: a large tensor that its source holds inline although it has data files."""

_MAX_ALIGNMENT = 1 << 16  # Windows maps files from multiples of this.


def data_files(model: Graph) -> list[str]:
    """The data files of a model, relative to its folder, under the names that export keeps."""
    main_file = model.header.extra.get("data_file", "")
    return sorted({location_of(tensor, main_file) for tensor in all_tensors(model)} - {""})


def location_of(tensor: Tensor, main_file: str) -> str:
    """The data file for a tensor, or "" for none. One that a pass made goes to the main file."""
    if tensor.dtype is DType.STRING or is_shape_like(tensor.dtype, tensor.shape):
        return ""
    if tensor.external:
        return "" if tensor.external == MODEL_FILE else tensor.external
    return main_file if tensor.nbytes > INLINE_BYTES else ""


def is_external(proto: onnx.TensorProto) -> bool:
    return proto.data_location == onnx.TensorProto.EXTERNAL


def is_shape_like(dtype: int, shape: tuple[int, ...]) -> bool:
    """Whether shape inference may need the elements, which it never reads from a data file."""
    # Indices are int32 or int64. Other types give a Range's limits, a depth or a Resize's scales.
    limit = INLINE_BYTES // 8 if dtype in (DType.INT32, DType.INT64) else 8
    return not math.prod(shape) or (len(shape) <= 1 and math.prod(shape) <= limit)


def entries_of(proto: onnx.TensorProto) -> dict[str, str]:
    return {text(entry.key): text(entry.value) for entry in proto.external_data}


def checked_location(location: str) -> str:
    """The plain form of a data file's path. Only its text counts, so the file may be a link."""
    plain = posixpath.normpath(location)
    if plain == "." or "\0" in plain:
        raise ModelError(f"external data has the invalid path {location!r}")
    as_on_windows = PureWindowsPath(plain)
    if as_on_windows.anchor or ".." in as_on_windows.parts:
        raise ModelError(
            f'external data "{location}" lies outside the model\'s folder; move it beside the model'
        )
    return plain


class DataFolder:
    """Finds the external data of a model that is read."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = None if folder is None else folder.absolute()
        self._sizes: dict[str, int] = {}
        self._payloads: dict[Span, Payload] = {}

    def find(self, proto: onnx.TensorProto, label: str, size: int) -> tuple[str, Payload]:
        """The file and the bytes of a tensor. `size` stands in for a length that is not given."""
        entries = entries_of(proto)
        location = checked_location(entries.get("location", ""))
        if self._folder is None:
            raise ModelError(
                f'tensor "{label}" lies in "{location}"; give the model\'s path, or load its data'
            )
        # Runtimes read a length of 0 as one that is left out.
        offset, size = _count(entries, "offset", label), _count(entries, "length", label) or size
        path = self._folder / location
        if location not in self._sizes:
            self._sizes[location] = _size_of_data_file(path, location)
        if offset + size > self._sizes[location]:
            raise ModelError(
                f'external data "{location}" has {self._sizes[location]} bytes, but tensor '
                f'"{label}" ends at {offset + size}; copy or download it again'
            )
        span = Span(path, offset, size)
        return location, self._payloads.setdefault(span, Payload(span))


def _count(entries: dict[str, str], key: str, label: str) -> int:
    digits = entries.get(key) or "0"
    if not (digits.isascii() and digits.isdigit() and len(digits) < 20):
        raise ModelError(f'the external data of tensor "{label}" has the invalid {key} {digits!r}')
    return int(digits)


def _size_of_data_file(path: Path, location: str) -> int:
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise ModelError(f'external data "{location}" is not a file')
        with path.open("rb") as file:
            head = file.read(len(LFS_POINTER))
    except FileNotFoundError:
        raise ModelError(
            f'external data "{location}" is missing; put it beside the model'
        ) from None
    except OSError as error:
        raise ModelError(f'cannot read external data "{location}": {error.strerror}') from None
    if head == LFS_POINTER:
        raise ModelError(f'external data "{location}" is a Git LFS pointer; run "git lfs pull"')
    return status.st_size


class DataFile:
    """The layout of a data file that is to be written."""

    def __init__(self) -> None:
        self.pieces: list[Piece] = []
        self._size = 0
        self._placed: dict[tuple[int, bytes], list[tuple[Payload, int]]] = {}

    def add(self, tensor: Tensor) -> int:
        """The tensor's offset. Equal bytes are held once."""
        payload = tensor.payload
        # Only payloads that begin alike are hashed.
        alike = self._placed.setdefault((payload.size, bytes(payload.view(0, 256))), [])
        for other, offset in alike:
            same = other is payload or other.digest == payload.digest
            if same and offset % tensor.dtype.numpy.alignment == 0:
                return offset
        # Padding stays under 1/128 of the tensor, so from 512 KiB on it starts at a page.
        alignment = min(1 << max(payload.size.bit_length() - 8, 0), _MAX_ALIGNMENT)
        padding = -self._size % max(alignment, tensor.dtype.numpy.alignment)
        offset = self._size + padding
        self.pieces += [bytes(padding), payload]
        self._size = offset + payload.size
        alike.append((payload, offset))
        return offset
