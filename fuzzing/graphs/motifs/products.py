"""The linear rules on MatMul, Gemm and Einsum."""

from typing import Any

import numpy as np

from fuzzing.graphs.builder import FIXED, Builder
from fuzzing.graphs.motifs import motif
from fuzzing.graphs.motifs.convolutions import arithmetic, batchnorm
from fuzzing.graphs.values import FLOATS, INTEGERS, NUMBERS, Dim, Value, onnx_type


def rows(g: Builder, rank: int | None = None) -> Value:
    """What weights can multiply."""
    rank = rank or g.pick(2, 3, 2, 3, 4, 1)
    return g.value(g.near(FLOATS, FLOATS, NUMBERS), shape=[None] * (rank - 1) + [g.near(FIXED, 0)])


def operand(g: Builder, like: Value, shape: Any) -> Value:
    """Mostly a constant."""
    if g.chance(0.15) or any(isinstance(dim, str) for dim in shape):
        # Beside two dequantized factors, a bias of any value would be rounded to their scale.
        return (g.input if "passes" in g.options else g.value)(like.dtype, shape=shape)
    return g.weights(like, shape)


def gemm(g: Builder, x: Value, width: int, *, turns: bool = False) -> Value:
    """`turns` has it transpose x."""
    depth, by_rows = x.shape[0 if turns else 1], g.chance()
    w = operand(g, x, [width, depth] if by_rows else [depth, width])
    shape = g.near([width], [], [1, width], [x.shape[1 if turns else 0], 1])
    b = operand(g, x, shape) if g.opset < 11 or g.chance() else None
    factors = {name: g.near(None, 0.5, -2, 0) for name in ("alpha", "beta")}
    return g.Gemm(x, w, b, transA=turns or None, transB=by_rows or None, **factors)


def dense(g: Builder, x: Value, width: int | None = None) -> Value:
    """A Gemm, or a MatMul with or without a bias."""
    width = width or g.near(g.integer(2, 4), 1, 1, 0)
    if x.rank == 2 and g.chance():
        return gemm(g, x, width)
    shape = [x.shape[-1], width]
    y = x @ operand(g, x, g.near(shape, shape, shape[:1], [2, *shape], [1, *shape]))
    if g.chance(0.4):
        return y
    return y + operand(g, y, g.near(y.shape[-1:], g.broadcastable(y), [2] + [1] * y.rank))


def moved(g: Builder, x: Value) -> Value:
    """Its elements, or a part of them, in other places."""
    match g.pick("transpose", "split", "heads", "unsqueeze", "flatten"):
        case "transpose":
            return g.Transpose(x, perm=g.shuffled(range(x.rank)))
        case "split":
            axis = g.near(-1, g.axis(x))
            first = g.integer(0, x.size(axis))
            sizes = g.near([first, x.size(axis) - first], None)
            return g.pick(*g.Split(x, split=sizes, axis=axis, outputs=2))
        case "heads":
            return g.Reshape(x, [0] * (x.rank - 1) + g.shuffled([2, -1]))
        case "unsqueeze":
            return g.Unsqueeze(x, axes=[g.integer(0, x.rank)])
    return g.Flatten(x, axis=g.integer(0, x.rank))


@motif(weight=5)
def affine_after_product(g: Builder) -> Value:
    y = dense(g, rows(g), g.pick(4, 6, None))
    for _ in range(g.pick(0, 1, 1, 2)):
        y = moved(g, y)
    if y.rank > 1 and g.chance(0.2):
        return batchnorm(g, y)
    if g.chance(0.15):
        return g.node(g.pick("Add", "Sub", "Sum"), y, g.value(y.dtype, shape=y.shape))
    return arithmetic(g, y)


@motif(weight=2)
def affine_before_product(g: Builder) -> Value:
    x = rows(g, g.pick(2, None))
    if x.rank == 2 and g.chance(0.25):
        return gemm(g, arithmetic(g, x), g.integer(1, 3), turns=True)
    return dense(g, arithmetic(g, x, x.shape[-1:]))


@motif(weight=2)
def scale_between_products(g: Builder) -> Value:
    q = dense(g, rows(g, g.pick(2, 3)))
    k = g.value(q.dtype, shape=[q.shape[-1], None])
    k = dense(g, k) if g.chance(0.3) else k
    q, k = (arithmetic(g, x, []) if g.chance(0.4) else x for x in (q, k))
    return arithmetic(g, q @ k, []) if g.chance() else q @ k


@motif(weight=2)
def transposed_matrices(g: Builder) -> Value:
    def turned(x: Value) -> Value:
        return g.Transpose(x, perm=g.near([1, 0], None, [0, 1]))

    x = g.value(g.near(FLOATS, NUMBERS), rank=2)
    if g.chance(0.3):
        return gemm(g, turned(x), g.integer(1, 3), turns=g.chance())
    y = g.pick(x, g.value(x.dtype, shape=[None, x.shape[1]]))
    if g.chance():
        product = x @ turned(y)
    else:
        shape = g.pick([], [y.size(0)], [x.size(0), 1])
        product = g.Gemm(x, y, operand(g, x, shape), transB=1, beta=g.pick(None, 2))
    return turned(product) if g.chance() else product


def with_leading_sizes(g: Builder, y: Value, x: Value, count: int) -> Value:
    """y with its first axis unfolded to the first ones of x."""
    lead, tail = x.shape[:count], [y.size(axis) for axis in range(1, y.rank)]
    if sum(isinstance(dim, str) for dim in lead) < 2 and g.chance():
        lead = g.near(lead, lead[::-1])
        return g.Reshape(y, [-1 if isinstance(dim, str) else dim for dim in lead] + tail)
    sizes = g.Slice(g.Shape(x), starts=[0], ends=[count])
    return g.Reshape(y, g.Concat(sizes, tail, axis=0), allowzero=1 if g.opset >= 14 else None)


@motif(weight=2)
def folded_batch(g: Builder) -> Value:
    x = rows(g, g.pick(3, 4))
    count = x.rank - g.near(1, 2)
    flat = g.Flatten(x, axis=count)
    flat = g.Reshape(x, [-1, flat.size(1)]) if g.chance() else flat
    return with_leading_sizes(g, dense(g, flat), x, count)


@motif()
def folded_batches(g: Builder) -> Value:
    x = g.value(shape=[None, FIXED, FIXED, FIXED])
    batch = g.near(x.shape[:2], x.shape[1::-1], (1, 1))
    y = g.value(x.dtype, shape=[*batch, x.shape[3], FIXED])
    a, b = (g.Reshape(value, [-1, *value.shape[2:]]) for value in (x, y))
    return with_leading_sizes(g, a @ b, x, 2)


@motif(weight=2)
def product_between_transposes(g: Builder) -> Value:
    """On the last axis as it is, or on the channels."""
    x = g.value(shape=[None, FIXED, *[None] * g.integer(0, 1), g.pick(FIXED, None)])
    flat = g.Reshape(x, [0, 0, -1]) if g.chance(0.3) else x
    last = flat.rank - 1
    perm = g.pick([0, *range(2, flat.rank), 1], [*g.shuffled(range(last)), last])
    y = dense(g, g.Transpose(flat, perm=perm))
    y = g.Transpose(y, perm=g.near(np.argsort(perm), perm))
    if flat is x:
        return y
    return g.Reshape(y, g.Concat([0, 0], g.Slice(g.Shape(x), starts=[2], ends=[4]), axis=0))


@motif(enable=["batched-gemm"])
def batch_times_matrix(g: Builder) -> Value:
    return dense(g, rows(g, g.pick(3, 4)))


@motif(enable=["slice-matmul"])
def slice_times_matrix(g: Builder) -> Value:
    x = rows(g)
    axes = [g.near(0, g.axis(x))]
    steps = g.near(None, [2], [-1]) if g.opset >= 10 else None
    part = g.Slice(x, starts=[g.pick(0, 1, -1)], ends=[g.pick(9, -1, 2)], axes=axes, steps=steps)
    return dense(g, part)


@motif(since=11)
def one_hot(g: Builder) -> Value:
    x = g.value(g.near(("int64", "int32"), INTEGERS, FLOATS), shape=[None] * g.pick(1, 2, 0) + [1])
    count = g.integer(1, 4)
    codes = g.near(np.arange(count), np.arange(count) + 1, np.arange(count).reshape(1, 1, -1))
    return dense(g, g.Cast(g.Equal(x, codes), to=onnx_type(g.pick(*FLOATS))))


EQUATIONS = """ij,jk->ik bij,bjk->bik ...ij,...jk->...ik ...j,jk ij,j->i j,jk->k i,i-> ij,ij->ij
    bij,j->bij ij->ji ij->i ...i->... Ba,aC ji ij->ij ii->i ij,kj->ik bij,jk->bik i,j->ij"""


@motif(since=12, weight=2)
def einsum(g: Builder) -> Value:
    equation, dtype = g.pick(*EQUATIONS.split()), g.pick(*g.near(FLOATS, NUMBERS))
    sizes: dict[str, Dim] = {}
    operands = []
    for term in equation.partition("->")[0].split(","):
        labels = term.replace("...", "12"[g.integer(0, 2) :])
        shape = [g.near(sizes.setdefault(label, g.dim()), 1) for label in labels]
        operands.append(g.value(dtype, shape=shape))
    return g.Einsum(*operands, equation=equation)


@motif(weight=3)
def siblings(g: Builder) -> Value:
    """Projections of one value, each of which may be split into heads."""
    x, has_heads, size = rows(g), g.chance(), g.pick(2, 1)
    for _ in range(g.pick(3, 2, 4)):
        y = dense(g, x, size * g.integer(1, 3))
        if has_heads and y.rank:
            y = g.Reshape(y, [0] * (y.rank - 1) + [g.pick(-1, y.size(-1) // size), size])
    return y


@motif()
def sibling_convs(g: Builder) -> Value:
    x = g.value(shape=[None, FIXED, None])
    for _ in range(g.pick(3, 2, 4)):
        width = g.integer(1, 3)
        w, b = g.weights(x, [width, x.size(1), g.near(1, 1, 2)]), g.weights(x, [width])
        settings = g.near({}, {"pads": [1, 0]}, {"strides": [2]}, {"auto_pad": "SAME_UPPER"})
        y = g.Conv(x, w, g.pick(b, None), **settings)
    return y


@motif(since=11)
def integer_siblings(g: Builder) -> Value:
    x = g.value("float32", shape=[None] * g.integer(0, 2) + [FIXED])
    codes, scale, zero = g.DynamicQuantizeLinear(x, outputs=3)
    dtype = g.pick("int8", "uint8")
    for _ in range(g.pick(2, 3)):
        width = g.integer(1, 3)
        w = g.const(g.array([x.size(-1), width], g.near(dtype, "int8"), -9, 9))
        w_zero = g.weights(w, g.pick([], [width])) if g.chance() else None
        y = g.Cast(g.MatMulInteger(codes, w, g.near(zero, None), w_zero), to=onnx_type("float32"))
        y = y * (scale * g.weights(x, g.near(g.pick([], [width]), [1], [1, width]), low=0.25))
        y = y + g.weights(x, g.near([width], [], [1, width])) if g.chance() else y
    return y


@motif(weight=2)
def heads_of_parts(g: Builder) -> Value:
    size, counts = g.pick(2, 1, 3), [g.integer(1, 2) for _ in range(g.pick(3, 2))]
    x = g.value(shape=[None, None, size * sum(counts)])
    axis = g.pick(-1, 2)
    parts = g.Split(x, split=[size * n for n in counts], axis=axis, outputs=len(counts))
    lead, perm = g.pick([0, 0], [0, -1], [-1], [-1, x.size(1)]), g.pick([0, 2, 1, 3], None)
    for part, count in zip(parts, counts, strict=True):
        y = g.Reshape(part, lead + g.near([count, size], [size, count]))
        if perm and y.rank == 4:
            y = g.Transpose(y, perm=g.near(perm, [0, 2, 3, 1], [0, 2, 3, 1], [2, 0, 1, 3]))
    return y


@motif()
def packed_heads(g: Builder) -> Value:
    count, heads, size = g.pick(3, 2), g.integer(1, 3), g.integer(1, 2)
    x = g.value(shape=[None, None, count * heads * size])
    perm = g.near([2, 0, 3, 1, 4], g.shuffled(range(5)))
    packed = g.Transpose(g.Reshape(x, [0, g.pick(0, -1), count, heads, size]), perm=perm)
    axis = g.near(perm.index(2), g.axis(packed))
    if g.chance():
        parts = g.Split(packed, axis=axis, outputs=count)
        return [g.Squeeze(part, axes=[axis]) for part in parts][-1]
    return [g.Gather(packed, g.near(i, i - count, 0, [i]), axis=axis) for i in range(count)][-1]
