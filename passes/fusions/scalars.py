"""Constants that become attributes."""

from __future__ import annotations

import numpy as np

from graphmill.ir import Const, DType, Value
from graphmill.passes import Decline
from graphmill.passes.patterns.constants import may_broadcast


def scalar_of(c: Const, x: Value) -> float:
    """The one number by which a constant acts on all of a float tensor."""
    if not x.dtype.is_float:
        raise Decline("not a float")
    number = c.fill()
    if number is None or not np.isfinite(number) or may_broadcast(c, x):
        raise Decline("constant is not a finite scalar")
    return number


def as_attribute(number: float, x: Value) -> float:
    if x.dtype is DType.DOUBLE and float(np.float32(number)) != number:
        raise Decline("an attribute cannot hold a double")
    return number
