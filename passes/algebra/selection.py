"""Where nodes that have no choice to make, or make it the long way round."""

from graphmill.ir import Const, Value
from graphmill.ir.dims import static
from graphmill.passes import Decline, Match, op, p, rule
from graphmill.passes.patterns.constants import may_broadcast


@rule(op.Where(p.condition, p.x, p.y), proves_shape=True)
def eliminate_where(m: Match, condition: Value, x: Value, y: Value) -> Value | Decline:
    """Where(true, x, y), Where(false, y, x), Where(p, x, x) -> x, expanded if it broadcasts"""
    truth = True if _are_equal(x, y) else _uniform_truth(condition)
    if truth is None:
        return Decline("the condition may vary")
    branch = x if truth else y
    if not any(may_broadcast(other, branch) for other in {condition, x, y} - {branch}):
        return branch
    if (target := _expansion(branch, m.root.output)) is None:
        return Decline("the broadcast shape is not constant")
    return m.op.Expand(branch, target)


@rule(op.Where(op.Not(p.condition), p.x, p.y))
def not_where(m: Match, condition: Value, x: Value, y: Value) -> Value:
    """Where(Not(p), x, y) -> Where(p, y, x)"""
    return m.op.Where(condition, y, x)


def _are_equal(x: Value, y: Value) -> bool:
    if isinstance(x, Const) and isinstance(y, Const) and x.shape == y.shape:
        return x.tensor.key() == y.tensor.key()
    return x is y


def _uniform_truth(condition: Value) -> bool | None:
    if expand := condition.produced_by("Expand"):
        condition = expand.operands[0]
    if fill := condition.produced_by("ConstantOfShape"):
        return bool(fill.attrs.tensor("value").array().item())
    if isinstance(condition, Const):
        return None if (flag := condition.fill()) is None else bool(flag)
    flags = set(condition.ints() or ())
    return bool(flags.pop()) if len(flags) == 1 else None


def _expansion(x: Value, result: Value) -> tuple[int, ...] | None:
    """A constant target that expands x to the shape of the result. A 1 in it keeps a size."""
    if x.shape is None or result.shape is None:
        return None
    sizes = (1,) * (len(result.shape) - len(x.shape)) + x.shape
    return static(1 if new == old else new for new, old in zip(result.shape, sizes, strict=True))
