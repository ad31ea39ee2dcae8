"""Variables, which keep their values between calls, as pairs of an input and an output."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from graphmill.ir import Declared, Graph, Tensor, Type, Value

if TYPE_CHECKING:
    from graphmill.formats.circle.reading import Operand


@dataclass
class State:
    start: Value
    """An input of the model, with a default if it does not start from zeros."""
    shape: tuple[int, ...]
    """At the start."""
    declared: Declared
    current: Value


class States:
    """In the order of first use. All values are in their stored types."""

    def __init__(self, model: Graph) -> None:
        self._model = model
        self.by_key: dict[Hashable, State] = {}

    def declare(self, key: Hashable, name: str, like: Operand, first: Tensor | None) -> State:
        """Without `first`, it starts from stored zeros. Dynamic sizes start as 1."""
        dims = like.shape
        shape = first.shape if first else tuple(1 if size is None else size for size in dims)
        sizes = tuple(self._model.header.fresh_dim() if size is None else size for size in dims)
        start = Value(self._model, self._model.fresh_name(name or "state"), Type(like.dtype, sizes))
        if first and any(any(chunk) for chunk in first.payload.chunks()):
            start.default = first
        state = self.by_key[key] = State(start, shape, Declared(like.dtype, dims), start)
        return state

    def write(self, key: Hashable, stored: Value, like: Operand) -> None:
        """A size in which the new value differs from the first becomes dynamic."""
        state = self.by_key[key]
        state.current = stored
        if (dims := state.declared.dims) and len(dims) == like.rank:
            shared = tuple(a if a == b else None for a, b in zip(dims, like.shape, strict=True))
            state.declared = Declared(like.dtype, shared)

    def read_tensor(self, operand: Operand) -> Value:
        return self._of_tensor(operand).current

    def write_tensor(self, operand: Operand, stored: Value) -> None:
        self._of_tensor(operand).current = stored

    def _of_tensor(self, operand: Operand) -> State:
        if operand in self.by_key:
            return self.by_key[operand]
        first = None
        if (q := operand.quantization) is not None and (zero_point := int(q.zero_point.flat[0])):
            shape = [1 if size is None else size for size in operand.shape]
            first = Tensor.of(np.full(shape, zero_point, operand.dtype.numpy))
        return self.declare(operand, operand.name, operand, first)
