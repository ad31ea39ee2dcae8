"""The operators that the `decompose` rules write out, and that lowering the opset has to."""

from fuzzing.graphs.builder import FIXED, Builder
from fuzzing.graphs.exclusions import has_only_finite
from fuzzing.graphs.motifs import motif
from fuzzing.graphs.motifs.general import partner
from fuzzing.graphs.values import ANY, FLOATS, INTEGERS, NUMBERS, Value


@motif(enable=["decompose-softmax"])
def softmax(g: Builder) -> Value:
    x = g.value(rank=range(1, 5))
    return g.node(g.pick("Softmax", "LogSoftmax", "Hardmax"), x, axis=g.near(g.axis(x), None))


@motif(enable=["decompose-div"])
def division(g: Builder) -> Value:
    x = g.value()
    return x / g.near(g.weights(x, low=0.25), 0, 3)


@motif(since=12, enable=["decompose-activation"])
def activation(g: Builder) -> Value:
    op, settings = g.pick(
        ("HardSigmoid", {"alpha": g.pick(None, 0.5, -1), "beta": g.pick(None, 0.25)}),
        ("Gelu", {"approximate": g.pick(None, "tanh")}),
        ("Celu", {"alpha": g.pick(None, 2, 0.5, -1)}),
        ("Swish", {"alpha": g.pick(None, 1.5)}),
        ("HardSwish", {}),
        ("Mish", {}),
        ("Softsign", {}),
    )
    return g.node(op, g.value(), **settings)


@motif(enable=["decompose-softplus"])
def softplus(g: Builder) -> Value:
    return g.Softplus(g.value() * g.pick(1, 50))


@motif(enable=["decompose-arithmetic"])
def arithmetic(g: Builder) -> Value:
    x = g.value(NUMBERS if g.opset >= 14 else FLOATS)
    op = g.pick("Sub", "Min", "Neg", "Pow")
    return g.Neg(x) if op == "Neg" else g.node(op, x, 2 if op == "Pow" else partner(g, x))


@motif(since=10, enable=["decompose-arithmetic"])
def remainder(g: Builder) -> Value:
    x = g.value(g.near(INTEGERS, FLOATS))
    divisor = g.pick(2, 3, -2, -3, g.weights(x, low=1, high=4))
    return g.Mod(x, divisor, fmod=g.pick(None, 1))


@motif(since=12, enable=["decompose-compare"])
def comparison(g: Builder) -> Value:
    x = g.value(NUMBERS)
    return g.node(g.pick("GreaterOrEqual", "LessOrEqual"), x, partner(g, x))


@motif(since=12, enable=["decompose-last-index"])
def last_index(g: Builder) -> Value:
    x = g.value(g.near(FLOATS, NUMBERS), rank=range(1, 4))
    settings = {"axis": g.axis(x), "keepdims": g.pick(None, 0), "select_last_index": g.near(1, 0)}
    return g.node(g.pick("ArgMax", "ArgMin"), x, **settings)


@motif(enable=["decompose-layout"], assumes=lambda a: a.size > 0)
def blocks(g: Builder) -> Value:
    if g.chance():
        even = (2, 4, g.dim_of((2, 6)))
        return g.SpaceToDepth(
            g.value(shape=[None, None, g.pick(*even), g.pick(*even)]), blocksize=2
        )
    x = g.value(shape=[None, g.pick(4, 8, g.dim_of((4, 12))), None, None])
    return g.DepthToSpace(x, blocksize=2, mode=g.pick(None, "CRD"))


@motif(since=8, enable=["decompose-layout"], assumes=lambda a: a.size > 0)
def flatten_or_expand(g: Builder) -> Value:
    x = g.value(ANY)
    if g.chance():
        return g.Flatten(x, axis=g.integer(-x.rank, x.rank))
    wider = [None if dim == 1 else g.pick(dim, 1) for dim in (1, *x.shape)]
    return g.Expand(x, g.Shape(g.value(shape=wider[g.integer(0, x.rank) :])))


@motif(since=14, enable=["decompose-layout"])
def triangle(g: Builder) -> Value:
    x = g.value(ANY, rank=range(2, 5))
    k = g.value("int64", rank=0) if g.chance(0.3) else g.pick(None, 1, -1, 5)
    return g.Trilu(x, k, upper=g.pick(None, 0))


@motif(since=17, enable=["decompose-norm"])
def norm_of_last_axes(g: Builder) -> Value:
    x = g.value(shape=[None] * g.integer(0, 2) + [FIXED, FIXED])
    count = g.pick(1, 2)
    scale, bias = (g.weights(x, x.shape[-count:]) for _ in range(2))
    settings = {"axis": g.pick(0, x.rank) - count, "epsilon": g.pick(None, 0.1)}
    if g.opset >= 23 and g.chance():
        return g.RMSNormalization(x, scale, **settings)
    outputs = g.pick(1, 1, 2, 3)
    return g.LayerNormalization(x, scale, g.pick(bias, None), outputs=outputs, **settings)[0]


@motif(enable=["decompose-norm"], weight=2)
def norm_of_channels(g: Builder) -> Value:
    x = g.value(shape=[None, g.pick(2, 4, 6), *[None] * g.integer(1, 2)])
    kind = g.pick("Instance", "Group", "MeanVariance", "Lp")
    if kind == "Lp":
        return g.LpNormalization(x, axis=g.axis(x), p=g.pick(None, 1))
    if kind == "MeanVariance":
        return g.MeanVarianceNormalization(x, axes=sorted(g.some(range(x.rank))))
    groups = g.pick(2, 1, x.size(1)) if kind == "Group" else None
    scale, bias = (g.weights(x, [groups if groups and g.opset < 21 else x.size(1)]) for _ in "sb")
    return g.node(f"{kind}Normalization", x, scale, bias, num_groups=groups, epsilon=0.01)


@motif(enable=["decompose-batchnorm"])
def batchnorm(g: Builder) -> Value:
    x = g.value(shape=[None, FIXED, *[None] * g.integer(0, 2)])
    gamma, beta, mean = (g.weights(x, x.shape[1:2]) for _ in range(3))
    variance = g.input(x.dtype, x.shape[1:2], 0, 2) if g.chance(0.3) else None
    variance = variance or g.weights(x, x.shape[1:2], low=0.25)
    return g.BatchNormalization(x, gamma, beta, mean, variance, epsilon=g.pick(None, 0.5))


@motif(since=12, enable=["decompose-einsum"], weight=2)
def einsum(g: Builder) -> Value:
    dims = {"i": [g.dim()], "j": [g.dim()], "k": [g.dim()], "L": [g.dim()], "...": [g.dim(), 2]}
    terms = [g.shuffled(dims)[: g.integer(0, 3)] for _ in range(g.pick(2, 1, 2, 3))]
    terms[0] += g.near([], [letter for letter in terms[0][:1] if letter != "..."])
    dtype = g.near("float32", "float64", "int32", "int64")
    operands = [g.value(dtype, shape=[dim for key in term for dim in dims[key]]) for term in terms]
    used = sorted({letter for term in terms for letter in term})
    kept = [letter for letter in g.shuffled(used) if letter == "..." or g.chance()]
    equation = ",".join(map("".join, terms)) + g.near("->" + "".join(kept), "")
    return g.Einsum(*operands, equation=equation)


@motif(enable=["decompose-gemm"])
def gemm(g: Builder) -> Value:
    x, trans_a, trans_b = g.value(rank=2), g.pick(0, 1), g.pick(0, 1)
    shape = [x.shape[1 - trans_a], columns := g.dim(fixed=True)]
    y = g.value(x.dtype, shape=shape[::-1] if trans_b else shape)
    z = g.value(x.dtype, shape=g.pick([columns], [], [x.shape[trans_a], 1]))
    scales = {"alpha": g.pick(None, 0.5, 0), "beta": g.pick(None, 2, 0)}
    return g.Gemm(x, y, g.near(z, None), transA=trans_a, transB=trans_b, **scales)


@motif(enable=["pad-to-conv"])
def spatial_pad(g: Builder) -> Value:
    x = g.value(shape=[None, FIXED, *[None] * g.integer(1, 2)])
    sides = [[0, g.near(0, 1)] + [g.near(g.integer(0, 2), -1) for _ in x.shape[2:]] for _ in "ab"]
    return g.Pad(x, pads=sides[0] + sides[1], constant_value=g.near(None, 0, 1))


@motif(enable=["decompose-reduce"])
def reduction(g: Builder) -> Value:
    x, kind = g.value(rank=range(1, 5)), g.pick("L1", "L2", "SumSquare", "LogSum", "LogSumExp")
    return g.node(f"Reduce{kind}", x, axes=g.near(g.axes(x), None), keepdims=g.pick(None, 0))


@motif(enable=["reduce-to-pool"], assumes=lambda a: a.size > 0 and (a == a).all())
def spatial_reduction(g: Builder) -> Value:
    x = g.value(rank=range(3, 6))
    axes = g.some(range(g.near(2, 1), x.rank))
    return g.node(g.pick("ReduceMean", "ReduceMax"), x, axes=axes, keepdims=g.pick(None, 0))


@motif(enable=["decompose-split"])
def split(g: Builder) -> Value:
    x = g.value(ANY, rank=range(1, 4))
    axis = g.axis(x)
    sizes = [first := g.integer(0, x.size(axis)), x.size(axis) - first]
    if isinstance(x.shape[axis], str) and g.opset >= 13:
        sizes = g.Concat(sizes[:1], g.Gather(g.Shape(x), [axis]) - first, axis=0)
    return g.pick(*g.Split(x, axis=axis, split=g.pick(sizes, sizes, None), outputs=2))


@motif(
    enable=["decompose-rnn", "split-bidirectional", "decompose-rnn"],
    weight=3,
    assumes=has_only_finite,
)
def recurrent(g: Builder) -> Value:
    op, gates = g.pick(("LSTM", 4), ("GRU", 3), ("RNN", 1))
    direction, count = g.pick((None, 1), ("reverse", 1), ("bidirectional", 2))
    x, hidden = g.value("float32", shape=[None, None, FIXED]), g.integer(1, 3)
    w, r = (g.weights(x, [count, gates * hidden, size], -1, 1) for size in (x.size(2), hidden))
    batches = zip(g.sizes_of(x.shape[1]), g.sizes_of(x.shape[0]), strict=True)
    lengths = [g.array([batch], "int32", min(1, steps), steps) for batch, steps in batches]
    extras = {
        "B": lambda: g.weights(x, [count, 2 * gates * hidden]),
        "sequence_lens": lambda: g.input_of(*lengths),
        "initial_h": lambda: g.value(x.dtype, shape=[count, x.shape[1], hidden]),
        "clip": lambda: 1.5,
    }
    if op == "LSTM":
        extras |= {"initial_c": extras["initial_h"], "P": lambda: g.weights(x, [count, 3 * hidden])}
    if op == "GRU":
        extras["linear_before_reset"] = lambda: 1
    settings = {name: make() for name, make in extras.items() if g.chance(0.4)}
    outputs = g.integer(1, 3 if op == "LSTM" else 2)
    return g.node(
        op, x, w, r, hidden_size=hidden, direction=direction, outputs=outputs, **settings
    )[0]


@motif(since=23, enable=["decompose-attention"], weight=2)
def attention(g: Builder) -> Value:
    batch, shared, width = g.dim(), g.pick(1, 2), g.pick(2, 4)
    heads, queries, keys = shared * g.pick(1, 2), g.dim(), g.dim()
    is_flat = g.chance(0.3)

    def operand(heads: int, length: int | str) -> Value:
        shape = [batch, length, heads * width] if is_flat else [batch, heads, length, width]
        return g.input("float32", shape, -2, 2)

    q, k, v = operand(heads, queries), operand(shared, keys), operand(shared, keys)
    mask = g.input(g.pick("float32", "bool"), [queries, keys], -2, 2) if g.chance() else None
    settings = {"scale": g.pick(None, 0.25), "softcap": g.near(None, 2), "is_causal": g.pick(0, 1)}
    counts = {"q_num_heads": heads, "kv_num_heads": shared} if is_flat else {}
    return g.Attention(q, k, v, mask, **settings, **counts)


@motif(since=23, enable=["decompose-attention"])
def rotary(g: Builder) -> Value:
    x = g.value("float32", shape=[None, FIXED, None, 4])
    batch, _, length, _ = x.shape
    rotated, positions = g.pick(4, 2), g.input("int64", [batch, length], 0, 7)
    shape, positions = g.pick(([8], positions), ([batch, length], None))
    cos, sin = (g.input(x.dtype, [*shape, rotated // 2], -1, 1) for _ in range(2))
    settings = {"interleaved": g.pick(None, 1), "rotary_embedding_dim": rotated % 4 or None}
    return g.RotaryEmbedding(x, cos, sin, positions, **settings)
