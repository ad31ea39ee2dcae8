"""Writing out Attention and RotaryEmbedding, in operators that old opsets have."""

from __future__ import annotations

from functools import reduce

import numpy as np

from graphmill.ir import DType, Node, Tensor, Value
from graphmill.passes import Decline, Match, op, rule

_SWAP = [0, 2, 1, 3]
_FUSIONS = ("attention-fusion", "rotary-fusion", "rotary-fusion-pairs")


@rule(op["Attention", "RotaryEmbedding"](...), enabled=False, proves_shape=True, undoes=_FUSIONS)
def decompose_attention(m: Match) -> list[Value] | Decline:
    """Attention -> MatMul, Softmax, MatMul; RotaryEmbedding -> Slice, Mul, Concat

    A row that is masked wholly by false, -inf or the lowest float still gives zeros.
    """
    if m.root.operands[0].rank not in (3, 4):
        return Decline("rank is unknown")
    results = _attention(m, m.root) if m.root.op == "Attention" else [_rotary(m, m.root)]
    return results[: len(m.root.outputs)]


def _attention(m: Match, node: Node) -> list[Value]:
    q, k, v = node.operands[:3]
    if is_flat := q.rank == 3:
        heads, groups = node.attrs.int("q_num_heads"), node.attrs.int("kv_num_heads")
        q, k, v = (
            m.op.Transpose(_split_heads(m, x, count), perm=_SWAP)
            for x, count in ((q, heads), (k, groups), (v, groups))
        )
    if (past_k := node.input(4)) and (past_v := node.input(5)):
        k, v = m.op.Concat(past_k, k, axis=2), m.op.Concat(past_v, v, axis=2)

    keys = m.op.Transpose(_repeat_heads(m, k, node, q), perm=[0, 1, 3, 2])
    product = m.op.MatMul(_scaled(m, node, q), keys)
    cap = node.attrs.float("softcap", 0.0)
    capped = m.op.Tanh(product / cap) * cap if cap > 0 else product
    bias = _bias(m, node, q, k)
    masked = capped + bias if bias else capped
    weights = _weights(m, node, masked, bias)
    y = m.op.MatMul(weights, m.cast(_repeat_heads(m, v, node, q), q.dtype))
    if is_flat:
        y = _join_heads(m, m.op.Transpose(y, perm=_SWAP))
    return [y, k, v, (product, capped, masked, weights)[node.attrs.int("qk_matmul_output_mode", 0)]]


def _scaled(m: Match, node: Node, q: Value) -> Value:
    width = q.shape[-1] if q.shape else None
    if "scale" in node.attrs:
        return q * node.attrs.float("scale")
    if isinstance(width, int):
        return q * float(width**-0.5)
    return q / m.op.Sqrt(m.cast(_size(m, q, 3), q.dtype))


def _repeat_heads(m: Match, x: Value, node: Node, q: Value) -> Value:
    heads, groups = (
        node.attrs.int(name, 0) or (value.shape[1] if value.shape else None)
        for name, value in (("q_num_heads", q), ("kv_num_heads", x))
    )
    if groups == 1 or (heads is not None and heads == groups):
        return x
    if isinstance(heads, int) and isinstance(groups, int):
        return m.op.Gather(x, [head * groups // heads for head in range(heads)], axis=1)
    return m.op.Gather(x, _positions(m, q, 1) * _size(m, x, 1) / _size(m, q, 1), axis=1)


def _bias(m: Match, node: Node, q: Value, k: Value) -> Value | None:
    """What is added to the scores. As in the runtime, a hidden key gets the lowest float."""
    mask, hidden = node.input(3), _hidden_keys(m, node, q, k)
    lowest = m.const(q.dtype.limits[0], like=q.dtype)
    if mask is not None:
        is_boolean = mask.dtype is DType.BOOL
        mask = m.op.Where(mask, 0, lowest) if is_boolean else m.cast(mask, q.dtype)
        if node.input(6) is not None:  # The mask may end with the last key that is no padding.
            mask = _padded(m, mask, k)
    if not hidden:
        return mask
    return m.op.Where(reduce(m.op.Or, hidden), lowest, mask or 0)


def _padded(m: Match, mask: Value, k: Value) -> Value:
    if not mask.rank:
        raise Decline("rank is unknown")
    missing = m.op.Unsqueeze(_size(m, k, 2) - _size(m, mask, mask.rank - 1), axes=[0])
    pads = m.op.Concat([0] * (2 * mask.rank - 1), missing, axis=0)
    return m.op.Pad(mask, pads, mask.dtype.limits[0])


def _hidden_keys(m: Match, node: Node, q: Value, k: Value) -> list[Value]:
    """The conditions on positions under which a query does not see a key."""
    before = node.attrs.int("left_window_size", -1)
    after = 0 if node.attrs.int("is_causal", 0) else node.attrs.int("right_window_size", -1)
    past, counts = node.input(4), node.input(6)
    if before < 0 and after < 0 and counts is None:
        return []
    keys, queries = _positions(m, k, 2), m.op.Unsqueeze(_positions(m, q, 2), axes=[1])
    hidden = []
    if counts is not None:
        counts = m.op.Unsqueeze(counts, axes=[1, 2, 3])
        hidden.append(m.op.Not(m.op.Less(keys, counts)))
    if past is not None:
        queries += _size(m, past, 2)
    elif counts is not None:
        queries += counts - _size(m, q, 2)
    if after >= 0:
        hidden.append(m.op.Greater(keys, queries + after if after else queries))
    if before >= 0:
        hidden.append(m.op.Less(keys, queries - before))
    return hidden


def _weights(m: Match, node: Node, scores: Value, bias: Value | None) -> Value:
    dtype = scores.dtype
    precise = m.cast(scores, DType(node.attrs.int("softmax_precision", 0) or dtype))
    weights = m.cast(m.op.Softmax(precise, axis=3), dtype)
    if bias is None:
        return weights
    if not bias.rank:
        raise Decline("rank is unknown")
    lowest = np.array(dtype.limits[0], dtype.numpy)
    above_lowest = m.const(Tensor.of(np.nextafter(lowest, np.zeros_like(lowest)), dtype))
    best = m.op.ReduceMax(bias, axes=[bias.rank - 1], keepdims=1)
    return m.op.Where(m.op.Less(best, above_lowest), 0, weights)


def _rotary(m: Match, node: Node) -> Value:
    x, cos, sin = node.operands[:3]
    if is_flat := x.rank == 3:
        x = _split_heads(m, x, node.attrs.int("num_heads"))
    if (positions := node.input(3)) is not None:
        cos, sin = m.op.Gather(cos, positions), m.op.Gather(sin, positions)
    width = x.shape[-1] if x.shape else None
    turning = node.attrs.int("rotary_embedding_dim", 0) or width
    if not isinstance(turning, int):
        raise Decline("the width of a head is not static")
    cos, sin = (m.op.Unsqueeze(table, axes=[2 if is_flat else 1]) for table in (cos, sin))

    half, pairs = turning // 2, [*range(0, turning, 2), *range(1, turning, 2)]
    if interleaved := node.attrs.int("interleaved", 0):
        a, b = (m.op.Gather(x, picks, axis=3) for picks in (pairs[:half], pairs[half:]))
    else:
        a, b = _columns(m, x, 0, half), _columns(m, x, half, turning)
    y = m.op.Concat(a * cos - b * sin, b * cos + a * sin, axis=3)
    if interleaved:
        y = m.op.Gather(y, np.argsort(pairs).tolist(), axis=3)
    if turning != width:
        y = m.op.Concat(y, _columns(m, x, turning, np.iinfo(np.int64).max), axis=3)
    return _join_heads(m, y) if is_flat else y


def _columns(m: Match, x: Value, start: int, end: int) -> Value:
    return m.op.Slice(x, starts=[start], ends=[end], axes=[3])


def _split_heads(m: Match, x: Value, heads: int) -> Value:
    width = x.shape[-1] if x.shape else None
    return m.op.Reshape(x, [0, 0, heads, width // heads if isinstance(width, int) else -1])


def _join_heads(m: Match, x: Value) -> Value:
    width = x.shape[2] * x.shape[3] if x.shape else None
    return m.op.Reshape(x, [0, 0, width if isinstance(width, int) else -1])


def _size(m: Match, x: Value, axis: int) -> Value:
    size = x.shape[axis] if x.shape else None
    if isinstance(size, int):
        return m.const(size, like=DType.INT64)
    return m.op.Gather(m.op.Shape(x), m.const(axis, like=DType.INT64))


def _positions(m: Match, x: Value, axis: int) -> Value:
    size = x.shape[axis] if x.shape else None
    if isinstance(size, int):
        return m.const(np.arange(size), like=DType.INT64)
    return m.op.Range(0, _size(m, x, axis), 1)
