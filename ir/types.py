"""What is proved about a value, and what a file declares about it."""

from __future__ import annotations

from dataclasses import dataclass

from graphmill.ir.dims import Dim, Shape
from graphmill.ir.dtypes import DType

MAX_ELEMENTS = 64
"""Integer and boolean tensors up to this size carry their elements in their type."""
MAX_RANK = 64
"""That of NumPy."""
MAX_CONTAINERS = 16


@dataclass(frozen=True, slots=True)
class Type:
    """Facts that hold on every run that succeeds."""

    dtype: DType = DType.UNDEFINED
    shape: Shape | None = None
    """None if even the rank is unknown."""
    elements: tuple[Dim | None, ...] | None = None
    """The content of a small integer or boolean tensor, flattened. None stands for unknown."""
    containers: tuple[str, ...] = ()
    """What wraps the tensor, outermost first: `sequence`, `optional`, `map:KEY_DTYPE`, and at the
    end `sparse` or `opaque:DOMAIN:NAME`. The other fields then describe the tensors inside."""

    def __str__(self) -> str:
        return _spell(self.dtype, self.shape, self.containers)


UNKNOWN = Type()


@dataclass(frozen=True, slots=True)
class Declared:
    """A type as its file states it. Exporters leave stale shapes, so these are only hints."""

    dtype: DType = DType.UNDEFINED
    dims: tuple[int | str | None, ...] | None = None
    containers: tuple[str, ...] = ()
    denotations: tuple[str, ...] = ()
    """Empty, or one for each container, then one for the tensor, then one for each dimension."""

    def __str__(self) -> str:
        return _spell(self.dtype, self.dims, self.containers)


def _spell(dtype: DType, dims: tuple[object, ...] | None, containers: tuple[str, ...]) -> str:
    text = str(dtype)
    if dims is not None:
        text += f"[{','.join('?' if dim is None else str(dim) for dim in dims)}]"
    for container in reversed(containers):
        text = f"{container}({text})"
    return text
