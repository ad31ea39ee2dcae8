"""Letting Attention split, repeat and join the heads, and extend the cache."""

from __future__ import annotations

from graphmill.ir import Node, Value
from graphmill.ir.dims import product, static
from graphmill.passes import Decline, Match, op, p, rule
from graphmill.passes.attention.keys import cache_parts, sizes, unrepeated

_SWAP = (0, 2, 1, 3)
_UNPACK = (2, 0, 3, 1, 4)
"""[batch, length, 3, heads, width] to [3, batch, heads, length, width]."""


def _is_repeated(value: Value) -> bool:
    return unrepeated(value) is not value


@rule(op.Attention(p.q, p.k.where(_is_repeated), p.v.where(_is_repeated), ...), proves_shape=True)
def attention_gqa(m: Match, q: Value, k: Value, v: Value) -> Value | Decline:
    """Attention(q, repeat(k), repeat(v)) -> Attention(q, k, v), where each head repeats in a row"""
    k, v = unrepeated(k), unrepeated(v)
    if sizes(k)[1] != sizes(v)[1]:
        return Decline("keys and values repeat differently")
    if len(m.root.outputs) > 1:
        return Decline("Attention has a cache of its own")
    return m.op.Attention(q, k, v, *m.root.inputs[3:], **m.root.attrs)


@rule(
    op.Attention(p.q, op.Concat(...).named("k"), op.Concat(...).named("v"), p.mask),
    proves_shape=True,
)
def attention_cache(m: Match, q: Value, k: Value, v: Value, mask: Value | None) -> Value | Decline:
    """Attention(q, Concat(past_k, k), Concat(past_v, v)) -> Attention(q, k, v, past_k, past_v)"""
    keys, values = cache_parts(k), cache_parts(v)
    if keys is None or values is None:
        return Decline("not a cache")
    # The runtime wants the outputs if it gets a past, and the mask must not be made from them.
    if k is v or not all(x.is_output and len(x.uses) == 1 for x in (k, v)):
        return Decline("the joined tensors are not just outputs")
    (past_k, new_k), (past_v, new_v) = keys, values
    # The runtime refuses to add no tokens, and there is at least one query.
    if not sizes(q)[2:3] == sizes(new_k)[2:3] == sizes(new_v)[2:3]:
        return Decline("there is not one new token for each query")
    windows = (m.root.attrs.int(f"{side}_window_size", -1) for side in ("left", "right"))
    if m.root.attrs.int("is_causal") or max(windows) >= 0:
        return Decline("a past would shift the causal mask")
    node = m.node_with_outputs(
        3, "Attention", q, new_k, new_v, mask, past_k, past_v, **m.root.attrs
    )
    m.replace(k, node.outputs[1])
    m.replace(v, node.outputs[2])
    return node.output


_ATTENTION = op.Attention(p.q, p.k, p.v, ...).named("attention").single_use()


@rule(op.Transpose(_ATTENTION, perm=_SWAP), proves_shape=True)
def attention_heads(m: Match, attention: Node, q: Value, k: Value, v: Value) -> Value | Decline:
    """Transposes around Attention on [batch, heads, length, width] -> Attention on three axes"""
    (heads, _), (groups, _), (_, width) = map(_heads_and_width, (q, k, v))
    node = m.node_with_outputs(
        len(attention.outputs),
        "Attention",
        *(_joined(m, x) for x in (q, k, v)),
        *attention.inputs[3:],
        **{**attention.attrs, "q_num_heads": heads, "kv_num_heads": groups},
    )
    for old, new in zip(attention.outputs[1:], node.outputs[1:], strict=True):
        m.replace(old, new)
    return m.op.Reshape(node.output, [0, 0, heads, width])


def _heads_and_width(x: Value) -> tuple[int, int]:
    match x.shape:
        case (_, int(heads), _, int(width)):
            return heads, width
    raise Decline("the heads are not static")


def _joined(m: Match, x: Value) -> Value:
    """[batch, heads, length, width] as [batch, length, heads * width], without a Transpose."""
    heads, width = _heads_and_width(x)
    node = x.producer
    if node and node.op == "Transpose" and node.ints("perm") == _SWAP:
        return flattened_heads(m, node.operands[0], heads * width)
    if node and node.op == "RotaryEmbedding" and x.only_user:
        source, *tables = node.inputs
        assert source
        return m.op.RotaryEmbedding(
            _joined(m, source), *tables, **{**node.attrs, "num_heads": heads}
        )
    if node and node.op == "Expand" and node.operands[0].rank == 4:
        source, target = node.operands
        if target.shape == (4,) and (target.elements or ())[1::2] == (1, 1):
            return m.op.Expand(_joined(m, source), m.op.Gather(target, [0, 2, 3]))
    if packed := _packed(x):
        tokens, first = packed
        whole = product(sizes(tokens)[2:])
        if isinstance(whole, int):
            start, end = first * width, (first + heads) * width
            return m.op.Slice(
                flattened_heads(m, tokens, whole), starts=[start], ends=[end], axes=[2]
            )
    raise Decline("an operand is not split into heads")


def _packed(x: Value) -> tuple[Value, int] | None:
    """One projection for all operands, before its Transpose, and the first head that x takes."""
    heads, _ = _heads_and_width(x)
    perm: tuple[int, ...]
    if (node := x.produced_by("Squeeze")) and node.ints("axes") in ((0,), (-5,)):
        part, axis, perm, stride = node.operands[0], 0, _UNPACK, heads
    elif x.produced_by("Gather"):
        part, axis, perm, stride = x, 0, _UNPACK, heads
    else:
        part, axis, perm, stride = x, 1, _SWAP, 1
    cut = part.produced_by("Split", "Slice", "Gather")
    transpose = cut and cut.operands[0].produced_by("Transpose")
    if not (cut and transpose and transpose.ints("perm") == perm):
        return None
    start = _start(cut, part, axis)
    return None if start is None else (transpose.operands[0], start * stride)


def _start(cut: Node, part: Value, axis: int) -> int | None:
    """Where the part begins, if it is a run along just this axis."""
    if cut.op == "Slice":
        starts = cut.ints("starts") if cut.ints("steps", [1]) == (1,) else None
        starts = starts if cut.ints("axes", [0]) == (axis,) else None
    elif cut.attrs.int("axis") != axis:
        return None
    elif cut.op == "Gather":
        starts = cut.operands[1].ints()
    else:
        earlier = cut.outputs[: cut.outputs.index(part)]
        starts = static([sum(sizes(other)[axis] for other in earlier)])
    return starts[0] if starts and len(starts) == 1 and starts[0] >= 0 else None


def flattened_heads(m: Match, x: Value, width: int) -> Value:
    """The same with all axes after batch and length as one."""
    split = x.produced_by("Reshape")
    if split is None:
        return m.op.Reshape(x, [0, 0, width])
    source, target = split.operands
    if source.shape == (*sizes(x)[:2], width):
        return source
    leading = m.op.Slice(target, starts=[0], ends=[2])
    return m.op.Reshape(source, m.op.Concat(leading, [width], axis=0), **split.attrs)
