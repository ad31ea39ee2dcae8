"""A linear layer on the channels of an image or signal, without the way to channels-last."""

from __future__ import annotations

from graphmill.ir import Const, Node, Value
from graphmill.ir.dims import product
from graphmill.ir.inference import is_never_empty
from graphmill.passes import Decline, Match, op, p, rule
from graphmill.passes.framework.matcher import Replacement
from graphmill.passes.layout.transposes import permutation
from graphmill.passes.linear.projection import refuse_quantized
from graphmill.passes.linear.weights import transposed

_PRODUCT = op.MatMul(op.Transpose(p.source).named("there").single_use(), p.w).single_use()


@rule(op.Transpose((_PRODUCT + p.b).single_use() | _PRODUCT))
def matmul_to_conv(
    m: Match, source: Value, there: Node, w: Const, b: Const | None
) -> Replacement | Decline:
    """Transpose(Transpose(x) @ w + b) -> Conv(x, w, b) of size 1, if axis 1 goes last and back

    The spatial axes may be flattened before and restored after.
    """
    rank = source.rank or 0
    last, first = (0, *range(2, rank), 1), (0, rank - 1, *range(1, rank - 1))
    if rank < 3 or w.rank != 2 or (permutation(there), permutation(m.root)) != (last, first):
        return Decline("the product is not over the channels")
    if b is not None and b.shape != w.shape[1:]:
        return Decline("constant is not per channel")
    restore = m.root.output.only_user
    x = _before_flattening(source, restore) or source
    space = (x.shape or ())[2:]
    if not w.size or not all(is_never_empty(size, m.graph.header) for size in space):
        return Decline("the result may be empty")
    refuse_quantized(x)
    kernel = transposed(m, w).tensor.reshaped((*w.shape[::-1], *[1] * len(space)))
    conv = m.op.Conv(x, m.const(kernel, like=w), b)
    if restore is None or x is source:
        return conv
    m.replace(restore.output, conv)
    return []


def _before_flattening(source: Value, restore: Node | None) -> Value | None:
    """What a Reshape has flattened, if `restore` brings its batch and spatial axes back."""
    flatten = source.produced_by("Reshape")
    if flatten is None or restore is None or restore.op != "Reshape":
        return None
    x, result = flatten.operands[0], restore.output.shape or ()
    shape = x.shape or ()
    flattens = source.shape == (*shape[:2], product(shape[2:])) and len(shape) > 2
    return x if flattens and (shape[:1], shape[2:]) == (result[:1], result[2:]) else None
