"""Doing once, before a Split, what is done to each of its parts, as to the heads of attention."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from math import prod

from graphmill.ir import Node, Shape, Value
from graphmill.ir.dims import product, static
from graphmill.passes import Decline, Match, op, p, rule
from graphmill.passes.framework.matcher import Replacement
from graphmill.passes.layout.transposes import permutation
from graphmill.passes.layout.views import VIEW, constant_target, view
from graphmill.passes.linear.unwrapping import agree

PART = op.Split(p.x, ...).any_output().named("split")


@rule(VIEW(PART, ...), late=True, proves_shape=True)
def fuse_qkv_views(m: Match, split: Node, x: Value) -> Replacement | Decline:
    """Reshape of each part of Split(x) -> Split(Reshape(x)), where they divide the axis alike"""
    axis, widths = _layout(split)
    views = [node.output for node in _users(split, VIEW.ops)]
    source, shapes = x.shape or (), [value.shape or () for value in views]
    rank = len(shapes[0])
    end = rank - (len(source) - axis - 1)
    for start in reversed(range(end) if all(len(shape) == rank for shape in shapes) else ()):
        factors = [static(shape[start:end]) or (0,) for shape in shapes]
        if [prod(sizes) for sizes in factors] != widths or len({f[1:] for f in factors}) > 1:
            continue
        counts = [sizes[0] for sizes in factors]
        middle = (sum(counts), *factors[0][1:])
        others = [shape[:start] + shape[end:] for shape in shapes]
        if start == axis and all(agree(_without(source, axis), other) for other in others):
            wide = _widen(m, x, (*source[:axis], *middle, *source[axis + 1 :]), axis)
        elif end == rank and len(set(others)) == 1:
            wide = view(m, x, (*others[0], *middle))
        else:
            continue
        return replace_all(m, views, split_into(m, wide, start, counts))
    return Decline("the views differ")


def _widen(m: Match, x: Value, shape: Shape, axis: int) -> Value:
    """Where no target is safe for empty tensors, the root's own fails only where the root did."""
    target = list(m.root.ints("shape") or ())
    if constant_target(x.shape, shape) or not target or 0 in target[axis + 1 :]:
        return view(m, x, shape)
    pairs = zip(shape, target, strict=True)
    entries = [dim if isinstance(dim, int) and dim > 0 else own for dim, own in pairs]
    return m.op.Reshape(x, entries, **m.root.attrs)


@rule(op.Transpose(PART), late=True)
def fuse_qkv_transposes(m: Match, split: Node, x: Value) -> Replacement | Decline:
    """Transpose of each part of Split(x) -> Split(Transpose(x))

    A part may differ in the order of its last two axes, as keys do: the runtime's MatMul takes
    such a Transpose in.
    """
    axis, widths = _layout(split)
    transposes = _users(split, ("Transpose",))
    perms = [permutation(node) for node in transposes]
    counts = Counter(perms)
    common = max(counts, key=lambda perm: (counts[perm], perm[-1]))
    if counts[common] < 2 or len({perm[:-2] for perm in perms}) > 1:
        return Decline("the Transposes differ")
    parts = split_into(m, m.op.Transpose(x, perm=common), common.index(axis), widths)
    results = [
        part if perm == common else m.op.Transpose(part, perm=[common.index(a) for a in perm])
        for part, perm in zip(parts, perms, strict=True)
    ]
    return replace_all(m, [node.output for node in transposes], results)


_PACKED = op.Transpose(op.Reshape(p.x, p.target).named("packed").single_use()).named("turned")


@rule(
    op.Gather(_PACKED, p.index) | VIEW(op.Split(_PACKED, ...).any_output(), ...),
    late=True,
    proves_shape=True,
)
def fuse_qkv_packed(m: Match, x: Value, packed: Value, turned: Node) -> Replacement | Decline:
    """Each entry of an axis of Transpose(Reshape(x)) -> Split(Transpose(Reshape(x)))

    The axis of queries, keys and values joins that of the heads, so that none has to be removed.
    """
    m.survey(len(turned.output.uses))
    axis, entries = _entries(turned.output)
    perm, shape = permutation(turned), packed.shape or ()
    first = perm[axis]
    pair = static(shape[first : first + 2])
    if m.root.output not in entries or not pair or len(pair) < 2 or 0 in pair:
        return Decline("no axis can join the one that is taken apart")
    lead, source = shape[:first], x.shape or ()
    if source[first:] == (product(shape[first:]),) and agree(source[:first], lead):
        lead = source[:first]
    joined = (*lead, prod(pair), *shape[first + 2 :])
    order = [a - (a > first) for a in perm if a != first]
    wide = m.op.Transpose(view(m, x, joined), perm=order)
    return replace_all(m, entries, split_into(m, wide, order.index(first), [pair[1]] * pair[0]))


def _entries(value: Value) -> tuple[int, list[Value]]:
    """The axis that the users of a value take apart, and what they get for each index."""
    users, shape = value.users, value.shape
    if shape and not value.is_output and all(user.graph is value.graph for user in users):
        axis = users[0].attrs.int("axis", 0) % len(shape)
        if [user.op for user in users] == ["Split"]:
            entries = [node.output for node in _users(users[0], VIEW.ops)]
            if len(entries) == shape[axis] and {e.shape for e in entries} == {
                _without(shape, axis)
            }:
                return axis, entries
        elif 1 < len(users) == shape[axis] and all(user.op == "Gather" for user in users):
            picks = {_scalar_index(user, axis, len(users)): user.output for user in users}
            if picks.keys() == set(range(len(users))):
                return axis, [picks[index] for index in range(len(users))]
    raise Decline("the parts are used differently")


def _scalar_index(gather: Node, axis: int, size: int) -> int | None:
    data, index = gather.operands
    if index.shape != () or gather.attrs.int("axis") % (data.rank or 1) != axis:
        return None
    return numbers[0] % size if (numbers := index.ints()) else None


def split_into(m: Match, x: Value, axis: int, sizes: Sequence[int]) -> Sequence[Value]:
    return m.node_with_outputs(len(sizes), "Split", x, split=list(sizes), axis=axis).outputs


def _layout(split: Node) -> tuple[int, list[int]]:
    axis, rank = split.attrs.int("axis", 0), split.operands[0].rank
    widths = static(part.shape[axis] if part.shape else None for part in split.outputs)
    if not rank or not widths or 0 in widths:
        raise Decline("the sizes of the parts are unknown")
    return axis % rank, list(widths)


def _users(split: Node, ops: Sequence[str]) -> list[Node]:
    users = [user for part in split.outputs if (user := part.only_user) and user.op in ops]
    if len(users) < max(2, len(split.outputs)):
        raise Decline("the parts are used differently")
    if any(user.inputs[0] is not part for user, part in zip(users, split.outputs, strict=True)):
        raise Decline("the parts are used differently")
    return users


def _without(shape: Shape, axis: int) -> Shape:
    return shape[:axis] + shape[axis + 1 :]


def replace_all(m: Match, olds: Sequence[Value], news: Sequence[Value]) -> Replacement:
    for old, new in zip(olds, news, strict=True):
        m.replace(old, new)
    return []
