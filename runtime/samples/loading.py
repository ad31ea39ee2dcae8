"""Samples that the user gives, checked against the model's inputs."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from graphmill.ir import Array, Declared, DType, Graph, Port
from graphmill.runtime.data import Data, Sample
from graphmill.runtime.errors import SampleError, one_line
from graphmill.runtime.samples.npz import read_arrays

_MOST_EMPTY_ITEMS = 1 << 16
"""An empty array of any length takes no room, but a list of its items does."""
_SURROGATE = re.compile(r"[\ud800-\udfff]")


def load_samples(paths: Iterable[Path], model: Graph) -> list[Sample]:
    """Read `.npz` files that hold one array for each input."""
    return [fit_sample(read_sample(path), model, label_of(path)) for path in paths]


def fit_sample(sample: Sample, model: Graph, label: str) -> Sample:
    """The sample in the element types that the model takes. Errors begin with the label."""
    require_mapping(sample, label)
    ports = {port.value.name: port for port in model.input_ports}
    if unknown := [name for name in sample if name not in ports]:
        takes = ", ".join(f'"{name}"' for name, port in ports.items() if _is_required(port))
        problem = f'"{unknown[0]}" is not an input; the model takes {takes or "none"}'
        raise SampleError(f"{label}: {one_line(problem)}")
    fitted: dict[str, Data] = {}
    for name, port in ports.items():
        declared = port.declared or Declared()
        if name in sample:
            fitted[name] = _fit(sample[name], declared, f'{label}: "{name}"')
        elif _is_required(port):
            raise SampleError(f'{label}: "{name}" is missing; the model takes it as {declared}')
    return fitted


def label_of(path: Path) -> str:
    return os.fsencode(Path(*path.parts[-2:]).as_posix()).decode(errors="backslashreplace")


def read_sample(path: Path) -> Sample:
    return read_arrays(path, label_of(path))


def require_mapping(sample: object, label: str) -> None:
    if not isinstance(sample, Mapping):
        kind = type(sample).__name__
        raise SampleError(f"{label} should map the names of inputs to arrays, but it is a {kind}")


def _is_required(port: Port) -> bool:
    optional = port.declared is not None and port.declared.containers[:1] == ("optional",)
    return port.value.default is None and not optional


def _fit(data: Data, declared: Declared, where: str) -> Data:
    containers = declared.containers
    if containers[:1] == ("optional",):
        if data is None:
            return None
        containers = containers[1:]
    if not containers:
        return _fit_tensor(data, declared, where)
    if containers != ("sequence",):
        return data
    # An .npz file has no lists, so there the first axis counts the items.
    if isinstance(data, list) or (isinstance(data, np.ndarray) and data.ndim):
        if isinstance(data, np.ndarray) and not data.size and len(data) > _MOST_EMPTY_ITEMS:
            raise SampleError(f"{where} has {len(data):,} items, all of them empty")
        return [_fit_tensor(item, declared, where) for item in data]
    raise SampleError(f"{where} is no sequence, but the model takes {declared}")


def _fit_tensor(data: Data, declared: Declared, where: str) -> Array:
    try:
        array = np.asarray(data)
    except (RuntimeError, TypeError, ValueError) as error:  # Also those of torch's tensors.
        is_ragged = "inhomogeneous" in str(error)
        cause = "its rows differ in length" if is_ragged else one_line(error)
        raise SampleError(f"{where} is no array: {cause}; the model takes {declared}") from error
    dims = declared.dims
    if dims is not None and (
        len(dims) != array.ndim
        or any(
            isinstance(dim, int) and 0 <= dim != size
            for dim, size in zip(dims, array.shape, strict=True)
        )
    ):
        shape = ",".join(map(str, array.shape))
        raise SampleError(f"{where} has the shape [{shape}], but the model takes {declared}")
    if declared.dtype is DType.UNDEFINED:
        return array
    converted = _convert(array, declared.dtype)
    if converted is None:
        raise SampleError(
            f"{where} holds {array.dtype.name} values that do not fit; the model takes {declared}"
        )
    return converted


def _convert(array: Array, dtype: DType) -> Array | None:
    """Floats may round but not overflow. All other values must stay as they are."""
    if dtype is DType.STRING:
        return _as_text(array)
    if array.dtype == dtype.numpy:
        return array
    if array.dtype.kind not in "biuf":
        return None
    whole = dtype.is_integer or dtype is DType.BOOL
    if whole and array.dtype.kind == "f":
        return None
    with np.errstate(all="ignore"):
        converted = array.astype(dtype.numpy)
    if whole:
        low, high = dtype.limits
        fits = not array.size or (low <= int(array.min()) and int(array.max()) <= high)
    else:
        fits = np.array_equal(np.isfinite(converted), np.isfinite(array))
    return converted if fits else None


def _as_text(array: Array) -> Array | None:
    if array.dtype.kind not in "SUO":
        return None
    if array.dtype.kind == "U":  # NumPy takes any number in a file for a character.
        codes = np.frombuffer(array.tobytes(), np.dtype("u4").newbyteorder(array.dtype.byteorder))
        if codes.max(initial=0) > sys.maxunicode:
            return None
    items = array.ravel().tolist()
    texts = [item.decode(errors="replace") if isinstance(item, bytes) else item for item in items]
    if all(isinstance(text, str) and not _SURROGATE.search(text) for text in texts):
        return np.array(texts, object).reshape(array.shape)
    return None
