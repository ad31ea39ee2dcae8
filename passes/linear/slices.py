"""Moving a Slice behind a product."""

from graphmill.ir import Node, Value
from graphmill.passes import Decline, Match, op, p, rule
from graphmill.passes.indexing.cuts import cuts_of, sliced
from graphmill.passes.linear.projection import refuse_quantized


@rule(op.MatMul(op.Slice(p.x).named("cut").single_use(), p.w), enabled=False)
def slice_matmul(m: Match, cut: Node, x: Value, w: Value) -> Value | Decline:
    """MatMul(Slice(x), w) -> Slice(MatMul(x, w))

    Products of several Slices of one tensor can then merge. Off, because the product gets larger.
    """
    cuts = cuts_of(cut)
    if cuts is None or x.rank is None or w.rank != 2:
        return Decline("not a batch times a matrix")
    if x.rank - 1 in cuts:
        return Decline("the Slice cuts the contracted axis")
    refuse_quantized(x, w)
    return sliced(m, m.op.MatMul(x, w), cuts)
