"""The IsNaN and Where that exporters put after the Softmax of attention."""

from __future__ import annotations

from graphmill.ir import Const, DType, Node, Value
from graphmill.passes import Decline, Match, op, p, rule
from graphmill.passes.attention.masks import joined_mask, may_block_a_row
from graphmill.passes.attention.ranges import range_of
from graphmill.passes.attention.scores import is_over_keys, read_scores

_MAX_STEPS = 16
_PRODUCTS = ("MatMul", "Gemm", "Conv", "MatMulInteger")

SOFTMAX = op.Softmax(p.x).named("softmax")
GUARDED_SOFTMAX = op.Where(op.IsNaN(SOFTMAX), 0, SOFTMAX)


@rule(GUARDED_SOFTMAX)
def softmax_nan_guard(m: Match, softmax: Node, x: Value) -> Value | Decline:
    """Where(IsNaN(w), 0, w) -> w, for w = Softmax(q @ k * scale + mask) under a finite mask or none

    The guard is there for rows that are -inf throughout. The rule takes the scores of a learned
    layer to be finite: where they are not, the guard gave zeros and the result now has NaN. Queries
    that no product has made, such as a model's input, keep their guard.
    """
    if (scores := read_scores(x)) is None:
        return Decline("not the scores of attention")
    if not is_over_keys(softmax):
        return Decline("Softmax is not over the keys")
    if (mask := joined_mask(m, scores)) is not None:
        numbers = range_of(mask)
        if numbers is None or may_block_a_row(mask, numbers):
            return Decline("a row may be masked wholly")
        lowest, highest = mask.dtype.limits
        # The lowest float16 plus a score of -16 is already -inf.
        if mask.dtype is DType.FLOAT16 and (numbers.low < lowest / 2 or numbers.high > highest / 2):
            return Decline("float16 could overflow")
    if not _is_projected(scores.product.operands[0]):
        return Decline("the scores may hold NaN")
    return softmax.output


def _is_projected(value: Value) -> bool:
    """Whether a product lies a few steps back, as behind heads, a bias and a rotation."""
    for _ in range(_MAX_STEPS):
        if (node := value.producer) is None:
            return False
        if node.op in _PRODUCTS:
            return True
        value = next((x for x in node.operands if not isinstance(x, Const)), value)
    return False
