"""Multiplications by a mask of 0 and 1 that has been applied already."""

from graphmill.ir import DType, Node, Value
from graphmill.passes import Decline, Match, op, p, rule
from graphmill.passes.indexing.cuts import VIEWS, axis_of, cuts_of

_MAX_DEPTH = 6
_KEEP_ZERO = ("Neg", "Abs", "Relu", "LeakyRelu", "Tanh")


def _is_mask(value: Value) -> bool:
    while node := value.produced_by(*VIEWS, "Expand", "Transpose"):
        value = node.operands[0]
    cast = value.produced_by("Cast")
    return cast is not None and cast.operands[0].dtype is DType.BOOL


@rule(op.Mul(p.x, p.mask.where(_is_mask)))
def eliminate_repeated_mask(m: Match, x: Value, mask: Value) -> Value | Decline:
    """(x * mask) * mask -> x * mask, for a mask of 0 and 1, also across nodes that keep zeros"""
    return x if _is_masked(x, mask, _MAX_DEPTH) else Decline("the value may not be masked yet")


def _is_masked(value: Value, mask: Value, depth: int) -> bool:
    """Whether it is 0 or NaN wherever the mask is 0, so that the mask changes nothing."""
    node = value.producer
    if value is mask or node is None or not depth:
        return value is mask
    masked = (_is_masked(operand, mask, depth - 1) for operand in node.operands)
    if node.op == "Mul":
        return any(masked)
    if node.op in ("Add", "Sub", *_KEEP_ZERO):
        return all(masked)
    if node.op in ("Concat", "Split", "Slice") and _leaves_in_place(node, mask):
        return all(masked) if node.op == "Concat" else next(masked)
    return False


def _leaves_in_place(node: Node, mask: Value) -> bool:
    """Whether the node works only along axes on which the mask does not vary."""
    rank, shape = node.operands[0].rank, mask.shape
    axes = cuts_of(node) if node.op == "Slice" else [axis_of(node)]
    if rank is None or shape is None or axes is None:
        return False
    return all(rank - axis > len(shape) or shape[axis - rank] == 1 for axis in axes)
