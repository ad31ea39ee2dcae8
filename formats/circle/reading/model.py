"""A file, its subgraphs and their operators, as builders see them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TypeAlias

import numpy as np

from graphmill.formats.circle.reading.operand import Operand
from graphmill.formats.circle.reading.options import Options
from graphmill.ir.dtypes import Array
from graphmill.ir.tensor import Payload

Count: TypeAlias = int | tuple[int, int | None]
"""A number, or the least and the most, where None is no limit."""

_CALL_FIELDS = {
    "IF": ("then_subgraph_index", "else_subgraph_index"),
    "WHILE": ("cond_subgraph_index", "body_subgraph_index"),
    "CALL_ONCE": ("init_subgraph_index",),
}


@dataclass(frozen=True)
class Signature:
    """An entry point. `inputs` and `outputs` map aliases to tensor indices."""

    key: str
    subgraph: int
    inputs: dict[str, int]
    outputs: dict[str, int]


@dataclass(frozen=True, eq=False)
class File:
    path: Path
    is_circle: bool
    description: str
    metadata: dict[str, Payload]
    subgraphs: list[Subgraph] = field(default_factory=list)
    signatures: list[Signature] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Subgraph:
    index: int
    name: str
    tensors: list[Operand]
    inputs: list[Operand]
    outputs: list[Operand]
    operators: list[Operator] = field(default_factory=list)
    """In execution order."""

    def producer(self, operand: Operand) -> Operator | None:
        return self._producers.get(operand)

    @cached_property
    def _producers(self) -> dict[Operand, Operator]:
        return {output: node for node in self.operators for output in node.outputs}


@dataclass(frozen=True, eq=False)
class Operator:
    file: File = field(repr=False)
    subgraph: Subgraph = field(repr=False)
    index: int
    name: str
    """As in the schema, such as `CONV_2D` or `CUSTOM`."""
    version: int
    custom_name: str
    custom_options: bytes
    options: Options
    inputs: list[Operand | None]
    outputs: list[Operand]

    @property
    def called(self) -> tuple[int, ...]:
        """The indices of the subgraphs that this operator runs."""
        return tuple(self.options.int(name) for name in _CALL_FIELDS.get(self.name, ()))

    def input(self, position: int) -> Operand | None:
        """None for an absent input, also past the end of the list."""
        return self.inputs[position] if position < len(self.inputs) else None

    def operand(self, position: int) -> Operand:
        """An input that `expect` has shown to be there."""
        operand = self.input(position)
        if operand is None:
            raise LookupError(f"{self.name} has no input {position}")
        return operand

    def constant(self, position: int) -> Array | None:
        """An input's values in its own type, if it is constant or unpacked from a constant."""
        operand = self.input(position)
        dequantized = False
        for unpacker in ("DEQUANTIZE", "DENSIFY"):
            node = operand and self.subgraph.producer(operand)
            if node and node.name == unpacker:
                operand = node.input(0)
                dequantized |= unpacker == "DEQUANTIZE"
        if operand is None or operand.data is None:
            return None
        values = operand.data.array()
        if not dequantized:
            return values
        quantization = operand.quantization
        return quantization.real(values) if quantization else values.astype(np.float32)

    def faults(self) -> Iterator[str]:
        """What no builder can import: its options table, or one of its tensors."""
        if self.options.fault:
            yield self.options.fault
        for operand in dict.fromkeys([*self.inputs, *self.outputs]):
            if operand and operand.fault:
                yield operand.fault

    def expect(
        self,
        *,
        inputs: Count | None = None,
        outputs: Count | None = 1,
        rank: Count | None = None,
        constant: Iterable[int] = (),
        optional: Iterable[int] = (),
    ) -> Iterator[str]:
        """Faults of structure. `rank` is that of input 0.

        An input may be absent if it is `optional`, or lies between the least and a given most.
        """
        missing = []
        if inputs is not None:
            if not _fits(len(self.inputs), inputs):
                yield f"it has {_counted(len(self.inputs), 'input')}; it needs {_spelled(inputs)}"
            least, most = _bounds(inputs)
            needed, spared = self.inputs if most is None else self.inputs[:least], set(optional)
            missing = [i for i, given in enumerate(needed) if given is None and i not in spared]
        for position in missing:
            yield f"input {position} is absent"
        if outputs is not None and not _fits(len(self.outputs), outputs):
            yield f"it has {_counted(len(self.outputs), 'output')}; it needs {_spelled(outputs)}"
        if rank is not None and (first := self.input(0)) and not _fits(first.rank, rank):
            yield f"input 0 has rank {first.rank}; it must have rank {_spelled(rank)}"
        for position in constant:
            if self.input(position) and self.constant(position) is None:
                yield f"input {position} must be constant"


def _bounds(count: Count) -> tuple[int, int | None]:
    return (count, count) if isinstance(count, int) else count


def _fits(number: int, count: Count) -> bool:
    least, most = _bounds(count)
    return least <= number and (most is None or number <= most)


def _spelled(count: Count) -> str:
    least, most = _bounds(count)
    if most is None:
        return f"{least} or more"
    return str(least) if least == most else f"{least} to {most}"


def _counted(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"
