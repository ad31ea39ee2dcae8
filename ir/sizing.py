"""The sizes of values as numbers, once each dynamic size of the inputs has one."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from math import prod
from typing import NamedTuple

import numpy as np

from graphmill.ir.dims import Dim, Shape, arguments, name_of, symbol
from graphmill.ir.dtypes import DType
from graphmill.ir.graph import Graph
from graphmill.ir.inference.slicing import static_slice
from graphmill.ir.value import Value


class _Axis(NamedTuple):
    """A dynamic size of an input."""

    dim: Dim
    name: str
    """As the input declares it, or else the place."""
    place: str
    seen: int | None
    """In a sample, or else in the input's default."""


class Sizing:
    """A dynamic size comes from `dims` by its name, else from `shapes` by its input, else is 1."""

    def __init__(
        self,
        model: Graph,
        dims: Mapping[str, int] | None = None,
        shapes: Mapping[str, tuple[int, ...]] | None = None,
    ) -> None:
        axes, dims = list(_dynamic_axes(model, shapes or {})), dims or {}
        self._symbols: dict[str, int | None] = {}
        self._bytes: dict[tuple[DType, Shape], int | None] = {}
        given = [(axis.dim, dims.get(axis.name)) for axis in axes]
        for dim, size in given + [(axis.dim, axis.seen) for axis in axes]:
            if size is not None and (name := name_of(dim)):
                self._symbols.setdefault(name, size)
        self.assumed: dict[str, int] = {}
        """Each dynamic size of the inputs. The graph can force one to follow from the others."""
        for axis in axes:
            size = self.evaluate(axis.dim)
            if size is not None and self.assumed.setdefault(axis.name, size) != size:
                self.assumed[axis.place] = size

    def nbytes(self, value: Value) -> int | None:
        """None if only a run can tell, or if no run has these sizes."""
        dtype, shape = value.dtype, value.shape
        if shape is None or dtype in (DType.UNDEFINED, DType.STRING):
            return None
        if (dtype, shape) not in self._bytes:
            sizes = [size for size in map(self.evaluate, shape) if size is not None and size >= 0]
            is_known = len(sizes) == len(shape)
            self._bytes[dtype, shape] = (prod(sizes) * dtype.bits + 7) // 8 if is_known else None
        return self._bytes[dtype, shape]

    def evaluate(self, dim: Dim) -> int | None:
        if isinstance(dim, int):
            return dim
        total = 0
        for names, term in dim.terms:
            for name in names:
                if name not in self._symbols:
                    self._symbols[name] = self._resolve(name)
                if (factor := self._symbols[name]) is None:
                    return None
                term *= factor
            total += term
        return total

    def _resolve(self, name: str) -> int | None:
        function, is_call, _ = name.partition("(")
        if not is_call:
            return 1 if name[0].isalpha() else None  # Only those of inputs begin with a letter.
        operands = [self.evaluate(operand) for operand in arguments(symbol(name), function)]
        try:
            return None if None in operands else _CALLS[function](*operands)
        except ArithmeticError:
            return None


def _dynamic_axes(model: Graph, shapes: Mapping[str, tuple[int, ...]]) -> Iterator[_Axis]:
    for port in model.input_ports:
        value = port.value
        shape = value.shape or ()
        declared = (port.declared.dims if port.declared else None) or ()
        seen = shapes.get(value.name, value.default.shape if value.default else ())
        for index, (dim, written) in enumerate(zip(shape, declared, strict=False)):
            if isinstance(dim, int):
                continue
            place = f"{value.name}[{index}]"
            name = written if isinstance(written, str) and written not in ("", "?") else place
            size = seen[index] if len(seen) == len(shape) else None
            # Inference may have been told to ignore a fixed size.
            is_fixed = isinstance(written, int) and written >= 0
            yield _Axis(dim, name, place, int(written or 0) if is_fixed else size)


def _windows(slack: int, stride: int) -> int:
    """The runtime rounds toward zero."""
    return (slack // stride if slack >= 0 else -(-slack // stride)) + 1


def _slice(size: int, start: int, end: int, step: int) -> int:
    return len(range(size)[static_slice(size, start, end, step)])


def _scale(size: int, above: int, below: int) -> int:
    """The runtime multiplies in float32."""
    return int(np.float32(size) * np.float32(above / below))


_CALLS: dict[str, Callable[..., int]] = {
    "min": min,
    "max": max,
    "broadcast": lambda *sizes: 0 if 0 in sizes else max(sizes),
    "floordiv": lambda a, b: a // b,
    "slice": _slice,
    "windows": _windows,
    "scale": _scale,
}
