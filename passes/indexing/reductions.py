"""Reductions that absorb the view after them, or the reduction or Concat before them."""

from graphmill.ir import Node, Shape, Value
from graphmill.ir.schemas import REDUCE_OPS, VIEW_OPS
from graphmill.passes import Decline, Match, op, p, rule
from graphmill.passes.indexing.cuts import axis_of, behind_views

_EXTREMES = ("ReduceMin", "ReduceMax")
_NESTING = (
    *_EXTREMES, "ReduceSum", "ReduceMean", "ReduceProd", "ReduceL1", "ReduceL2", "ReduceLogSumExp"
)  # fmt: skip
ANY_REDUCTION = op[(*sorted(REDUCE_OPS), "ArgMin", "ArgMax")]


@rule(op[VIEW_OPS](ANY_REDUCTION(p.x, ...).named("reduction").single_use(), ...))
def reduce_view(m: Match, reduction: Node, x: Value) -> Value | Decline:
    """A reduction, then a view that adds or drops the reduced axes -> the other `keepdims`"""
    keep = not reduction.attrs.int("keepdims")
    if m.root.output.shape != _reduced(x, _axes(reduction), keep):
        return Decline("not exactly the reduced axes")
    return m.node(
        reduction.op, *reduction.inputs, **{**reduction.attrs, "keepdims": int(keep)}
    ).output


@rule(op[_NESTING](op[_NESTING](p.x, ...).named("first").single_use(), ...))
def merge_reduces(m: Match, first: Node, x: Value, *, ignore_nan: bool = False) -> Value | Decline:
    """Two reductions of one kind -> one over the axes of both"""
    if first.op != m.root.op:
        return Decline("the reductions differ")
    if first.op in _EXTREMES:
        _check_nan(x, ignore_nan)
    elif not x.dtype.is_float:
        return Decline("integers would round differently")
    inner = _axes(first)
    left = [at for at in range(x.rank or 0) if first.attrs.int("keepdims") or at not in inner]
    axes = sorted({*inner, *(left[at] for at in _axes(m.root))})
    for keep in (True, False):
        if m.root.output.shape == _reduced(x, axes, keep):
            return m.node(first.op, x, axes=axes, keepdims=int(keep)).output
    return Decline("only some of the axes are kept")


@rule(op[_EXTREMES](op.Concat(...).named("concat").single_use(), ...), proves_shape=True)
def concat_reduce(m: Match, concat: Node, *, ignore_nan: bool = False) -> Value | Decline:
    """ReduceMin or ReduceMax over a stack of tensors -> Min or Max of them"""
    axis, parts, shape = axis_of(concat), concat.operands, m.root.output.shape
    if _axes(m.root) != [axis] or any((x.shape or ())[axis : axis + 1] != (1,) for x in parts):
        return Decline("not single elements of the only reduced axis")
    _check_nan(concat.output, ignore_nan)
    extreme = m.root.op.removeprefix("Reduce")
    if all(behind_views(part).shape == shape for part in parts):
        return m.node(extreme, *map(behind_views, parts)).output
    result = m.node(extreme, *parts).output
    return result if m.root.attrs.int("keepdims") else m.op.Squeeze(result, axes=[axis])


def _check_nan(x: Value, ignore_nan: bool) -> None:
    """Whether the runtime's ReduceMin and ReduceMax see a NaN depends on where it stands."""
    if not (x.dtype.is_integer or ignore_nan):
        raise Decline("a NaN could come or go")


def _axes(node: Node) -> list[int]:
    rank = node.operands[0].rank
    axes = (node.attrs.int("axis"),) if node.op.startswith("Arg") else node.ints("axes")
    if axes is None or not rank or (not axes and node.attrs.int("noop_with_empty_axes", 0)):
        raise Decline("the axes are unknown")
    return sorted({axis % rank for axis in axes or range(rank)})


def _reduced(x: Value, axes: list[int], keep: bool) -> Shape:
    sizes = enumerate(x.shape or ())
    return tuple(1 if at in axes else size for at, size in sizes if keep or at not in axes)
