"""Affine maps of channels, as nodes write them."""

from __future__ import annotations

import numpy as np

from graphmill.ir import Const, Node
from graphmill.passes import Decline
from graphmill.passes.framework.match import Floats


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
