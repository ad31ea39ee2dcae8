"""How much error float16 causes in a layer, by which the accuracy budget ranks the layers."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from graphmill.ir import Const, Node, Value
from graphmill.passes.precision.sensitivity import weights_of
from graphmill.passes.precision.tensors import HALF_NORMAL
from graphmill.runtime.statistics import Statistics

_ROUNDING = 2.0**-20 / 24
"""The error power of one rounding to float16, as a share of the number's."""


def half_noise(layer: Node, seen: Mapping[Value, Statistics], *, computes: bool) -> float:
    """The power of the error, as a share of the output's. Unless it `computes`, of the weights'.

    Each term of a sum errs by a share of itself, so the error is large where the terms cancel,
    and where the output is a small signal on a large offset.
    """
    typical = _ROUNDING * (3 if computes else 1)
    weight, y = weights_of(layer)[0], seen.get(layer.outputs[0])
    if y is None or not isinstance(weight, Const):
        return typical
    if layer.op == "Gather":
        of_operands = _ROUNDING * _power(y)
    elif x := next((seen[value] for value in layer.operands[:2] if value in seen), None):
        gain = _gain(layer, weight) * layer.attrs.float("alpha", 1.0) ** 2
        of_operands = gain * (_ROUNDING * _power(x) + (_error(x) if computes else 0))
    else:
        return typical
    signal = float(y.variance.mean()) or _power(y)
    noise = (of_operands + (_error(y) if computes else 0)) / signal if signal else 0.0
    return noise if np.isfinite(noise) else typical


def _power(seen: Statistics) -> float:
    mean = float(seen.mean.mean())
    return float(seen.variance.mean()) + mean * mean


def _error(seen: Statistics) -> float:
    """Below the normal numbers, the step shrinks no further."""
    return _ROUNDING * max(_power(seen), HALF_NORMAL**2)


def _gain(layer: Node, weight: Const) -> float:
    """The sum of the squares of the weights that meet in one element of the output."""
    is_right = layer.operands[0] is not weight
    if layer.op == "Conv":
        terms = weight.size // max(1, weight.shape[0])
    elif layer.op == "ConvTranspose":
        terms = weight.size // max(1, weight.shape[1] * layer.attrs.int("group"))
    else:
        is_turned = bool(layer.attrs.int("transB" if is_right else "transA", 0))
        terms = weight.shape[-2 if is_right != is_turned else -1]
    squares = sum(
        float(np.square(rows, dtype=np.float64).sum()) for _, rows in weight.tensor.rows()
    )
    return squares * terms / max(1, weight.size)
