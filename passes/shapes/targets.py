"""The targets of Reshape and Expand, as constants where sizes from the run are not needed."""

from graphmill.ir import Const, Node, Value
from graphmill.ir.dims import is_positive
from graphmill.ir.inference import is_never_empty
from graphmill.passes import Decline, Match, op, p, rule
from graphmill.passes.shapes.expands import expansion


def _is_computed(target: Value) -> bool:
    return not isinstance(target, Const)


@rule(op.Reshape(p.x, p.target.where(_is_computed)), proves_shape=True)
def reshape_target(m: Match, x: Value, target: Value) -> Value | Decline:
    """Reshape(x, computed) -> Reshape(x, constant), with 0 for a kept size and at most one -1"""
    if (shape := m.root.output.shape) is None:
        return Decline("rank is unknown")
    written = target.elements or (None,) * len(shape)
    copies = not m.root.attrs.int("allowzero", 0)
    entries = []
    for axis, (dim, entry) in enumerate(zip(shape, written, strict=True)):
        kept = (copies and entry == 0) or (x.shape or ())[axis : axis + 1] == (dim,)
        entries.append(dim if isinstance(dim, int) and dim > 0 else 0 if kept else -1)
    if entries.count(-1) > 1:
        return Decline("several sizes need the run")
    if -1 in entries and not all(
        entry or _cannot_be_empty(m.root, axis) for axis, entry in enumerate(entries)
    ):
        return Decline("-1 would fail beside an empty dimension")
    return m.op.Reshape(x, entries)


def _cannot_be_empty(reshape: Node, axis: int) -> bool:
    """Whether this size of the result is positive, or the Reshape's own -1 fails unless it is."""
    shape, written = reshape.output.shape or (), reshape.operands[1].elements or ()
    if is_positive(shape[axis], shape) or is_never_empty(shape[axis], reshape.graph.header):
        return True
    return -1 in written and written[axis] != -1 and not reshape.attrs.int("allowzero", 0)


@rule(op.Expand(p.x, p.target.where(_is_computed)))
def reshape_target_expand(m: Match, x: Value, target: Value) -> Value | Decline:
    """Expand(x, computed) -> Expand(x, constant), with 1 for a size that x has already"""
    if (shape := m.root.output.shape) is None:
        return Decline("rank is unknown")
    entries = expansion(x.shape, shape)
    return Decline("a new size needs the run") if entries is None else m.op.Expand(x, entries)
