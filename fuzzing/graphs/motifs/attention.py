"""Attention and rotary embeddings, written out.

The inputs are new, finite and never empty: the rules say that they take them to be so.
"""

from collections.abc import Sequence
from math import inf

import numpy as np

from fuzzing.graphs.builder import Builder
from fuzzing.graphs.exclusions import is_finite
from fuzzing.graphs.motifs import motif
from fuzzing.graphs.values import FLOATS, Dim, Misfit, Value, onnx_type

SWAP = [0, 2, 1, 3]


def size(g: Builder) -> Dim:
    return g.dim_of(g.pick((2, 2), (3, 3), (1, 1), (2, 3), (3, 1), (1, 4)))


def finite(g: Builder, dtype: object, shape: Sequence[Dim]) -> Value:
    return g.input(dtype, shape, -2, 2)


def scaled(g: Builder, x: Value) -> Value:
    if g.chance(0.6):
        return x
    return g.node(g.pick("Mul", "Div"), x, g.near(g.pick(0.5, 2, 1.5), -1))


def masked(g: Builder, scores: Value) -> Value:
    """Often a row is masked wholly."""
    shape = [g.near(dim, 1) for dim in scores.shape[g.integer(0, scores.rank - 1) :]]
    fill = g.pick(-inf, float(np.finfo(scores.dtype).min), -1e9, -1e4)
    zero, low = (g.const(number, scores.dtype) for number in (0, fill))
    match g.pick("add", "select", "bias", "causal", "product"):
        case "add":
            return scores + g.Where(g.input("bool", shape), zero, low)
        case "select":
            return g.Where(g.input("bool", shape), *g.shuffled([scores, low]))
        case "bias":
            is_fixed = all(isinstance(dim, int) for dim in shape) and g.chance()
            return scores + (g.weights(scores, shape) if is_fixed else finite(g, low.dtype, shape))
        case "causal":
            seen = np.tri(scores.size(-2), scores.size(-1), g.near(0, 1, -1))
            return scores + g.const(np.where(seen, 0, fill), scores.dtype)
    return scores + (1 - g.Cast(g.input("bool", shape), to=onnx_type(scores.dtype))) * low


def attend(g: Builder, q: Value, k: Value, v: Value) -> Value:
    turned = g.Transpose(scaled(g, k), perm=[*range(k.rank - 2), k.rank - 1, k.rank - 2])
    scores = scaled(g, scaled(g, q) @ scaled(g, turned))
    if not is_finite(scores):
        raise Misfit("the scores are not finite")
    if g.chance(0.15):
        scores = g.Tanh(scores / 2) * g.near(2, 3, -2)
    for _ in range(g.pick(0, 1, 1, 2)):
        scores = masked(g, scores)
    is_wide = q.dtype == "float16" and g.chance()
    scores = g.Cast(scores, to=onnx_type("float32")) if is_wide else scores
    weights = g.Softmax(scores, axis=g.near(-1, scores.rank - 1, -2))
    if g.chance(0.4):
        weights = g.Where(g.IsNaN(weights), g.const(g.near(0, 1), weights.dtype), weights)
    return (g.Cast(weights, to=onnx_type(q.dtype)) if is_wide else weights) @ v


@motif(since=20, weight=4)
def plain(g: Builder) -> Value:
    dtype, lead = g.pick(*FLOATS), [size(g) for _ in range(g.near(g.pick(2, 1), 0))]
    queries, width = size(g), g.near(g.integer(1, 3), size(g))
    keys = g.pick(queries, size(g))
    tails = (queries, width), (keys, width), (keys, g.pick(width, 2))
    q, k, v = (finite(g, dtype, [*(g.near(dim, 1) for dim in lead), *tail]) for tail in tails)
    return attend(g, q @ g.weights(q, [width, width]) if g.chance() else q, k, v)


def repeated(g: Builder, x: Value, times: int) -> Value:
    """Each head several times in a row, or as a near miss all heads several times."""
    heads = x.size(1)
    if g.chance(0.3):
        return g.Gather(x, g.near(np.repeat, np.tile)(np.arange(heads), times), axis=1)
    axis = g.near(2, 1)
    counts = [times if index == axis else 1 for index in range(5)]
    wide = g.pick(g.Expand, g.Tile)(g.Unsqueeze(x, axes=[axis]), counts)
    return g.Reshape(wide, [0, heads * times, -1, x.size(3)])


@motif(since=22, weight=4)
def decoder(g: Builder) -> Value:
    """Heads, of which queries may have more, with a rotation and a cache."""
    dtype, batch, length = g.pick(*FLOATS), size(g), size(g)
    groups, times, width = g.integer(1, 2), g.pick(1, 2), g.pick(2, 4)
    counts = [groups * times, groups, groups]

    def heads(count: int) -> Value:
        tokens = finite(g, dtype, [batch, length, count * width])
        return g.Transpose(g.Reshape(tokens, [0, 0, g.pick(count, -1), width]), perm=SWAP)

    if g.chance(0.25):
        q, k, v = g.Split(heads(sum(counts)), split=counts, axis=1, outputs=3)
    else:
        q, k, v = map(heads, counts)
    if g.chance(0.25):
        q, k = rotated(g, q), rotated(g, k)
    if g.chance():
        past = [batch, groups, g.dim_of(g.pick((2, 2), (2, 0), (1, 3))), width]
        k, v = (g.tap(g.Concat(finite(g, dtype, past), x, axis=g.pick(2, -2))) for x in (k, v))
    if times > 1:
        k, v = repeated(g, k, times), repeated(g, v, times)
    if g.opset >= 23 and g.chance(0.3):
        y = g.Attention(q, k, v, is_causal=g.pick(None, 1), scale=g.pick(None, 0.5))
    else:
        y = attend(g, q, k, v)
    return g.Reshape(g.Transpose(y, perm=SWAP), [0, 0, -1]) if g.chance(0.7) else y


def columns(g: Builder, x: Value, start: int, end: int, step: int = 1) -> Value:
    return g.Slice(x, starts=[start], ends=[end], axes=[g.pick(-1, 3)], steps=[step])


def rotated(g: Builder, x: Value) -> Value:
    width, in_turns = x.size(3), g.chance(0.4)
    half = width // 2

    def joined(a: Value, b: Value) -> Value:
        if not g.near(in_turns, in_turns, not in_turns):
            return g.Concat(a, b, axis=-1)
        pairs = g.Concat(g.Unsqueeze(a, axes=[-1]), g.Unsqueeze(b, axes=[-1]), axis=-1)
        return g.Reshape(pairs, [0] * (a.rank - 1) + [width])

    if in_turns:
        a, b = columns(g, x, 0, width, 2), columns(g, x, 1, width, 2)
    elif g.chance():
        a, b = columns(g, x, 0, half), columns(g, x, half, 99)
    else:
        a, b = g.Split(x, axis=-1, outputs=2)
    a, b = g.near((a, b), (b, a))
    batch, second, third, _ = x.shape
    lead = g.pick([third], [batch, 1, third], [1, 1, third], [second, 1], [batch, second, 1], [])
    angles = finite(g, x.dtype, [*g.near(lead, [second, third], [2, 1, 1]), half])
    if g.chance(0.4):
        cos, sin = g.Cos(angles), g.Sin(angles)
        return joined(a * cos - b * sin, b * cos + a * sin)
    angles = joined(angles, angles if g.near(True, False) else -angles)
    return x * g.Cos(angles) + joined(-b, a) * g.Sin(angles)


@motif(since=22, weight=3)
def rotary(g: Builder) -> Value:
    width, rest = g.pick(4, 2, 6), g.pick(0, 0, 2, 1)
    x = finite(g, g.pick(*FLOATS), [size(g), size(g), size(g), width + rest])
    if not rest:
        return rotated(g, x)
    kept = columns(g, x, g.near(width, 0), 99)
    return g.Concat(rotated(g, columns(g, x, 0, width)), kept, axis=-1)
