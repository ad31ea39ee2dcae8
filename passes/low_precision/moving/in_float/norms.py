"""Normalizations, which cancel a dequantization."""

from graphmill.ir import DType, Value
from graphmill.passes import Match, op, rule
from graphmill.passes.low_precision.moving.conditions import (
    ACTIVATION,
    increasing,
    per_tensor,
)
from graphmill.passes.low_precision.moving.in_float.units import float_view
from graphmill.passes.low_precision.toolkit.moves import levels_in_float, rebuild

_NORMS = [f"{kind}Normalization" for kind in ("Layer", "Instance", "Group", "RMS", "Lp")]


@rule(op[_NORMS](ACTIVATION, ...), proves_shape=True)
def normalize_levels(m: Match) -> Value:
    """Normalization(dequantize(q)) -> Normalization(q - z), with epsilon / s^2"""
    node = m.root
    view = per_tensor(increasing(float_view(node)))
    # The Sub stays: a variance that is taken of levels far from 0 loses its digits.
    levels = levels_in_float(m, view, centred=True)
    if node.op == "LpNormalization":
        return rebuild(m, node, [levels]).output
    epsilon = m.const(node.attrs.float("epsilon") / view.scale**2, like=DType.FLOAT)
    return rebuild(m, node, [levels], epsilon=epsilon).output
