"""Affine maps of channels, as nodes write them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from graphmill.ir import Const, DType, Node, Value
from graphmill.passes import Decline
from graphmill.passes.framework.match import Floats
from graphmill.passes.patterns.constants import may_broadcast

_MAX_CONSTANT = 1 << 16
_MAX_INPUT_SHIFT = 256


class Affine(NamedTuple):
    """x * scale + shift"""

    x: Value
    scale: Floats
    shift: Floats


def affine_step(node: Node) -> Affine:
    """An Add, Sub, Mul or Div with a constant."""
    left, right = node.operands
    x, c = (left, right) if isinstance(right, Const) else (right, left)
    if not isinstance(c, Const) or (node.op == "Div" and (c is left or not c.dtype.is_float)):
        raise Decline("not an affine map")
    if "keep_precision" in node.marks:
        raise Decline("the rounding must stay")
    if not 0 < c.size <= _MAX_CONSTANT:
        raise Decline("a constant is extreme")
    if may_broadcast(c, x):
        raise Decline("constant broadcasts")
    numbers, one, zero = c.f64(), np.ones(()), np.zeros(())
    if node.op in ("Mul", "Div"):
        return Affine(x, numbers if node.op == "Mul" else 1 / numbers, zero)
    if node.op == "Sub":
        return Affine(x, -one, numbers) if c is left else Affine(x, one, -numbers)
    return Affine(x, one, numbers)


def require_moderate(shift: Floats, dtype: DType, *, of_input: bool = False) -> None:
    """Decline to add a shift to a bias where the order of the sums shows in the result.

    A bias swallows an epsilon and undoes (x + 2**23) - 2**23. A large shift of the input centers
    large data, whose products would else cancel only after they are rounded.
    """
    if not dtype.is_float:
        return
    peak, limit = np.abs(shift).max(initial=0), dtype.epsilon**-0.5
    largest = min(limit, _MAX_INPUT_SHIFT) if of_input else limit
    if peak and not limit**-1.5 <= peak <= largest:
        raise Decline("a constant is extreme")


def per_channel(c: Const, *, rank: int, channels: int, axis: int = 1) -> Floats:
    """One number for each channel. A constant aligns from the right: [C] on NCHW is per column."""
    shape = (1,) * (rank - c.rank) + c.shape
    others = shape[:axis] + shape[axis + 1 :]
    if c.rank > rank or shape[axis] not in (1, channels) or any(size != 1 for size in others):
        raise Decline("constant is not per channel")
    return np.broadcast_to(c.f64().ravel(), [channels])


def batchnorm_affine(norm: Node, channels: int) -> tuple[Floats, Floats]:
    """BatchNormalization(x) as x * scale + shift."""
    if len(norm.outputs) > 1 or norm.attrs.int("training_mode", 0):
        raise Decline("training mode")
    statistics = [value for value in norm.operands[1:] if isinstance(value, Const)]
    if len(statistics) < 4:
        raise Decline("statistics are not constant")
    # Opsets 7 and 8 allow statistics for each element.
    if any(value.shape != (channels,) for value in statistics):
        raise Decline("statistics are not per channel")
    gamma, beta, mean, var = (value.f64() for value in statistics)
    scale = gamma / np.sqrt(var + norm.attrs.float("epsilon"))
    return scale, beta - mean * scale
