"""Reading shapes and single elements by fewer nodes."""

from graphmill.ir import Const, Node, Value
from graphmill.passes import Decline, Match, op, p, rule
from graphmill.passes.folding.pieces import ELEMENTWISE_OPS

_SAME_SHAPE = tuple(sorted(ELEMENTWISE_OPS | {"Softmax", "LogSoftmax", "CumSum"}))


@rule(op["Shape", "Size"](op[_SAME_SHAPE](...).named("inner")))
def shape_through(m: Match, inner: Node) -> Value | Decline:
    """Shape(f(x)) -> Shape(x), and so for Size, where an elementwise f keeps the shape of x"""
    result, operands = inner.output, inner.operands
    alike = [x for x in operands if x.shape is not None and x.shape == result.shape]
    if len(operands) > 1 and not alike:
        return Decline("the operands broadcast")
    x = (alike or operands)[0]
    m.survey(len(result.uses) + (len(x.uses) if x.producer else 0))
    if not _is_better_source(x, inner):
        return Decline("x would gain a user")
    return m.node(m.root.op, x, **m.root.attrs).output


@rule(op.Shape(op.Transpose(p.x).named("inner").single_use()))
def shape_through_transpose(m: Match, inner: Node, x: Value) -> Value | Decline:
    """Shape(Transpose(x)) -> Gather(Shape(x), perm), if the Transpose serves nothing else"""
    if not (perm := inner.attrs.ints("perm", range(x.rank or 0)[::-1])):
        return Decline("rank is unknown")
    picked = perm[m.root.attrs.int("start", 0) : m.root.attrs.int("end", len(perm))]
    return m.op.Gather(m.op.Shape(x), list(picked))


def _is_better_source(x: Value, inner: Node) -> bool:
    """A second user of a computed x would keep it from fusing with its first."""
    dies = not inner.output.is_output and all(u.op in ("Shape", "Size") for u in inner.output.users)
    return dies or x.producer is None or any(user.op == "Shape" for user in x.users)


@rule(op.Unsqueeze(op.Gather(p.x, p.index).named("gather").single_use()))
def gather_unsqueeze(m: Match, gather: Node, x: Value, index: Const) -> Value | Decline:
    """Unsqueeze(Gather(x, i)) -> Gather(x, [i]), for a scalar i and the same axis"""
    axis = gather.attrs.int("axis")
    if index.rank or not _is_only_axis(m.root, axis, x.rank):
        return Decline("not a scalar index on the same axis")
    return m.op.Gather(x, m.const(index.tensor.reshaped((1,))), axis=axis)


@rule(op.Gather(op.Unsqueeze(p.x).named("unsqueeze"), p.index))
def gather_unsqueeze_inverse(m: Match, unsqueeze: Node, x: Value, index: Const) -> Value | Decline:
    """Gather(Unsqueeze(x), 0) -> x, for a scalar index on the new axis"""
    same = _is_only_axis(unsqueeze, m.root.attrs.int("axis"), unsqueeze.output.rank)
    if index.rank or index.ints() not in ((0,), (-1,)) or not same:
        return Decline("not a scalar index on the same axis")
    return x


def _is_only_axis(unsqueeze: Node, axis: int, rank: int | None) -> bool:
    axes = unsqueeze.ints("axes") or ()
    return axes == (axis,) or bool(rank and [at % rank for at in axes] == [axis % rank])
