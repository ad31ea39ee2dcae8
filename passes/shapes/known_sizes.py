"""The sizes that a graph has at hand at some point, and the ways to make a vector of them."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator
from itertools import groupby

from graphmill.ir import Dim, DType, Shape, Type, Value
from graphmill.ir.builder import Builder
from graphmill.ir.dims import Expr, exact_quotient, static

_MAX_TRIES = 12
"""How many values with the same symbols are tried as the operand of one Add or Mul."""
_MAX_LISTED = 64
"""How many are remembered for one size, or one set of symbols."""


def symbolic_elements(value: Value) -> Shape | None:
    """The elements, if all are known and not all are numbers."""
    elements = value.elements
    if not elements or None in elements or static(elements) is not None:
        return None
    return tuple(element for element in elements if element is not None)


class KnownSizes:
    """Earlier values come first. One that has been removed since is passed over."""

    def __init__(self, outer: KnownSizes | None = None) -> None:
        self._values: ChainMap[Type, Value] = outer._values.new_child() if outer else ChainMap()
        self._by_symbols: ChainMap[frozenset[str], tuple[Value, ...]] = (
            outer._by_symbols.new_child() if outer else ChainMap()
        )
        self._holders: ChainMap[Dim, tuple[Value, ...]] = (
            outer._holders.new_child() if outer else ChainMap()
        )
        self._inputs: ChainMap[Dim, Value] = outer._inputs.new_child() if outer else ChainMap()

    def add_input(self, value: Value) -> None:
        """Of other tensors no new Shape is taken: one more user would hinder their fusions."""
        for dim in value.shape or ():
            self._inputs.setdefault(dim, value)

    def add(self, value: Value) -> None:
        if (elements := symbolic_elements(value)) is None or self.find(value.type):
            return
        self._values[value.type] = value
        if value.dtype is not DType.INT64 or value.rank not in (0, 1):
            return
        symbols = _symbols(elements)
        self._by_symbols[symbols] = _with(self._by_symbols.get(symbols, ()), value)
        for dim in set(elements) if value.rank else ():
            if isinstance(dim, Expr):
                self._holders[dim] = _with(self._holders.get(dim, ()), value)

    def find(self, type: Type) -> Value | None:
        value = self._values.get(type)
        return value if value and _exists(value) else None

    def ways(self, builder: Builder, wanted: Shape, *, scalar: bool) -> Iterator[Value]:
        """Stage the int64 vector or scalar with these elements, in each way that there is."""
        yield from self._picks(builder, wanted, scalar)
        yield from self._arithmetic(builder, wanted, scalar)
        if not scalar and len(wanted) > 1:
            yield from self._joined(builder, wanted)

    def _picks(self, builder: Builder, wanted: Shape, scalar: bool) -> Iterator[Value]:
        first = next(dim for dim in wanted if isinstance(dim, Expr))
        source = self._inputs.get(first)
        if source and (shape := source.shape) and set(wanted) <= set(shape):
            start = shape.index(wanted[0])
            end = start + len(wanted)
            if not scalar and wanted == shape:
                yield builder.op.Shape(source)
            elif not scalar and shape[start:end] == wanted and builder.graph.header.opset >= 15:
                yield builder.op.Shape(source, start=start, end=end)
            elif not self.find(_vector(shape)):
                yield _gather(builder, builder.op.Shape(source), wanted, scalar)
        for holder in filter(_exists, self._holders.get(first, ())):
            if set(wanted) <= set(holder.elements or ()):
                yield _gather(builder, holder, wanted, scalar)
                break
        if not scalar and len(wanted) == 1 and (single := self.find(Type(DType.INT64, (), wanted))):
            yield builder.op.Unsqueeze(single, axes=[0])

    def _arithmetic(self, builder: Builder, wanted: Shape, scalar: bool) -> Iterator[Value]:
        for value in list(filter(_exists, self._by_symbols.get(_symbols(wanted), ())))[:_MAX_TRIES]:
            held = symbolic_elements(value) or ()
            if (scalar and value.rank) or len(held) not in (1, len(wanted)):
                continue
            pairs = list(zip(wanted, held * (len(wanted) // len(held)), strict=True))
            if terms := static(new - old for new, old in pairs):
                yield value + builder.const(terms[0] if scalar else terms, like=DType.INT64)
            elif factors := static(exact_quotient(new, old) if old else None for new, old in pairs):
                yield value * builder.const(factors[0] if scalar else factors, like=DType.INT64)

    def _joined(self, builder: Builder, wanted: Shape) -> Iterator[Value]:
        made: dict[Shape, Value | None] = {}
        parts: list[Value] = []
        for is_number, run in groupby(wanted, key=lambda dim: isinstance(dim, int)):
            rest = tuple(run)
            if is_number:
                parts.append(builder.const(static(rest) or (), like=DType.INT64))
                continue
            for piece in self._pieces(rest, whole=rest != wanted):
                if piece not in made:
                    made[piece] = self.find(_vector(piece)) or self._cheapest(builder, piece)
                if (part := made[piece]) is None:
                    return
                parts.append(part)
        yield builder.op.Concat(*parts, axis=0)

    def _pieces(self, run: Shape, *, whole: bool) -> list[Shape]:
        """The run in one piece if that is at hand or can be picked, and else size by size."""
        singles: list[Shape] = [(dim,) for dim in run]
        if not whole or (
            not self.find(_vector(run)) and all(map(self.find, map(_vector, singles)))
        ):
            return singles
        holders = [value.elements for value in self._holders.get(run[0], ()) if _exists(value)]
        if run[0] in self._inputs:
            holders.append(self._inputs[run[0]].shape)
        return [run] if any(set(run) <= set(held or ()) for held in holders) else singles

    def _cheapest(self, builder: Builder, piece: Shape) -> Value | None:
        ways = [*self._picks(builder, piece, False), *self._arithmetic(builder, piece, False)]
        return min(ways, key=lambda way: len(builder.needed([way])[0]), default=None)


def _gather(builder: Builder, vector: Value, wanted: Shape, scalar: bool) -> Value:
    places = [(vector.elements or ()).index(dim) for dim in wanted]
    return builder.op.Gather(
        vector, builder.const(places[0] if scalar else places, like=DType.INT64)
    )


def _vector(elements: Shape) -> Type:
    return Type(DType.INT64, (len(elements),), elements)


def _symbols(elements: Shape) -> frozenset[str]:
    return frozenset(name for dim in elements if isinstance(dim, Expr) for name in dim.variables)


def _with(earlier: tuple[Value, ...], value: Value) -> tuple[Value, ...]:
    return (*filter(_exists, earlier), value)[:_MAX_LISTED]


def _exists(value: Value) -> bool:
    return value.producer is None or value.producer.is_live
