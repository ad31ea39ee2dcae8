"""Merging Transposes."""

from graphmill.ir import Node, Value
from graphmill.passes import Decline, Match, op, p, rule


@rule(op.Transpose(op.Transpose(p.x).named("first")))
def merge_transposes(m: Match, first: Node, x: Value) -> Value:
    """Transpose q after Transpose p -> one Transpose with perm[i] = p[q[i]], or x"""
    if not first.has("perm") and not m.root.has("perm"):
        return x
    rank = len(first.attrs.get("perm") or m.root.attrs.get("perm", ()))
    inner = permutation(first, rank)
    perm = [inner[axis] for axis in permutation(m.root, rank)]
    return x if perm == sorted(perm) else m.op.Transpose(x, perm=perm)


def permutation(transpose: Node, rank: int | None = None) -> tuple[int, ...]:
    """Without `perm`, a Transpose reverses all axes."""
    if transpose.has("perm"):
        return transpose.attrs.ints("perm")
    rank = transpose.operands[0].rank if rank is None else rank
    if rank is None:
        raise Decline("rank is unknown")
    return tuple(reversed(range(rank)))
