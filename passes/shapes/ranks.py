"""Leading axes of size 1, which broadcasting supplies by itself."""

from graphmill.ir import Node, Value
from graphmill.ir.schemas import BROADCASTING_OPS
from graphmill.passes import Decline, Match, op, rule


def _reads_unsqueeze(value: Value) -> bool:
    return value.producer is not None and any(map(_unsqueeze_of, value.producer.operands))


def _unsqueeze_of(value: Value) -> Node | None:
    if transpose := value.produced_by("Transpose"):
        value = transpose.operands[0]
    return value.produced_by("Unsqueeze")


# Late, since the rules for masks and indices go by the axes as they are written.
@rule(op[("MatMul", *sorted(BROADCASTING_OPS - {"PRelu"}))](...).where(_reads_unsqueeze), late=True)
def expand_elementwise_rank(m: Match) -> Value | Decline:
    """f(Unsqueeze(x), y) -> f(x, y), for new leading axes that y has too

    f is MatMul or a broadcasting operator, and a Transpose of the other axes may stand between.
    """
    operands, least = m.root.operands, 2 if m.root.op == "MatMul" else 0
    for slot, value in enumerate(operands):
        others = [other.rank or 0 for other in operands[:slot] + operands[slot + 1 :]]
        if value.rank is None or value.rank > max(others, default=0):
            continue
        if (short := _without_leading_axes(m, value, least)) is not None:
            operands[slot] = short
            return m.node(m.root.op, *operands, **m.root.attrs).output
    return Decline("the new axes are needed")


def _without_leading_axes(m: Match, value: Value, least_rank: int) -> Value | None:
    if (unsqueeze := _unsqueeze_of(value)) is None or not (rank := value.rank):
        return None
    x = unsqueeze.operands[0]
    leading = sorted(axis % rank for axis in unsqueeze.ints("axes") or ())
    count = len(leading)
    if not leading or leading != list(range(count)) or rank - count < least_rank:
        return None
    if (transpose := value.produced_by("Transpose")) is None:
        return x
    perm = list(transpose.attrs.ints("perm", ()))
    if perm[:count] != leading or count == rank or value.only_user is not m.root:
        return None
    return m.op.Transpose(x, perm=[axis - count for axis in perm[count:]])
