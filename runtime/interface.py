"""Whether a result can stand in for its source: the same inputs and outputs."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from graphmill.ir import Declared, DType, Graph, Port
from graphmill.runtime.data import Outputs, Sample


@dataclass(frozen=True)
class Slot:
    """An input or an output, as a model's user sees it."""

    name: str
    declared: Declared
    has_default: bool = False

    @staticmethod
    def of(port: Port) -> Slot:
        return Slot(port.value.name, port.declared or Declared(), port.value.default is not None)

    @property
    def kind(self) -> Declared:
        return replace(self.declared, dims=None, denotations=())


@dataclass(frozen=True)
class Interface:
    inputs: tuple[Slot, ...]
    outputs: tuple[Slot, ...]

    @staticmethod
    def of(model: Graph) -> Interface:
        ports = model.input_ports, model.output_ports
        return Interface(*(tuple(map(Slot.of, side)) for side in ports))

    def admits(self, sample: Sample, equal_dims: Collection[str]) -> bool:
        """Whether the sample has the declared shapes, and one size for each of these names."""
        sizes: dict[str, int] = {}
        for slot in self.inputs:
            if not isinstance(data := sample.get(slot.name), np.ndarray):
                continue
            if not _allows(slot.declared, data.shape):
                return False
            for dim, size in zip(slot.declared.dims or (), data.shape, strict=False):
                if (
                    isinstance(dim, str)
                    and dim in equal_dims
                    and sizes.setdefault(dim, size) != size
                ):
                    return False
        return True

    def fault(self, result: Interface) -> str | None:
        """The first way in which the result's inputs and outputs are not these."""
        return next(self._faults(result), None)

    def _faults(self, result: Interface) -> Iterator[str]:
        yield from _slot_faults("input", self.inputs, result.inputs)
        yield from _slot_faults("output", self.outputs, result.outputs)
        for old, new in zip(self.inputs, result.inputs, strict=True):
            if not _takes_the_same(old.declared, new.declared):
                yield f'input "{old.name}" is {new.declared}, not {old.declared}'
            if old.has_default and not new.has_default:
                yield f'input "{old.name}" has lost its default'

    def untrue_shape(self, result: Interface, outputs: Outputs) -> str | None:
        """An output may declare a more exact shape than it does here, but not a false one."""
        for old, new in zip(self.outputs, result.outputs, strict=True):
            data = outputs[new.name]
            if not isinstance(data, np.ndarray) or _allows(new.declared, data.shape):
                continue
            if _allows(old.declared, data.shape):  # Or else the source's was stale already.
                shape = ",".join(map(str, data.shape))
                return f'"{new.name}" is declared as {new.declared}, but has the shape [{shape}]'
        return None


def _slot_faults(side: str, before: Sequence[Slot], after: Sequence[Slot]) -> Iterator[str]:
    old_names, new_names = ([slot.name for slot in slots] for slots in (before, after))
    if old_names != new_names:
        yield from (f'{side} "{name}" is gone' for name in old_names if name not in new_names)
        yield from (f'{side} "{name}" is new' for name in new_names if name not in old_names)
        yield f"the {side}s are in another order"
    for old, new in zip(before, after, strict=True):
        if old.kind.dtype is not DType.UNDEFINED and old.kind != new.kind:
            yield f'{side} "{old.name}" is {new.kind}, not {old.kind}'


def _takes_the_same(old: Declared, new: Declared) -> bool:
    """A dynamic size that has no name may get one, or be spelled -1."""
    if old.dims is None or new.dims is None or len(old.dims) != len(new.dims):
        return old.dims == new.dims

    def is_fixed(dim: int | str | None) -> bool:
        return isinstance(dim, int) and dim >= 0

    return all(
        a == b or not (is_fixed(a) or is_fixed(b) or (isinstance(a, str) and a not in ("", "?")))
        for a, b in zip(old.dims, new.dims, strict=True)
    )


def _allows(declared: Declared, shape: tuple[int, ...]) -> bool:
    dims = declared.dims
    return dims is None or (
        len(dims) == len(shape)
        and not any(isinstance(d, int) and 0 <= d != n for d, n in zip(dims, shape, strict=True))
    )
