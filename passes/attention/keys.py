"""Where keys and values come from: a cache that they extend, or fewer heads that are repeated."""

from __future__ import annotations

from graphmill.ir import Dim, Shape, Value
from graphmill.ir.dims import Expr, broadcast, symbol


def cache_parts(value: Value) -> tuple[Value, Value] | None:
    """The past and the new tokens, if the value joins them."""
    node = value.produced_by("Concat")
    if node is None or len(node.inputs) != 2 or node.attrs.int("axis") not in (2, -2):
        return None
    past, new = node.operands
    return (past, new) if past.rank == new.rank == 4 else None


def sizes(value: Value) -> Shape:
    """The shape, given that an empty cache has the batch size and heads of the tokens it joins.

    ONNX demands that. Inference does not rely on it, since the runtime's Concat does not check.
    """
    shape = value.shape or ()
    if (source := unrepeated(value)) is not value:
        batch, _, length, width = sizes(source)
        return batch, shape[1], length, width
    if parts := cache_parts(value):
        past, new = (part.shape or () for part in parts)
        batch, heads, _, width = (
            a if isinstance(a, int) else b for a, b in zip(past, new, strict=True)
        )
        return batch, heads, shape[2], width
    return shape


def spans_a_cache(length: Dim, value: Value) -> bool:
    """Whether the value extends a cache, and the length is that of some cache so extended.

    Each cache input has a symbol of its own, yet Attention needs them equally long.
    """
    parts = cache_parts(unrepeated(value))
    if parts is None or not isinstance(length, Expr):
        return False
    tokens = sizes(parts[1])[2]
    pasts = length.variables - (tokens.variables if isinstance(tokens, Expr) else set())
    return any(broadcast(length, tokens + symbol(past)) == length for past in pasts)


def unrepeated(value: Value) -> Value:
    """The tensor whose heads this one repeats, each in a row. Else the value itself."""
    if value.rank != 4 or (node := value.produced_by("Reshape", "Gather")) is None:
        return value
    source = _gathered(value) if node.op == "Gather" else _expanded(value)
    return source or value


def _gathered(value: Value) -> Value | None:
    assert value.producer
    source, indices = value.producer.operands
    if value.producer.attrs.int("axis") not in (1, -3) or source.rank != 4:
        return None
    groups, picks = sizes(source)[1], indices.ints()
    if not (picks and isinstance(groups, int) and 0 < groups < len(picks)):
        return None
    repeats = len(picks) // groups
    return source if picks == tuple(sorted([*range(groups)] * repeats)) else None


def _expanded(value: Value) -> Value | None:
    assert value.producer
    wide = value.producer.operands[0]
    expand = wide.produced_by("Expand", "Tile")
    view = expand and expand.operands[0].produced_by("Unsqueeze", "Reshape")
    if view is None or wide.shape is None or len(wide.shape) != 5:
        return None
    source = view.operands[0]
    own = source.shape
    if own is None or len(own) != 4 or view.output.shape != (*own[:2], 1, *own[2:]):
        return None
    known, repeats = sizes(source), wide.shape[2]

    def is_kept(axis: int, size: Dim) -> bool:
        aliases = (own[axis], known[axis], broadcast(own[axis], known[axis]))
        return size in aliases or (axis == 2 and spans_a_cache(size, source))

    _, heads, length, width = value.shape or ()
    only_repeats = all(map(is_kept, range(4), wide.shape[:2] + wide.shape[3:]))
    merges = isinstance(heads, int) and heads == known[1] * repeats
    return source if only_repeats and merges and is_kept(2, length) and is_kept(3, width) else None
