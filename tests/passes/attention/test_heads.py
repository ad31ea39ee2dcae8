import numpy as np
import pytest
from attention_text import NUMBERS, normal, operators_after
from graph_text import Frame

from graphmill.passes import CommonOptimizations
from graphmill.passes.attention.heads import attention_cache, attention_gqa, attention_heads

SWAP = "Transpose<perm = [0, 2, 1, 3]>"
TARGETS = "int64[4] split = {0, 0, 2, 4}, int64[4] wider = {2, 1, 1, 1}"
SPLIT = f"r = Reshape(x, split)  q = {SWAP}(r)"
JOINED = "Attention<q_num_heads = 2, kv_num_heads = 2>"


def heads_frame(inputs, outputs=""):
    return Frame(attention_heads, f"({inputs}) => (float[?,?,2,4] y{outputs})", TARGETS, opset=23)


def test_attention_splits_the_heads():
    heads_frame("float[N,L,8] x").rewrites(
        f"{SPLIT}  a = Attention(q, q, q)  y = {SWAP}(a)",
        f"a = {JOINED}(x, x, x)  y = Reshape(a, split)",
    )


def test_the_cache_keeps_its_four_axes():
    outputs = ", float[1,2,5,4] pk, float[1,2,5,4] pv"
    heads_frame("float[1,3,8] x, float[1,2,2,4] c", outputs).rewrites(
        f'{SPLIT}  a, pk, pv = Attention(q, q, q, "", c, c)  y = {SWAP}(a)',
        f'a, pk, pv = {JOINED}(x, x, x, "", c, c)  y = Reshape(a, split)',
    )


def test_rotations_and_a_wider_batch_follow():
    text = heads_frame("float[1,3,8] x, float[2,3,2] t").text(
        f"""{SPLIT}  e = Expand(q, wider)  k = RotaryEmbedding(e, t, t)
        a = Attention(e, k, e)  y = {SWAP}(a)"""
    )
    assert operators_after([attention_heads], text)["Transpose"] == 0


UNPACK = "r = Reshape(x, five)  t = Transpose<perm = [2, 0, 3, 1, 4]>(r)"


@pytest.mark.parametrize(
    "nodes",
    [
        f"r = Reshape(x, six)  t = {SWAP}(r)  k, q, v = Split<axis = 1, num_outputs = 3>(t)",
        f"{UNPACK}  q = Gather(t, two)  k = Gather(t, zero)  v = Gather(t, one)",
        f"""{UNPACK}  q1, k1, v1 = Split<num_outputs = 3>(t)  q = Squeeze(q1, n0)
        k = Squeeze(k1, n0)  v2 = Slice(t, n2, n3, n0)  v = Squeeze(v2, n0)""",
    ],
)
def test_operands_that_one_projection_packs(nodes):
    text = f"""g (float[N,L,24] x) => (float[N,L,2,4] y) <int64[5] five = {{0, 0, 3, 2, 4}},
        int64[4] six = {{0, 0, 6, 4}}, int64 zero = {{0}}, int64 one = {{1}}, int64 two = {{2}},
        int64[1] n0 = {{0}}, int64[1] n2 = {{2}}, int64[1] n3 = {{3}}>
        {{ {nodes}  a = Attention(q, k, v)  y = {SWAP}(a) }}"""
    assert operators_after([attention_heads], text)["Transpose"] == 0


def test_heads_that_stay():
    nodes = f"a = Attention(q, q, q)  y = {SWAP}(a)"
    heads_frame("float[1,2,3,4] q").keeps(nodes, "an operand is not split into heads")
    Frame(attention_heads, "(float[1,3,H,4] r) => (float[1,3,H,4] y)", opset=23).keeps(
        f"q = {SWAP}(r) {nodes}", "the heads are not static"
    )


def repeat(name, axis="second", shape="wide"):
    return f"""{name}1 = Unsqueeze({name}, {axis})  {name}2 = Expand({name}1, {shape})
        {name}r = Reshape({name}2, merged)"""


gqa = Frame(
    attention_gqa,
    "(float[1,4,3,4] q, float[1,2,3,4] k, float[1,2,3,4] v, float[1,1,3,4] u)"
    " => (float[1,4,3,4] y)",
    """int64[1] first = {1}, int64[1] second = {2}, int64[5] wide = {1, 2, 2, 3, 4},
    int64[4] merged = {1, 4, 3, 4}, int64[4] rows = {0, 0, 1, 1}, int64[4] turns = {0, 1, 0, 1},
    int64[4] zeros = {0, 0, 0, 0}""",
    opset=23,
)


def test_heads_that_repeat_in_a_row():
    gqa.rewrites(
        f"{repeat('k')}  vr = Gather<axis = 1>(v, rows)  y = Attention(q, kr, vr)",
        "y = Attention(q, k, v)",
    )


@pytest.mark.parametrize("keys", [repeat("k", "first"), "kr = Gather<axis = 1>(k, turns)"])
def test_heads_that_repeat_in_turns_stay(keys):
    gqa.keeps(f"{keys} {repeat('v')}  y = Attention(q, kr, vr)")


def test_repeats_that_stay():
    gqa.keeps(
        f"{repeat('k')}  vr = Gather<axis = 1>(u, zeros)  y = Attention(q, kr, vr)",
        "keys and values repeat differently",
    )
    gqa.keeps(
        f'{repeat("k")}  y, pk, pv = Attention(q, kr, kr, "", q, q)',
        "Attention has a cache of its own",
    )


def cache_frame(outputs="float[1,2,?,4] pk, float[1,2,?,4] pv"):
    inputs = "float[1,2,3,4] q, float[1,2,3,4] k, float[1,2,3,4] v, float[1,2,P,4] c"
    samples = [
        normal(q=(1, 2, 3, 4), k=(1, 2, 3, 4), v=(1, 2, 3, 4), c=(1, 2, n, 4)) for n in (0, 2)
    ]
    signature = f"({inputs}) => (float[1,2,3,4] y, {outputs})"
    return Frame(attention_cache, signature, opset=23, samples=samples)


CONCATS = "pk = Concat<axis = 2>(c, k)  pv = Concat<axis = -2>(c, v)"


def test_attention_extends_the_cache():
    cache_frame().rewrites(
        f"{CONCATS}  y = Attention(q, pk, pv)", 'y, pk, pv = Attention(q, k, v, "", c, c)'
    )


def test_caches_that_stay():
    plain = "y = Attention(q, pk, pv)"
    cache_frame().keeps(
        f"{CONCATS}  y = Attention<is_causal = 1>(q, pk, pv)", "a past would shift the causal mask"
    )
    cache_frame().keeps(
        f"pk = Concat<axis = 2>(k, c)  pv = Concat<axis = 2>(v, c) {plain}",
        "there is not one new token for each query",
    )
    cache_frame().keeps(
        f"pk = Concat<axis = 2>(c, k, k)  pv = Concat<axis = 2>(c, v, v) {plain}", "not a cache"
    )
    cache_frame("float[1,2,?,4] pk").keeps(
        f"{CONCATS} {plain}", "the joined tensors are not just outputs"
    )


def test_a_decoder_layer_becomes_one_attention():
    def grouped(name):
        return f"""{name}0 = MatMul(x, w{name})  {name}1 = Reshape({name}0, split)
            {name}2 = {SWAP}({name}1)  p{name} = Concat<axis = 2>(c{name}, {name}2)
            {name}3 = Unsqueeze(p{name}, axes)  {name}4 = Expand({name}3, twice)
            {name}5 = Shape<end = 1>(p{name})  {name}6 = Shape<start = 2>(p{name})
            {name}7 = Concat<axis = 0>({name}5, four, {name}6)
            {name} = Reshape({name}4, {name}7)"""

    text = f"""g (float[N,L,16] x, float[N,2,P,4] ck, float[N,2,P,4] cv, bool[N,1,1,T] keep)
        => (float[N,L,16] y, float[N,2,?,4] pk, float[N,2,?,4] pv)
        <{NUMBERS}, float[16,16] wq, float[16,8] wk, float[16,8] wv, int64[1] axes = {{2}},
        int64[4] split = {{0, 0, 2, 4}}, int64[4] heads = {{0, 0, 4, 4}}, int64[1] four = {{4}},
        int64[3] flat = {{0, 0, 16}}, int64[5] twice = {{1, 1, 2, 1, 1}}> {{
            q0 = MatMul(x, wq)  q1 = Reshape(q0, heads)  q = {SWAP}(q1)
            {grouped("k")} {grouped("v")}
            kt = Transpose<perm = [0, 1, 3, 2]>(k)  s = MatMul(q, kt)  h = Mul(s, half)
            m = Where(keep, zero, lowest)  b = Add(h, m)  w = Softmax(b)  a = MatMul(w, v)
            t = {SWAP}(a)  y = Reshape(t, flat)
        }}"""
    samples = [
        normal(x=(2, 3, 16), ck=(2, 2, past, 4), cv=(2, 2, past, 4)) | {"keep": keep}
        for past, keep in [
            (0, np.zeros((2, 1, 1, 3), bool)),
            (2, np.arange(5).reshape(1, 1, 1, 5) > 1),
            (2, np.ones((1, 1, 1, 1), bool)),
        ]
    ]
    left = operators_after([CommonOptimizations], text, samples)
    assert (left["Attention"], left["Transpose"], left["Unsqueeze"]) == (1, 0, 0)


def test_a_width_that_onnx_cannot_infer_is_declared():
    text = f"""g (float[N,L,8] x) => (float[N,?,5] y)
        <int64[3] rest = {{-1, 2, 4}}, int64[3] flat = {{0, 0, 8}}, float[8,5] w> {{
        n = Shape<end = 1>(x)  s = Concat<axis = 0>(n, rest)  e = Concat<axis = 0>(x, x)
        r = Reshape(e, s)  q = {SWAP}(r)  a = Attention(q, q, q)  t = {SWAP}(a)
        f = Reshape(t, flat)  y = MatMul(f, w)
    }}"""
    assert operators_after([CommonOptimizations], text)["Transpose"] == 0
