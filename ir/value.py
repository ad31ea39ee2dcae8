"""Values: the edges of a graph."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from graphmill.ir.dims import Dim, Shape, static
from graphmill.ir.dtypes import Array, DType
from graphmill.ir.tensor import SparseTensor, Tensor
from graphmill.ir.types import MAX_ELEMENTS, UNKNOWN, Declared, Type

if TYPE_CHECKING:
    from graphmill.ir.graph import Graph
    from graphmill.ir.node import Node

Marks: TypeAlias = dict[str, Any]
"""Annotations with JSON values. They count in a graph's digest and are not exported."""


class Value:
    """An input, an initializer or a node's output. Its identity is the object, not its name."""

    def __init__(self, graph: Graph, name: str = "", type: Type = UNKNOWN) -> None:
        self.graph = graph
        self.name = name
        """Empty for an optional output that its node leaves out."""
        self.type = type
        self.producer: Node | None = None
        self.uses: dict[tuple[Node, int], None] = {}
        """Each node that reads this value, with the slot. Nodes in nested bodies count."""
        self.output_of: list[Graph] = []
        """The graphs that return this value, once for each time."""
        self.default: Tensor | SparseTensor | None = None
        """The initializer of an input, which the caller may replace; or a sparse initializer."""
        self.declared: Declared | None = None
        """The file's `value_info`. The interface has its own declarations: see `Port`."""
        self.doc = ""
        self.metadata: dict[str, str] = {}
        self.marks: Marks = {}

    def __repr__(self) -> str:
        return f"{self.name}: {self.type}"

    @property
    def dtype(self) -> DType:
        """UNDEFINED if it is unknown, or this is no tensor."""
        return DType.UNDEFINED if self.type.containers else self.type.dtype

    @property
    def shape(self) -> Shape | None:
        """None if the rank is unknown, or this is no tensor."""
        return None if self.type.containers else self.type.shape

    @property
    def rank(self) -> int | None:
        return None if (shape := self.shape) is None else len(shape)

    @property
    def elements(self) -> tuple[Dim | None, ...] | None:
        return None if self.type.containers else self.type.elements

    def ints(self) -> tuple[int, ...] | None:
        """The flattened content of an integer tensor, if it is the same on every run."""
        return static(self.elements)

    @property
    def users(self) -> list[Node]:
        return list(dict.fromkeys(node for node, _ in self.uses))

    @property
    def is_output(self) -> bool:
        return bool(self.output_of)

    @property
    def is_used(self) -> bool:
        return bool(self.uses or self.output_of)

    @property
    def only_user(self) -> Node | None:
        """The one node that reads this value, if no body captures it and it is not an output."""
        if self.output_of or not self.uses:
            return None
        first = next(iter(self.uses))[0]
        alone = all(node is first for node, _ in self.uses)
        return first if alone and first.graph is self.graph else None

    def produced_by(self, *ops: str) -> Node | None:
        """The producer, if it is one of these operators."""
        return self.producer if self.producer and self.producer.op in ops else None

    # Arithmetic stages nodes in the builder that is active, as it is while a rule runs.

    def __add__(self, other: Value | float) -> Value:
        return _stage("Add", self, other)

    def __radd__(self, other: float) -> Value:
        return _stage("Add", other, self)

    def __sub__(self, other: Value | float) -> Value:
        return _stage("Sub", self, other)

    def __rsub__(self, other: float) -> Value:
        return _stage("Sub", other, self)

    def __mul__(self, other: Value | float) -> Value:
        return _stage("Mul", self, other)

    def __rmul__(self, other: float) -> Value:
        return _stage("Mul", other, self)

    def __truediv__(self, other: Value | float) -> Value:
        return _stage("Div", self, other)

    def __rtruediv__(self, other: float) -> Value:
        return _stage("Div", other, self)


class Const(Value):
    """A true constant: an initializer that no caller can replace, or a Constant node's output."""

    def __init__(self, graph: Graph, name: str, tensor: Tensor) -> None:
        small = tensor.size <= MAX_ELEMENTS and tensor.dtype in _TRACKED
        elements = tuple(map(int, tensor.array().ravel().tolist())) if small else None
        super().__init__(graph, name, Type(tensor.dtype, tensor.shape, elements))
        self.tensor = tensor

    @property
    def shape(self) -> tuple[int, ...]:
        return self.tensor.shape

    @property
    def rank(self) -> int:
        return len(self.tensor.shape)

    @property
    def size(self) -> int:
        return self.tensor.size

    def ints(self) -> tuple[int, ...] | None:
        if self.elements is None and self.dtype.is_integer:
            return tuple(map(int, self.array().ravel().tolist()))
        return super().ints()

    def array(self) -> Array:
        return self.tensor.array()

    def f64(self) -> NDArray[np.float64]:
        return self.array().astype(np.float64)

    def fill(self) -> float | None:
        """The number that all elements are, if they are one. An empty tensor has none."""
        return self._fill

    @cached_property
    def _fill(self) -> float | None:
        scalar = self.tensor.fill()
        return None if scalar is None or scalar.dtype.kind == "c" else scalar.item()


_TRACKED = (DType.INT64, DType.INT32, DType.BOOL)


def _stage(op: str, left: Value | float, right: Value | float) -> Value:
    from graphmill.ir.builder import Builder  # The builder makes values, so it imports this file.

    return Builder.active().node(op, left, right).output
