"""Element types, numbered and named as in ONNX."""

from __future__ import annotations

from enum import IntEnum
from functools import cache
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
import onnx
from numpy.typing import DTypeLike, NDArray

Array: TypeAlias = NDArray[Any]


class DType(IntEnum):
    UNDEFINED = 0
    FLOAT = 1
    UINT8 = 2
    INT8 = 3
    UINT16 = 4
    INT16 = 5
    INT32 = 6
    INT64 = 7
    STRING = 8
    BOOL = 9
    FLOAT16 = 10
    DOUBLE = 11
    UINT32 = 12
    UINT64 = 13
    COMPLEX64 = 14
    COMPLEX128 = 15
    BFLOAT16 = 16
    FLOAT8E4M3FN = 17
    FLOAT8E4M3FNUZ = 18
    FLOAT8E5M2 = 19
    FLOAT8E5M2FNUZ = 20
    UINT4 = 21
    INT4 = 22
    FLOAT4E2M1 = 23
    FLOAT8E8M0 = 24
    UINT2 = 25
    INT2 = 26
    FLOAT6E2M3 = 27
    FLOAT6E3M2 = 28

    def __str__(self) -> str:
        return self.name.lower()

    @staticmethod
    def of(dtype: DTypeLike) -> DType:
        """The element type that holds a NumPy type."""
        return _from_numpy(np.dtype(dtype))

    @property
    def numpy(self) -> np.dtype[Any]:
        return _to_numpy(self)

    @property
    def bits(self) -> int:
        """The width of one element in a file. Elements under 8 bits are packed."""
        return _PACKED_BITS.get(self) or self.numpy.itemsize * 8

    @property
    def is_float(self) -> bool:
        """Whether this is a float type that operators compute in, so not float8 or smaller."""
        return self in (DType.FLOAT, DType.FLOAT16, DType.DOUBLE, DType.BFLOAT16)

    @property
    def is_integer(self) -> bool:
        return self in _INTEGERS

    @property
    def is_signed(self) -> bool:
        return self.is_float or self.name.startswith("INT")

    @property
    def limits(self) -> tuple[float, float]:
        """The lowest and the highest finite value of a numeric type."""
        if self is DType.BOOL:
            return 0, 1
        if self.is_integer:
            whole = ml_dtypes.iinfo(self.numpy)
            return int(whole.min), int(whole.max)
        real = ml_dtypes.finfo(self.numpy)
        return float(real.min), float(real.max)

    @property
    def epsilon(self) -> float:
        """The step from 1 to the next value of a float type."""
        return float(ml_dtypes.finfo(self.numpy).eps)


_INTEGERS = frozenset(dtype for dtype in DType if "INT" in dtype.name)
_PACKED_BITS = {
    DType.UINT4: 4,
    DType.INT4: 4,
    DType.FLOAT4E2M1: 4,
    DType.UINT2: 2,
    DType.INT2: 2,
    DType.FLOAT6E2M3: 6,
    DType.FLOAT6E3M2: 6,
}


@cache
def _to_numpy(dtype: DType) -> np.dtype[Any]:
    return onnx.helper.tensor_dtype_to_np_dtype(dtype)


@cache
def _from_numpy(dtype: np.dtype[Any]) -> DType:
    return (
        DType.STRING if dtype.kind in "OSU" else DType(onnx.helper.np_dtype_to_tensor_dtype(dtype))
    )
