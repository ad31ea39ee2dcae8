"""Which int8 weights can saturate an integer kernel.

Without VNNI, x86 multiplies uint8 by int8 in pairs, and clamps the sum of each pair to 16 bits.
Weights are safe for every input exactly if |w[2k] + w[2k+1]| <= PAIR_BOUND for each output, where
k runs in the order of `summed_rows`. The bound is on the stored integers, whatever the zero point.
"""

from __future__ import annotations

import numpy as np

from graphmill.ir import Array, Node

PAIR_BOUND = 128
"""255 * 128 fits in an int16, and 255 * 129 does not."""


def summed_rows(node: Node, weights: Array) -> Array:
    """The weights of a Conv, Gemm or MatMul, a row for each output, in the order of its sum.

    A convolution sums over (kernel position, input channel), the channel changing fastest.
    """
    if node.op_type in ("Conv", "QLinearConv"):
        return np.moveaxis(weights, 1, -1).reshape(len(weights), -1)
    if weights.ndim > 1 and not node.attrs.int("transB", 0):
        weights = np.swapaxes(weights, -1, -2)
    return weights.reshape(-1, weights.shape[-1])


def adds_pairs(node: Node, shape: tuple[int, ...]) -> bool:
    """False for a depthwise convolution with weights of this shape: it widens before it adds."""
    if node.op_type not in ("Conv", "QLinearConv"):
        return True
    return shape[1] != 1 or node.attrs.int("group") != shape[0]


def pair_peaks(rows: Array) -> Array:
    """The largest |w[2k] + w[2k+1]| of each row, of integers or floats. An odd end has no pair."""
    wide = np.promote_types(rows.dtype, np.int16)
    sums = np.add(rows[:, 0:-1:2], rows[:, 1::2], dtype=wide)
    peaks: Array = np.abs(sums, out=sums).max(axis=1, initial=0)
    return peaks


def can_saturate(node: Node, weights: Array) -> bool:
    """Whether some uint8 input makes the node's integer kernel clamp with these weights."""
    if weights.dtype != np.int8 or not weights.size or not adds_pairs(node, weights.shape):
        return False
    return bool(pair_peaks(summed_rows(node, weights)).max() > PAIR_BOUND)
