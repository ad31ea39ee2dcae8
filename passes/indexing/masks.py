"""Multiplications by a mask of 0 and 1 that has been applied already."""

from graphmill.ir import DType, Node, Value
from graphmill.ir.schemas import VIEW_OPS
from graphmill.passes import Decline, Match, op, p, rule
from graphmill.passes.indexing.cuts import axis_of, cuts_of

_MAX_DEPTH = 6
_KEEP_ZERO = ("Neg", "Abs", "Relu", "LeakyRelu", "Tanh")


def _is_mask(value: Value) -> bool:
    while node := value.produced_by(*VIEW_OPS, "Expand", "Transpose"):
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


@rule(op.Mul(p.x, p.mask.where(_is_mask)))
def eliminate_early_mask(m: Match, x: Value, mask: Value) -> Value | Decline:
    """f(x * mask) * mask -> f(x) * mask, if f is linear and works on each position by itself"""
    # What the first mask hid passes through f now, and in half precision it might overflow there.
    wide = x.dtype in (DType.FLOAT, DType.DOUBLE)
    unmasked = _unmasked(m, x, mask, _MAX_DEPTH) if wide else None
    return Decline("no earlier mask is needless") if unmasked is None else unmasked * mask


def _unmasked(m: Match, value: Value, mask: Value, depth: int) -> Value | None:
    """What is not finite stays so in linear nodes, and the last mask makes the same NaN of it."""
    node = value.produced_by("Add", "Sub", "Mul", "Neg", "Conv")
    if node is None or node.graph is not m.graph or len(value.uses) > 1 or value.is_output:
        return None
    if node.op == "Mul" and mask in node.operands:
        other = node.operands[node.operands[0] is mask]
        return other if other.shape is not None and other.shape == value.shape else None
    if not depth or (node.op == "Conv" and not _is_pointwise(node, mask)):
        return None
    for slot, operand in enumerate(node.operands[:1] if node.op == "Conv" else node.operands):
        if (unmasked := _unmasked(m, operand, mask, depth - 1)) is not None:
            inputs = [*node.inputs[:slot], unmasked, *node.inputs[slot + 1 :]]
            return m.node(node.op, *inputs, **node.attrs).output
    return None


def _is_pointwise(conv: Node, mask: Value) -> bool:
    kernel, shape = conv.operands[1].shape, mask.shape
    if kernel is None or shape is None or any(conv.attrs.ints("pads", ())):
        return False
    channels = shape[1 - len(kernel)] if len(shape) >= len(kernel) - 1 else 1
    return {channels, *kernel[2:], *conv.attrs.ints("strides", ())} == {1}
