"""Constants that are added to a projection after its columns have been moved or dealt out."""

from __future__ import annotations

import numpy as np

from graphmill.ir import Const, Value
from graphmill.ir.schemas import VIEW_OPS
from graphmill.passes import Decline, Match, op, p, rule
from graphmill.passes.linear.affine import require_moderate
from graphmill.passes.linear.matmul import CONSTANT
from graphmill.passes.linear.projection import refuse_quantized, trace
from graphmill.passes.patterns.constants import may_broadcast

_MOVED = op[("Split", "Transpose", *VIEW_OPS)](p.source, ...).any_output()


@rule((_MOVED + CONSTANT) | (_MOVED - CONSTANT))
def matmul_add_across(m: Match, c: Const) -> Value | Decline:
    """Split(x @ w + b) + c -> Split(x @ w + (b + c)), also across views and Transposes

    That is the `1 + scale` of an adaptive normalization.
    """
    x = next(operand for operand in m.root.operands if operand is not c)
    if may_broadcast(c, x):
        return Decline("constant broadcasts")
    trail = trace(x, c.shape, through_products=False)
    if trail is None or trail.projection.bias is None:
        return Decline("no bias can take the constant")
    require_moderate(c.f64(), c.dtype)
    refuse_quantized(trail.projection.x)
    return trail.mapped(m, np.ones(c.size), -c.f64() if m.root.op == "Sub" else c.f64())
