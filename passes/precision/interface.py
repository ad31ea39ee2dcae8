"""How a model of other element types stands for its source."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from graphmill.ir import DType, Graph
from graphmill.passes import Relation
from graphmill.passes.precision.tensors import saturated
from graphmill.runtime.data import Data, Outputs, Sample
from graphmill.runtime.interface import Interface, Slot


@dataclass(frozen=True)
class Retyped(Relation):
    """The result is only as exact as the types that it now computes in."""

    types: Mapping[DType, DType]

    def precision(self, before: DType) -> DType:
        floats = [dtype for dtype in self.types.values() if dtype.is_float]
        return max([before, *floats], key=lambda dtype: dtype.epsilon)


@dataclass(frozen=True)
class RetypedInterface(Retyped):
    """Its inputs and outputs have those types too."""

    defaults: frozenset[str] = field(default_factory=frozenset)
    """The inputs that keep their types, since they have defaults."""

    def bind(self, source: Graph) -> Relation:
        names = frozenset(value.name for value in source.inputs if value.default is not None)
        return replace(self, defaults=names)

    def interface(self, before: Interface) -> Interface:
        return Interface(
            *(tuple(map(self._slot, side)) for side in (before.inputs, before.outputs))
        )

    def feed(self, sample: Sample, outputs: Outputs) -> Sample:
        return {
            name: data if name in self.defaults else self._data(data)
            for name, data in sample.items()
        }

    def expected(self, outputs: Outputs) -> Outputs:
        return {name: self._data(data) for name, data in outputs.items()}

    def _slot(self, slot: Slot) -> Slot:
        declared = slot.declared
        if slot.has_default or declared.containers or declared.dtype not in self.types:
            return slot
        return replace(slot, declared=replace(declared, dtype=self.types[declared.dtype]))

    def _data(self, data: Data) -> Data:
        if isinstance(data, np.ndarray) and (dtype := self.types.get(DType.of(data.dtype))):
            return saturated(data, dtype)
        return data
