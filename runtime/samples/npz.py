"""Reading an `.npz` file, without pickle and without believing the sizes that it declares."""

import math
import tokenize
import warnings
import zipfile
import zlib
from pathlib import Path

import numpy as np
import psutil

from graphmill.ir import Array
from graphmill.ir.tensor import is_possible_shape
from graphmill.runtime.errors import SampleError, one_line

_MOST_GROWTH = {zipfile.ZIP_STORED: 1, zipfile.ZIP_DEFLATED: 1032}
"""The methods that NumPy writes, and how many bytes one of theirs can stand for."""
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, RuntimeError),
    *(ArithmeticError, LookupError, SyntaxError, TypeError, ValueError, tokenize.TokenError),
)
"""What zipfile raises, and what NumPy does for a header, which is Python's syntax."""
_ADVICE = "write it with numpy.savez(path, name=array)"


def read_arrays(path: Path, label: str) -> dict[str, Array]:
    """Errors begin with the label."""
    try:
        with zipfile.ZipFile(path) as archive, warnings.catch_warnings(action="ignore"):
            members = archive.infolist()
            _check_sizes(members, path.stat().st_size, label)
            return {m.filename.removesuffix(".npy"): _read(archive, m, label) for m in members}
    except OSError as error:
        cause = error.strerror or one_line(error)
        raise SampleError(f"{label} cannot be read: {cause}") from error
    except _DAMAGE as error:
        raise SampleError(f"{label} is not a valid .npz file; {_ADVICE}") from error


def _check_sizes(members: list[zipfile.ZipInfo], file_size: int, label: str) -> None:
    if any(member.compress_type not in _MOST_GROWTH for member in members):
        raise SampleError(f"{label} is not compressed as NumPy does it; {_ADVICE}")
    if sum(member.file_size / _MOST_GROWTH[member.compress_type] for member in members) > file_size:
        raise zipfile.BadZipFile("its members do not fit into it")
    if (size := sum(member.file_size for member in members)) > psutil.virtual_memory().available:
        raise SampleError(f"{label} unpacks to {size:,} bytes, which is more than the free memory")


def _read(archive: zipfile.ZipFile, member: zipfile.ZipInfo, label: str) -> Array:
    where, npy = f'{label}: "{member.filename.removesuffix(".npy")}"', np.lib.format
    with archive.open(member) as file:
        # Version 3 differs from 2 only in how it encodes the names of a structure's fields.
        is_short = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_short else npy.read_array_header_2_0
        shape, _, dtype = read_header(file)
        if dtype.hasobject:
            raise SampleError(
                f"{where} holds pickled objects; save numbers, or text with dtype=str"
            )
        if not is_possible_shape(shape) or not dtype.itemsize:
            raise ValueError("no array has this shape and type")
        # With fewer declared, the checksum at the member's end would not be compared.
        declared, held = math.prod(shape) * dtype.itemsize, member.file_size - file.tell()
        if declared != held:
            raise SampleError(f"{where} declares {declared:,} bytes, but holds {held:,}; {_ADVICE}")
        file.seek(0)
        array: Array = npy.read_array(file, allow_pickle=False)
        return array
