"""A product with one-hot vectors, which only looks rows up."""

from __future__ import annotations

from itertools import chain

import numpy as np

from graphmill.ir import Const, Value
from graphmill.passes import Decline, Match, op, p, rule
from graphmill.passes.framework.matcher import Replacement
from graphmill.passes.linear.affine import per_channel
from graphmill.passes.linear.projection import Projection
from graphmill.passes.linear.weights import require_unshared


@rule(op.MatMul(op.Cast(op.Equal(p.x, p.codes).single_use()).single_use(), p.w))
def one_hot_matmul(m: Match, x: Value, codes: Const, w: Const) -> Replacement | Decline:
    """Cast(Equal(x, [0, 1, ...])) @ w + b -> Gather(w + b, x), with a last row for other x"""
    if not (x.dtype.is_integer and x.shape and x.shape[-1] == 1 and w.rank == 2):
        return Decline("not one-hot vectors")
    count, rank = w.shape[0], len(x.shape)
    in_a_row = codes.rank <= rank and codes.shape[-1:] == (count,)
    if not (in_a_row and codes.ints() == tuple(range(count)) and w.dtype.is_float and w.size):
        return Decline("not one-hot vectors")
    require_unshared(m, w)
    add = m.root.output.only_user
    found = Projection.ending_in(add.output) if add and add.op == "Add" else None
    bias, output = np.zeros(w.shape[1], w.dtype.numpy), m.root.output
    if found and found.bias:
        row = per_channel(found.bias, rank=rank, channels=w.shape[1], axis=rank - 1)
        bias, output = row.astype(w.dtype.numpy), found.output
    # In the product, 0 * infinity spoils a whole column.
    if not all(np.isfinite(piece).all() for _, piece in w.tensor.rows()):
        return Decline("the weights are not finite")
    rows = chain((piece + bias for _, piece in w.tensor.rows()), [bias])
    table = m.const(m.context.collect(w.dtype, (count + 1, w.shape[1]), rows), like=w)
    # Both -1 and the count address the last row.
    index = m.op.Clip(m.op.Squeeze(x, axes=[rank - 1]), min=-1, max=count)
    m.replace(output, m.op.Gather(table, index))
    return []
