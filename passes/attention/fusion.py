"""Making Attention of its written-out form."""

from __future__ import annotations

from graphmill.ir import DType, Node, Value
from graphmill.passes import Decline, Match, op, p, rule
from graphmill.passes.attention.broadcasting import Axis, covers, expanded, size_of
from graphmill.passes.attention.keys import cache_parts, sizes, spans_a_cache, unrepeated
from graphmill.passes.attention.masks import additive_mask, attention_mask, is_causal
from graphmill.passes.attention.nan_guard import GUARDED_SOFTMAX, SOFTMAX
from graphmill.passes.attention.scale import unscaled
from graphmill.passes.attention.scores import is_over_keys, read_scores

_WEIGHTS = op.Cast(GUARDED_SOFTMAX.named("guard") | SOFTMAX).optional()


@rule(op.MatMul(_WEIGHTS, p.v), proves_shape=True)
def attention_fusion(m: Match, softmax: Node, x: Value, v: Value) -> Value | Decline:
    """Softmax(q @ transpose(k) * scale + mask) @ v -> Attention(q, k, v, mask)

    Biases and Where masks join the mask, and rows that are masked wholly keep their result. Scores
    are taken to be finite and under 1e8. Unlike the written form, the runtime's Attention refuses
    an empty batch or sequence, caches of unequal sizes, and a mask for more than a cache's batch.
    """
    precision = None
    if (cast := x.produced_by("Cast")) and x.only_user and x.dtype is DType.FLOAT:
        x, precision = cast.operands[0], int(DType.FLOAT)
    scores = read_scores(x)
    if scores is None or x.dtype is not v.dtype or softmax.output.dtype not in (v.dtype, precision):
        return Decline("not the scores of attention")
    if not is_over_keys(softmax):
        return Decline("Softmax is not over the keys")
    if not all(_stays_inside(node.output, m.nodes) for node in m.nodes[1:]):
        return Decline("the weights have another user")
    q, transposed = scores.product.operands
    if q.rank not in (3, 4) or not q.rank == transposed.rank == v.rank == x.rank:
        return Decline("the ranks are not all 3 or all 4")
    if any(operand.produced_by("DequantizeLinear") for operand in (q, transposed, v)):
        return Decline("the product is quantized")
    if m.opset < 23:
        return Decline("needs opset 23")

    (q, on_q), (transposed, on_transposed) = unscaled(q), unscaled(transposed)
    k, on_k = unscaled(_untransposed(m, transposed))
    scale = scores.scale * on_q * on_transposed * on_k
    if not 1e-30 < scale < 1e30:
        return Decline("the scale is not positive")
    if v.rank == 3 and not isinstance(sizes(v)[-1], int):  # ONNX would infer a width of 0.
        return Decline("the heads are not static")
    if any(0 in sizes(operand) for operand in (q, k, v)):
        return Decline("an operand is empty")

    written = additive_mask(m, scores)
    square = written is not None and sizes(q)[-2] == sizes(k)[-2] == size_of((written, -1))
    causal = square and written is not None and is_causal(written)
    mask = None
    if written is not None and not causal:
        mask = attention_mask(m, written, is_guarded=m["guard"] is not None)
    mask = mask and _full_mask(m, mask, q, k, v)
    q, k, v = _full_operands(m, q, k, v, written)
    heads = 1 if q.rank == 3 else None
    return m.op.Attention(
        *(q, k, v, mask),
        scale=scale,
        softcap=scores.cap,
        is_causal=1 if causal else None,
        softmax_precision=precision,
        q_num_heads=heads,
        kv_num_heads=heads,
    )


def _stays_inside(value: Value, nodes: list[Node]) -> bool:
    return not value.is_output and all(user in nodes for user in value.users)


def _untransposed(m: Match, transposed: Value) -> Value:
    """The value with its last two axes swapped."""
    rank = transposed.rank or 0
    source, perm = transposed, list(range(rank))
    if transpose := transposed.produced_by("Transpose"):
        source, perm = transpose.operands[0], list(transpose.ints("perm") or perm[::-1])
    elif keys := _transposed_as_matrices(transposed):
        return keys
    perm[-2:] = perm[-1], perm[-2]
    return source if perm == sorted(perm) else m.op.Transpose(source, perm=perm)


def _transposed_as_matrices(value: Value) -> Value | None:
    """k, if the value is Reshape(Transpose(Reshape(k))) with batch and heads as one axis."""
    outer = value.produced_by("Reshape")
    transpose = outer and outer.operands[0].produced_by("Transpose")
    inner = transpose and transpose.operands[0].produced_by("Reshape")
    if not (inner and transpose and transpose.ints("perm") == (0, 2, 1)):
        return None
    keys, shape = inner.operands[0], value.shape or ()
    matrix = shape[:-3:-1]
    fits = keys.shape == shape[:-2] + matrix and (inner.output.shape or ())[1:] == matrix
    return keys if fits else None


def _full_mask(m: Match, mask: Value, q: Value, k: Value, v: Value) -> Value:
    """The runtime broadcasts a mask over batch and heads, but not over queries or keys."""
    keys = size_of((mask, -1))
    has_all_keys = covers(keys, size_of((v, -2))) or spans_a_cache(keys, k)
    mask = expanded(m, mask, {-2: [(q, -2)], -1: [] if has_all_keys else [(k, -2)]}, rank=2)
    return m.op.Unsqueeze(mask, axes=[1]) if mask.rank == q.rank == 3 else mask


def _full_operands(
    m: Match, q: Value, k: Value, v: Value, mask: Value | None
) -> tuple[Value, Value, Value]:
    """The runtime broadcasts none of the three, except that keys and values may have one head."""
    rank, masks = q.rank or 0, [mask] if mask else []
    keys, values = size_of((k, -2)), size_of((v, -2))
    # The scores have as many columns as v has rows, but a mask may have spread them from one.
    if mask and not (
        keys == values or covers(keys, size_of((mask, -1))) or spans_a_cache(values, k)
    ):
        raise Decline("the mask may broadcast the keys")
    shared: dict[int, list[Axis]] = {
        axis: [(operand, axis) for operand in (q, k, v, *masks)] for axis in range(-rank, -2)
    }
    if rank == 4 and cache_parts(unrepeated(k)):
        # A larger batch in the mask would not fit the cache of the next layer.
        shared[-4] = [(operand, -4) for operand in (q, k, v)]
    q = expanded(m, q, {**shared, -2: [(operand, -2) for operand in masks]}, rank)
    if rank == 4 and size_of((k, -3)) == size_of((v, -3)) == 1:
        del shared[-3]
    return q, expanded(m, k, shared, rank), expanded(m, v, shared, rank)
