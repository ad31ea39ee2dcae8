"""What the builders that compute have in common: their element types, and broadcasting."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import ClassVar

from graphmill.formats.circle.builder import Arity, Builder
from graphmill.formats.circle.builders.demands import spelled
from graphmill.formats.circle.emitter import Emitter
from graphmill.formats.circle.reading import Operand, Operator
from graphmill.ir import DType, Value


@dataclass(frozen=True)
class Types:
    """The element types that an operator takes. A quantized tensor counts as float32."""

    phrase: str
    members: frozenset[DType]

    def faults(self, operand: Operand, role: str) -> Iterator[str]:
        if real_type(operand) not in self.members:
            yield f"{role} is {_spell_type(operand)}; it must be {self.phrase}"


_FLOATS = frozenset(dtype for dtype in DType if dtype.is_float)
_WIDER = {
    DType.BOOL: DType.UINT8,
    DType.INT4: DType.INT32,
    DType.UINT4: DType.INT32,
    DType.INT8: DType.INT32,
    DType.UINT8: DType.INT32,
    DType.INT16: DType.INT32,
    DType.UINT16: DType.INT32,
    DType.UINT32: DType.INT64,
    DType.BFLOAT16: DType.FLOAT,
}

BOOLS = Types("bool", frozenset({DType.BOOL}))
INDICES = Types("int32 or int64", frozenset({DType.INT32, DType.INT64}))
REALS = Types("a float or quantized", _FLOATS)
SHORT_REALS = Types("a float of at most 32 bits, or quantized", _FLOATS - {DType.DOUBLE})
NUMBERS = Types(
    "a float, int64 or an integer of at most 32 bits",
    REALS.members | INDICES.members | (_WIDER.keys() - BOOLS.members),
)
NUMBERS_OR_BOOLS = Types(f"bool, {NUMBERS.phrase}", NUMBERS.members | BOOLS.members)
INTEGERS = frozenset(dtype for dtype in DType if dtype.is_integer)
BYTES = (DType.INT8, DType.UINT8)
PADDABLE = (DType.BOOL, *BYTES)
"""The narrow types that onnxruntime pads."""


def real_type(operand: Operand) -> DType:
    """The type of the values that a tensor stands for."""
    return operand.dtype if operand.quantization is None else DType.FLOAT


def widen(g: Emitter, x: Value, *, keep: Collection[DType] = ()) -> Value:
    """The same values in a type that onnxruntime has kernels for. `emit` casts the result back."""
    return x if x.dtype in keep else g.cast(x, _WIDER.get(x.dtype, x.dtype))


def spell_shape(operand: Operand) -> str:
    return spelled(operand.shape)


def broadcast_faults(operands: Sequence[Operand]) -> Iterator[str]:
    for sizes in zip_longest(*(operand.shape[::-1] for operand in operands)):
        if len(set(sizes) - {None, 1}) > 1:
            yield f"shapes {' and '.join(map(spell_shape, operands))} do not broadcast"
            return


def shapes_differ(operands: Sequence[Operand]) -> bool:
    """Whether the file proves it. An empty shape can be an unknown one."""
    shapes = [operand.shape for operand in operands if operand.shape]
    return len({len(shape) for shape in shapes}) > 1 or any(
        len(set(sizes) - {None}) > 1 for sizes in zip(*shapes, strict=True)
    )


def _spell_type(operand: Operand) -> str:
    return str(operand.dtype) if operand.quantization is None else f"quantized {operand.dtype}"


class Computing(Builder):
    """An operator with one output, whose data inputs share a type."""

    arity = Arity(inputs=1)
    data: ClassVar[slice] = slice(None)
    """Which inputs are data, as opposed to axes and conditions."""
    takes: ClassVar[Types] = REALS
    gives: ClassVar[Types | None] = None
    """None if the output has the type of the data."""
    unscaled: ClassVar[frozenset[DType]] = INDICES.members
    """The types on which LiteRT computes as on plain integers, even if they have a scale."""

    def validate(self, node: Operator) -> Iterator[str]:
        inputs = [node.operand(index) for index in range(len(node.inputs))]
        yield from self._type_faults(inputs[self.data], node.outputs[0])
        yield from self.check(node, inputs)

    def check(self, node: Operator, inputs: list[Operand]) -> Iterator[str]:
        """The operator's own faults, once its inputs are known to be there."""
        return broadcast_faults(inputs[self.data])

    def gives_stored(self, node: Operator) -> bool:
        ignores_scales = node.operand(0).dtype in self.unscaled & self.takes.members
        return self.moves_data or (ignores_scales and not node.file.is_circle)

    def values(self, g: Emitter, node: Operator, slot: int) -> Value:
        """An input as the operator computes on it."""
        return g.stored(node, slot) if self.gives_stored(node) else g.input(node, slot)

    def operands(self, g: Emitter, node: Operator) -> list[Value]:
        slots = range(len(node.inputs))
        return [widen(g, self.values(g, node, slot), keep=BOOLS.members) for slot in slots]

    def _type_faults(self, data: list[Operand], output: Operand) -> Iterator[str]:
        yield from self.takes.faults(data[0], "the input")
        if self.gives is not None:
            yield from self.gives.faults(output, "the output")
        alike = [*data, output] if self.gives is None else data
        if len({one.dtype if self.moves_data else real_type(one) for one in alike}) > 1:
            yield f"types {' and '.join(dict.fromkeys(map(_spell_type, alike)))} must be the same"
