"""Making RotaryEmbedding of its written-out forms."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from graphmill.ir import Const, Node, Value
from graphmill.passes import Decline, Match, Pattern, op, p, rule
from graphmill.passes.attention.broadcasting import expanded
from graphmill.passes.attention.heads import flattened_heads
from graphmill.passes.attention.scale import unscaled

_STACKS = op["Unsqueeze", "Reshape"]


def _pairs(first: Pattern, second: Pattern) -> Pattern:
    """The first and the second of each pair, joined as two halves or in turns."""
    stack = op.Concat(_STACKS(first, ...), _STACKS(second, ...))
    return op.Concat(first, second).named("join") | op.Reshape(stack.named("join"), ...).named(
        "flat"
    )


_TURNED = _pairs(op.Neg(p.b), p.a)


@rule(op.Add(op.Mul(p.x, p.cos).named("kept"), op.Mul(_TURNED, p.sin)), proves_shape=True)
def rotary_fusion(
    m: Match, x: Value, a: Value, b: Value, cos: Value, sin: Value
) -> Value | Decline:
    """x * cos + Concat(-b, a) * sin -> RotaryEmbedding(x), for halves or alternate elements a, b"""
    interleaved = _is_interleaved(m, a)
    whole = _part(x)
    if (_part(a), _part(b)) != whole.paired(interleaved):
        return Decline("not the two halves of x")
    if not all(_repeats(table, len(whole.picks), interleaved) for table in (cos, sin)):
        return Decline("a table does not repeat its half")
    end, step = (len(whole.picks), 2) if interleaved else (len(whole.picks) // 2, 1)
    cos, sin = (
        m.op.Slice(t, starts=[0], ends=[end], axes=[-1], steps=[step] if interleaved else None)
        for t in (cos, sin)
    )
    return _rotated(m, x, cos, sin, interleaved)


@rule(_pairs(p.a * p.cos - p.b * p.sin, p.b * p.cos + p.a * p.sin), proves_shape=True)
def rotary_fusion_pairs(m: Match, a: Value, b: Value, cos: Value, sin: Value) -> Value | Decline:
    """Concat(a * cos - b * sin, b * cos + a * sin) -> RotaryEmbedding(x), for the halves of x"""
    interleaved = _is_interleaved(m, a)
    x = a.producer.operands[0] if a.produced_by("Slice", "Split") and a.producer else a
    if (_part(a), _part(b)) != _part(x).paired(interleaved):
        return Decline("not the two halves of x")
    if not _width(a) == _width(cos) == _width(sin):
        return Decline("a table does not repeat its half")
    return _rotated(m, x, cos, sin, interleaved)


_ROTARY = op.RotaryEmbedding(p.front, ...).named("rotary").single_use()


@rule(op.Concat(_ROTARY, p.rest), proves_shape=True)
def rotary_fusion_partial(m: Match, rotary: Node, front: Value, rest: Value) -> Value | Decline:
    """Concat(RotaryEmbedding(x[..., :n]), x[..., n:]) -> RotaryEmbedding(x) of n dimensions"""
    (x, turned), (source, kept) = _part(front), _part(rest)
    is_whole = x is source and [*turned, *kept] == list(range(_width(x)))
    if not (is_whole and turned and x.rank == 4 and m.root.attrs.int("axis") in (3, -1)):
        return Decline("not the rest of x")
    count = rotary.attrs.int("rotary_embedding_dim") or len(turned)
    return m.op.RotaryEmbedding(
        x, *rotary.inputs[1:], **{**rotary.attrs, "rotary_embedding_dim": count}
    )


class _Part(NamedTuple):
    source: Value
    picks: range
    """Positions on the source's last axis."""

    def paired(self, interleaved: bool) -> tuple[_Part, _Part] | None:
        """The first and the second elements of the pairs that turn together."""
        half, picks = len(self.picks) // 2, self.picks
        if not half or len(picks) % 2:
            return None
        first, second = (picks[::2], picks[1::2]) if interleaved else (picks[:half], picks[half:])
        return _Part(self.source, first), _Part(self.source, second)


def _part(value: Value) -> _Part:
    """What Slices and Splits of the last axis have cut the value from."""
    cuts = []
    while (node := value.produced_by("Slice", "Split")) and (cut := _cut(node, value)):
        cuts.append(cut)
        value = node.operands[0]
    picks = range(_width(value))
    for cut in reversed(cuts):
        picks = picks[cut]
    return _Part(value, picks)


def _cut(node: Node, value: Value) -> slice | None:
    last = (-1, (value.rank or 0) - 1)
    if not _width(node.operands[0]):
        return None
    if node.op == "Split":
        start = sum(map(_width, node.outputs[: node.outputs.index(value)]))
        known = node.attrs.int("axis") in last and all(map(_width, node.outputs))
        return slice(start, start + _width(value)) if known else None
    match node.ints("starts"), node.ints("ends"), node.ints("axes", [0]), node.ints("steps", [1]):
        case [start], [end], [axis], [step] if axis in last and step > 0:
            return slice(start, end, step)
    return None


def _width(value: Value) -> int:
    """The size of the last axis, or 0 if it is not fixed."""
    size = (value.shape or (0,))[-1]
    return size if isinstance(size, int) else 0


def _is_interleaved(m: Match, half: Value) -> bool:
    join, flat = m["join"], m["flat"]
    assert isinstance(join, Node)
    shape = join.output.shape or ()
    fits = join.attrs.int("axis") in (-1, len(shape) - 1)
    if isinstance(flat, Node):
        stacked = all(
            part.producer and part.shape == (*(part.producer.operands[0].shape or ()), 1)
            for part in join.operands
        )
        fits = fits and stacked and flat.output.shape == (*shape[:-2], 2 * _width(half))
    if not fits:
        raise Decline("the pairs are not joined on the last axis")
    return flat is not None


def _repeats(table: Value, width: int, interleaved: bool) -> bool:
    """Whether both elements of each pair get the same number."""
    while _width(table) == width:
        if isinstance(table, Const):
            rows = table.array()
            first, second = (
                (rows[..., ::2], rows[..., 1::2]) if interleaved else np.split(rows, 2, -1)
            )
            return np.array_equal(first, second)
        node = table.producer
        if node is None:
            break
        if _doubles(node, interleaved):
            return True
        if (scaled := unscaled(table)[0]) is not table:
            table = scaled
        elif _keeps_rows(node):
            table = node.operands[0]
        else:
            break
    return False


def _doubles(node: Node, interleaved: bool) -> bool:
    source = node.operands[0] if node.operands else node.output
    last = (-1, (node.output.rank or 0) - 1)
    if not interleaved:
        return (
            node.op == "Concat" and node.operands == [source] * 2 and node.attrs.int("axis") in last
        )
    if node.op == "Gather":
        picks = node.operands[1].ints() or ()
        return (
            node.attrs.int("axis") in last
            and node.operands[1].rank == 1
            and bool(picks)
            and picks[::2] == picks[1::2]
        )
    spread = source.produced_by("Expand", "Tile", "Concat")
    is_doubled = (
        spread and len(set(spread.operands)) == 1 if source.produced_by("Concat") else spread
    )
    return bool(
        node.op == "Reshape"
        and spread
        and is_doubled
        and _width(source) == 2
        and _width(spread.operands[0]) == 1
    )


def _keeps_rows(node: Node) -> bool:
    """Whether each row of the result is a function of one row of an operand that is as wide."""
    rank = node.operands[0].rank if node.operands else None
    if not rank:
        return False
    match node.op:
        case "Cast" | "Cos" | "Sin" | "Expand" | "Reshape" | "Squeeze" | "Unsqueeze":
            return True
        case "Gather":
            return node.attrs.int("axis") % rank < rank - 1
        case "GatherND":
            return 0 < _width(node.operands[1]) < rank - node.attrs.int("batch_dims", 0)
        case "Slice":
            axes = node.ints("axes")
            return bool(axes) and all(axis % rank < rank - 1 for axis in axes or ())
        case "Transpose":
            return (node.ints("perm") or ())[-1:] == (rank - 1,)
    return False


def _rotated(m: Match, x: Value, cos: Value, sin: Value, interleaved: bool) -> Value:
    if x.rank != 4 or cos.shape is None or cos.shape != sin.shape or len(cos.shape) > 4:
        raise Decline("the shapes are not those of heads and their tables")
    table = (1,) * (4 - len(cos.shape)) + cos.shape
    heads = (x.shape or ())[2]
    if table[1] == 1:
        length, across = -2, -3
    elif table[2] == 1 and isinstance(heads, int):
        length, across = -3, -2
    else:
        raise Decline("the tables differ between heads")
    if m.opset < 23:
        raise Decline("needs opset 23")
    # Without position ids, the runtime wants tables of just the batch size and length of x.
    wide = expanded(m, x, {axis: [(cos, axis)] for axis in (-4, length)}, rank=4)
    if len(cos.shape) >= -across:
        cos, sin = (m.op.Squeeze(t, axes=[across]) for t in (cos, sin))
    cos, sin = (expanded(m, t, {-3: [(x, -4)], -2: [(x, length)]}, rank=3) for t in (cos, sin))
    order = 1 if interleaved else None
    if length == -2:
        return m.op.RotaryEmbedding(wide, cos, sin, interleaved=order)
    assert isinstance(heads, int)
    flat = flattened_heads(m, wide, heads * _width(x))
    turned = m.op.RotaryEmbedding(flat, cos, sin, interleaved=order, num_heads=heads)
    return m.op.Reshape(turned, [0, 0, heads, _width(x)])
