"""An operator's options, with the fields and defaults of the schema."""

from __future__ import annotations

import builtins
import struct
from dataclasses import dataclass
from typing import Any

import numpy as np
from circle_schema.v0_10 import circle

from graphmill.formats.circle.reading.enums import OPTIONS
from graphmill.formats.circle.reading.tables import Corrupt, Table

_QUANT_SPEC_SLOT = 5

_BY_SPELLING = {name.removesuffix("Options").upper(): name for name in OPTIONS.values()}
_IRREGULAR = {
    operator: options
    for options, operators in {
        "Pool2DOptions": "AVERAGE_POOL_2D L2_POOL_2D MAX_POOL_2D",
        "ReducerOptions": "MEAN SUM REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PROD",
        "L2NormOptions": "L2_NORMALIZATION",
        "MaximumMinimumOptions": "MAXIMUM MINIMUM",
        "SequenceRNNOptions": "UNIDIRECTIONAL_SEQUENCE_RNN",
        "RandomOptions": "MULTINOMIAL RANDOM_STANDARD_NORMAL RANDOM_UNIFORM",
        "Conv3DOptions": "CONV_3D_TRANSPOSE",
    }.items()
    for operator in operators.split()
}


@dataclass(frozen=True)
class Options:
    """Fields go by their names in Circle's schema, such as `stride_w`."""

    table: Any = None
    """The schema's `...T` object, or None for an operator without options."""
    fault: str | None = None
    """Why the file's table cannot be used. The fields can be read all the same."""

    def has(self, field: str) -> builtins.bool:
        return hasattr(self.table, _attribute(field))

    def int(self, field: str) -> builtins.int:
        return int(self._get(field))

    def float(self, field: str) -> builtins.float:
        return float(self._get(field))

    def bool(self, field: str) -> builtins.bool:
        return bool(self._get(field))

    def ints(self, field: str) -> tuple[builtins.int, ...]:
        return tuple(self._get(field) or ())

    def text(self, field: str) -> str:
        return bytes(self._get(field) or b"").decode(errors="backslashreplace")

    def _get(self, field: str) -> Any:
        return getattr(self.table, _attribute(field))


def options_type(operator: str) -> str | None:
    """The name of the table that holds an operator's options."""
    return _IRREGULAR.get(operator) or _BY_SPELLING.get(operator.replace("_", ""))


def read_options(operator: str, union: int, table: Table | None) -> Options:
    name = options_type(operator)
    if name is None:
        return Options()
    schema = getattr(getattr(circle, name), name + "T")
    defaults = schema()
    if table is None or union == 0 or not vars(defaults):
        return Options(defaults)
    if (found := OPTIONS.get(union, f"of type {union}")) != name:
        return Options(defaults, f"its options are {found}, not {name}")
    if operator == "FULLY_CONNECTED" and not table.source.is_circle and table.has(_QUANT_SPEC_SLOT):
        return Options(_unpack(schema, table), "quant_spec is not supported")
    return Options(_unpack(schema, table))


def _unpack(schema: Any, table: Table) -> Any:
    source = table.source
    try:
        # These tables hold only scalars, strings and numeric vectors, so nothing here loops.
        options = schema.InitFromBuf(source.data, table.start)
    except (struct.error, ValueError, TypeError, IndexError, OverflowError):
        raise Corrupt("its options reach outside the file") from None
    for field, value in vars(options).items():
        if isinstance(value, np.ndarray):
            source.spend(value.nbytes)
            setattr(options, field, value.tolist())
        elif isinstance(value, bytes):
            source.spend(len(value))
    return options


def _attribute(field: str) -> str:
    first, *others = field.split("_")
    return first + "".join(word.capitalize() for word in others)
