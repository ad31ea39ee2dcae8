"""Merging Transposes, with each other and across views."""

from contextlib import suppress

from graphmill.ir import Const, Node, Shape, Value
from graphmill.ir.schemas import VIEW_OPS
from graphmill.passes import Decline, Match, op, p, rule
from graphmill.passes.layout.rearrangement import Perm, combine, moves_data, permuted, spellings
from graphmill.passes.layout.views import view, view_like

_LONGEST_RUN = 8
_MOVE = op[("Transpose", "Gather", *VIEW_OPS)]


@rule(op.Transpose(op.Transpose(p.x).named("first")))
def merge_transposes(m: Match, first: Node, x: Value) -> Value:
    """Transpose q after Transpose p -> one Transpose with perm[i] = p[q[i]], or x"""
    if not first.has("perm") and not m.root.has("perm"):
        return x
    rank = len(first.attrs.get("perm") or m.root.attrs.get("perm", ()))
    inner = permutation(first, rank)
    perm = [inner[axis] for axis in permutation(m.root, rank)]
    return x if perm == sorted(perm) else m.op.Transpose(x, perm=perm)


@rule(_MOVE(_MOVE(p.x, ...).single_use(), ...), proves_shape=True)
def transpose_view_transpose(m: Match) -> Value | Decline:
    """A run of views and Transposes -> one Transpose, with a view before or after it if needed"""
    run = _run_up_to(m.root)
    for start in range(len(run) - 1):
        if (shorter := _shorten(m, run[start:])) is not None:
            return shorter
    return Decline("no shorter form")


@rule(op.Transpose(p.x), late=True, proves_shape=True)
def transpose_to_reshape(m: Match, x: Value) -> Value | Decline:
    """A Transpose that moves only axes of size 1 -> Reshape"""
    if x.shape is None or moves_data(x.shape, permutation(m.root)):
        return Decline("elements move")
    return view(m, x, m.root.output.shape)


def _run_up_to(last: Node) -> list[Node]:
    run: list[Node] = []
    node: Node | None = last
    while node is not None and len(run) < _LONGEST_RUN and _only_rearranges(node):
        run.append(node)
        x = node.operands[0]
        node = x.producer if x.only_user else None
    return run[::-1]


def _only_rearranges(node: Node) -> bool:
    if not node.inputs or (shape := node.operands[0].shape) is None or node.output.shape is None:
        return False
    if node.op == "Gather":
        index = node.input(1)
        is_single = isinstance(index, Const) and index.size == 1
        return is_single and shape[node.attrs.int("axis")] == 1
    return node.op == "Transpose" or node.op in VIEW_OPS


def _shorten(m: Match, run: list[Node]) -> Value | None:
    """The run in fewer nodes, or in as many with fewer Transposes."""
    x, result = run[0].operands[0], m.root.output.shape
    steps = tuple(
        (node.operands[0].shape or (), permutation(node)) for node in run if node.op == "Transpose"
    )
    if not steps or x.shape is None or result is None or (whole := combine(steps)) is None:
        return None
    if len(whole.perm) < 2:
        with suppress(Decline):
            return view_like(m, x, m.root)
        return None
    source = x.shape

    def length(spelling: tuple[Shape, Perm]) -> int:
        return (spelling[0] != source) + 1 + (permuted(*spelling) != result)

    for shape, perm in sorted(spellings(whole, source, result), key=length):
        if (length((shape, perm)), 1) < (len(run), len(steps)):
            with suppress(Decline):
                return view_like(m, m.op.Transpose(view(m, x, shape), perm=perm), m.root)
    return None


def permutation(transpose: Node, rank: int | None = None) -> tuple[int, ...]:
    """Without `perm`, a Transpose reverses all axes."""
    if transpose.has("perm"):
        return transpose.attrs.ints("perm")
    rank = transpose.operands[0].rank if rank is None else rank
    if rank is None:
        raise Decline("rank is unknown")
    return tuple(reversed(range(rank)))
