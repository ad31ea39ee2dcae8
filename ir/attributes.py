"""The attributes of a node."""

from __future__ import annotations

import builtins
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import TYPE_CHECKING, Any, TypeAlias, cast

import numpy as np

from graphmill.ir.tensor import SparseTensor, Tensor
from graphmill.ir.types import Declared

if TYPE_CHECKING:
    from graphmill.ir.graph import Graph

Item: TypeAlias = "int | float | str | Tensor | Graph | SparseTensor | Declared"
AttrValue: TypeAlias = "Item | Sequence[Item]"


class AttrKind(IntEnum):
    """Numbered as in ONNX."""

    FLOAT = 1
    INT = 2
    STRING = 3
    TENSOR = 4
    GRAPH = 5
    FLOATS = 6
    INTS = 7
    STRINGS = 8
    TENSORS = 9
    GRAPHS = 10
    SPARSE_TENSOR = 11
    SPARSE_TENSORS = 12
    TYPE_PROTO = 13
    TYPE_PROTOS = 14

    @property
    def is_list(self) -> bool:
        return self.name.endswith("S")

    @property
    def item(self) -> AttrKind:
        """The kind of one item of a list. A single kind is its own."""
        return AttrKind[self.name.removesuffix("S")]


@dataclass(frozen=True, slots=True)
class Attr:
    """Lists are tuples. Text that is not UTF-8 keeps its bytes as surrogate escapes."""

    kind: AttrKind
    value: Any
    doc: str = ""
    ref: str = ""
    """In a function's body: the attribute of the call that gives the value, which is None here."""

    @staticmethod
    def of(value: AttrValue, kind: AttrKind | None = None) -> Attr:
        """Floats are rounded to float32, as a file would hold them."""
        kind = kind or _kind_of(value)
        items = cast("Sequence[Any]", value if kind.is_list else [value])
        if kind.item is AttrKind.FLOAT:
            items = np.array(items, np.float32).tolist()
        elif kind.item is AttrKind.INT:
            items = [int(item) for item in items]
        return Attr(kind, tuple(items) if kind.is_list else items[0])

    @property
    def items(self) -> tuple[Any, ...]:
        """The items of a list, or the single value as one."""
        if self.ref:
            return ()
        return self.value if self.kind.is_list else (self.value,)

    def key(self) -> Hashable:
        """Equal for attributes of equal meaning. Graphs count by identity."""
        if self.kind in (AttrKind.FLOAT, AttrKind.FLOATS):
            return repr(self.value)  # Tells 0.0 from -0.0, and makes NaN equal to itself.
        if self.kind in (AttrKind.TENSOR, AttrKind.TENSORS):
            return tuple(tensor.key() for tensor in self.items)
        return self.value, self.ref


class Attrs(Mapping[str, Any]):
    """As a mapping, the attributes that are written. The typed readers add the schema's defaults.

    A reader raises KeyError for an attribute that has no value from the node, schema or caller.
    """

    __slots__ = ("_defaults", "entries")

    def __init__(self, entries: Mapping[str, Attr], defaults: Mapping[str, Attr]) -> None:
        self.entries = entries
        self._defaults = defaults

    def __getitem__(self, name: str) -> Any:
        return self.entries[name].value

    def __iter__(self) -> Iterator[str]:
        return iter(self.entries)

    def __len__(self) -> builtins.int:
        return len(self.entries)

    def __contains__(self, name: object) -> bool:
        return name in self.entries

    def find(self, name: str) -> Attr | None:
        """The attribute as written, or else its default."""
        return self.entries.get(name) or self._defaults.get(name)

    def key(self) -> Hashable:
        """Equal for equal settings, whether they are written or left to their defaults."""
        merged = {**self._defaults, **self.entries}
        return tuple((name, merged[name].key()) for name in sorted(merged))

    def _read(self, name: str, default: object) -> Any:
        if (attr := self.find(name)) is not None:
            return attr.value
        if default is None:
            raise KeyError(name)
        return default

    def int(self, name: str, default: builtins.int | None = None) -> builtins.int:
        return cast("builtins.int", self._read(name, default))

    def ints(
        self, name: str, default: Sequence[builtins.int] | None = None
    ) -> tuple[builtins.int, ...]:
        return tuple(self._read(name, default))

    def float(self, name: str, default: builtins.float | None = None) -> builtins.float:
        return cast("builtins.float", self._read(name, default))

    def floats(
        self, name: str, default: Sequence[builtins.float] | None = None
    ) -> tuple[builtins.float, ...]:
        return tuple(self._read(name, default))

    def string(self, name: str, default: str | None = None) -> str:
        return cast("str", self._read(name, default))

    def strings(self, name: str, default: Sequence[str] | None = None) -> tuple[str, ...]:
        return tuple(self._read(name, default))

    def tensor(self, name: str, default: Tensor | None = None) -> Tensor:
        return cast("Tensor", self._read(name, default))

    def graph(self, name: str) -> Graph:
        return cast("Graph", self._read(name, None))


def _kind_of(value: object) -> AttrKind:
    match value:
        case str():
            return AttrKind.STRING
        case int() | np.integer():
            return AttrKind.INT
        case float() | np.floating():
            return AttrKind.FLOAT
        case Tensor():
            return AttrKind.TENSOR
        case SparseTensor():
            return AttrKind.SPARSE_TENSOR
        case Declared():
            return AttrKind.TYPE_PROTO
        case Sequence():
            return AttrKind[f"{_kind_of(value[0]).name}S"] if value else AttrKind.INTS
    return AttrKind.GRAPH
