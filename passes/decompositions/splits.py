"""Writing out Split."""

from __future__ import annotations

from itertools import accumulate

from graphmill.ir import Value
from graphmill.ir.dims import static
from graphmill.passes import Decline, Match, op, p, rule


@rule(
    op.Split(p.x, ...),
    enabled=False,
    proves_shape=True,
    undoes=("grouped-strided-slice-optimizer", "gathers-to-split"),
)
def decompose_split(m: Match, x: Value) -> list[Value | None] | Decline:
    """Split(x) -> a Slice of x for each part"""
    axis, parts = m.root.attrs.int("axis", 0), m.root.outputs
    if x.rank:
        axis %= x.rank
    elif axis < 0 and m.opset < 11:
        return Decline("rank is unknown")
    sizes = m.root.ints("split") or static(v.shape[axis] if v.shape else None for v in parts)
    bounds: list[Value | list[int]]
    if sizes:
        bounds = [[end] for end in accumulate(sizes, initial=0)]
    elif (given := m.root.input(1)) is not None:
        bounds = [[0], *accumulate(m.op.Gather(given, [slot]) for slot in range(len(parts)))]
    else:  # Equal parts, of which the last may be shorter.
        size = (m.op.Gather(m.op.Shape(x), [axis]) + (len(parts) - 1)) / len(parts)
        bounds = [[0], size, *(size * count for count in range(2, len(parts) + 1))]
    return [
        m.op.Slice(x, starts=start, ends=end, axes=[axis]) if part.is_used else None
        for part, start, end in zip(parts, bounds, bounds[1:], strict=False)
    ]
