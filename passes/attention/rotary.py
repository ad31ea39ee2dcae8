"""Making RotaryEmbedding of its written-out forms."""

from __future__ import annotations

from typing import NamedTuple

from graphmill.ir import Node, Value
from graphmill.passes import Decline, Match, Pattern, op, p, rule
from graphmill.passes.attention.broadcasting import expanded
from graphmill.passes.attention.heads import flattened_heads
from graphmill.passes.attention.tables import halved, width_of

_STACKS = op["Unsqueeze", "Reshape"]


def _pairs(first: Pattern, second: Pattern) -> Pattern:
    """The first and the second of each pair, joined as two halves or in turns."""
    stack = op.Concat(_STACKS(first, ...), _STACKS(second, ...))
    return op.Concat(first, second).named("join") | op.Reshape(stack.named("join"), ...).named(
        "flat"
    )


_TURNED = _pairs(op.Neg(p.b), p.a)


@rule(p.x * p.cos + _TURNED * p.sin, proves_shape=True)
def rotary_fusion(
    m: Match, x: Value, a: Value, b: Value, cos: Value, sin: Value
) -> Value | Decline:
    """x * cos + Concat(-b, a) * sin -> RotaryEmbedding(x), for halves or alternate elements a, b"""
    interleaved = _is_interleaved(m, a)
    whole = _part(x)
    if (_part(a), _part(b)) != whole.paired(interleaved):
        return Decline("not the two halves of x")
    cos, sin = (halved(m, table, len(whole.picks), interleaved) for table in (cos, sin))
    return _rotated(m, x, cos, sin, interleaved)


@rule(_pairs(p.a * p.cos - p.b * p.sin, p.b * p.cos + p.a * p.sin), proves_shape=True)
def rotary_fusion_pairs(m: Match, a: Value, b: Value, cos: Value, sin: Value) -> Value | Decline:
    """Concat(a * cos - b * sin, b * cos + a * sin) -> RotaryEmbedding(x), for the halves of x"""
    interleaved = _is_interleaved(m, a)
    x = a.producer.operands[0] if a.produced_by("Slice", "Split") and a.producer else a
    if (_part(a), _part(b)) != _part(x).paired(interleaved):
        return Decline("not the two halves of x")
    if not width_of(a) == width_of(cos) == width_of(sin):
        return Decline("a table does not repeat its half")
    return _rotated(m, x, cos, sin, interleaved)


_ROTARY = op.RotaryEmbedding(p.front, ...).named("rotary").single_use()


@rule(op.Concat(_ROTARY, p.rest), proves_shape=True)
def rotary_fusion_partial(m: Match, rotary: Node, front: Value, rest: Value) -> Value | Decline:
    """Concat(RotaryEmbedding(x[..., :n]), x[..., n:]) -> RotaryEmbedding(x) of n dimensions"""
    (x, turned), (source, kept) = _part(front), _part(rest)
    m.must_fit(width_of(x) + len(kept))
    is_whole = x is source and [*turned, *kept] == list(range(width_of(x)))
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
    picks = range(width_of(value))
    for cut in reversed(cuts):
        picks = picks[cut]
    return _Part(value, picks)


def _cut(node: Node, value: Value) -> slice | None:
    last = (-1, (value.rank or 0) - 1)
    if not width_of(node.operands[0]):
        return None
    if node.op == "Split":
        start = sum(map(width_of, node.outputs[: node.outputs.index(value)]))
        known = node.attrs.int("axis") in last and all(map(width_of, node.outputs))
        return slice(start, start + width_of(value)) if known else None
    match node.ints("starts"), node.ints("ends"), node.ints("axes", [0]), node.ints("steps", [1]):
        case [start], [end], [axis], [step] if axis in last and step > 0:
            return slice(start, end, step)
    return None


def _is_interleaved(m: Match, half: Value) -> bool:
    join, flat = m["join"], m["flat"]
    assert isinstance(join, Node)
    shape = join.output.shape or ()
    fits = join.attrs.int("axis") in (-1, len(shape) - 1)
    if isinstance(flat, Node):
        stacked = all(map(_adds_last_axis, join.operands))
        fits = fits and stacked and flat.output.shape == (*shape[:-2], 2 * width_of(half))
    if not fits:
        raise Decline("the pairs are not joined on the last axis")
    return flat is not None


def _adds_last_axis(view: Value) -> bool:
    shape = view.producer.operands[0].shape if view.producer else None
    return shape is not None and view.shape == (*shape, 1)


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
    flat = flattened_heads(m, wide, heads * width_of(x))
    turned = m.op.RotaryEmbedding(flat, cos, sin, interleaved=order, num_heads=heads)
    return m.op.Reshape(turned, [0, 0, heads, width_of(x)])
