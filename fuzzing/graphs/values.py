"""The values of a graph under construction, and the sets of element types."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper

if TYPE_CHECKING:
    from fuzzing.graphs.builder import Builder

Array: TypeAlias = NDArray[Any]
Dim: TypeAlias = int | str
"""A size, or the name of one that differs between the samples."""

# A type that is listed several times is drawn more often.
FLOATS = ("float32",) * 8 + ("float16", "float64")
SIGNED = ("int64", "int64", "int32", "int32", "int16", "int8")
UNSIGNED = ("uint8", "uint8", "uint16", "uint32", "uint64")
INTEGERS = SIGNED + UNSIGNED
NUMBERS = FLOATS * 2 + INTEGERS
ANY = (*NUMBERS, "bool", "bool", "object")
"""All that onnxruntime takes from NumPy, where strings are objects."""


class Misfit(Exception):
    """What a motif asks for is not valid on these values, so the motif ends there."""


def onnx_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _operator(name: str, *, reflected: bool = False) -> Callable[[Value, Any], Value]:
    def apply(self: Value, other: Any) -> Value:
        result: Value = self.builder.node(name, *((other, self) if reflected else (self, other)))
        return result

    return apply


@dataclass(eq=False)
class Value:
    builder: Builder
    name: str
    dtype: np.dtype[Any]
    samples: tuple[Any, ...]
    """What it holds on each sample; in a loop's body, during the first iteration."""
    containers: tuple[str, ...] = ()
    """Around the tensor, outermost first: "seq" or "optional"."""
    is_constant: bool = False
    is_read: bool = False

    @property
    def shape(self) -> tuple[Dim, ...]:
        sizes = zip(*(sample.shape for sample in self.samples), strict=True)
        return tuple(map(self.builder.dim_of, sizes))

    @property
    def rank(self) -> int:
        return int(self.samples[0].ndim)

    def size(self, axis: int) -> int:
        """The size of an axis, or the least of its sizes if it is dynamic."""
        if not -self.rank <= axis < self.rank:
            raise Misfit("there is no such axis")
        return int(min(sample.shape[axis] for sample in self.samples))

    def info(self, shape: Any) -> onnx.ValueInfoProto:
        """A declaration with this shape, which a container does without."""
        kind = helper.make_tensor_type_proto(
            onnx_type(self.dtype), None if self.containers else shape
        )
        for container in reversed(self.containers):
            is_sequence = container == "seq"
            wrap = (
                helper.make_sequence_type_proto if is_sequence else helper.make_optional_type_proto
            )
            kind = wrap(kind)
        return helper.make_value_info(self.name, kind)

    __array_ufunc__ = None  # So that `array * value` comes here.
    __add__, __radd__ = _operator("Add"), _operator("Add", reflected=True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", reflected=True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", reflected=True)
    __matmul__, __rmatmul__ = _operator("MatMul"), _operator("MatMul", reflected=True)
    __pow__ = _operator("Pow")

    def __neg__(self) -> Value:
        result: Value = self.builder.node("Neg", self)
        return result
