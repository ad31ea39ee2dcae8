import numpy as np
import onnxruntime
import pytest
from graph_text import Frame

from graphmill.formats.onnx import to_proto
from graphmill.passes.linear import weights
from graphmill.passes.linear.siblings import fuse_qkv, fuse_qkv_convs, fuse_qkv_integer
from graphmill.testing import assert_rewrites
from graphmill.testing.text import parse_proto

ALONE = "no sibling can merge"
CONSTANTS = """float[3,4] wq, float[3,2] wk, float[3,2] wv, float[4] bq, float[2] bv, float[3,8] w,
    float[8] b, int64[3] n = {4, 2, 2}"""
OUTPUTS = "(float[N,S,4] q, float[N,S,2] k, float[N,S,2] v)"


@pytest.mark.parametrize(
    ("opset", "split"),
    [(9, "Split<axis = 2, split = [4, 2, 2]>(a)"), (18, "Split<axis = -1>(a, n)")],
)
def test_unequal_siblings_merge_in_pieces(opset, split, monkeypatch):
    monkeypatch.setattr(weights, "CHUNK_BYTES", 64)
    Frame(fuse_qkv, f"(float[N,S,3] x) => {OUTPUTS}", CONSTANTS, opset=opset).rewrites(
        "a = MatMul(x, wq) q = Add(a, bq) k = MatMul(x, wk) c = MatMul(x, wv) v = Add(bv, c)",
        f"p = MatMul(x, w) a = Add(p, b) q, k, v = {split}",
    )


def test_gemms_merge():
    Frame(
        fuse_qkv,
        "(float[N,3] x) => (float[N,2] q, float[N,2] k, float[N,2] v)",
        "float[2,3] a, float[2,3] c, float[2,3] d, float[2] e, float[6,3] w, float[6] b,"
        "int64[3] n = {2, 2, 2}",
    ).rewrites(
        "q = Gemm<transB = 1, beta = 2.0>(x, a, e) "
        "k = Gemm<transB = 1>(x, c) v = Gemm<transB = 1>(x, d)",
        "g = Gemm<transB = 1>(x, w, b) q, k, v = Split<axis = -1>(g, n)",
    )


def test_siblings_that_stay():
    frame = Frame(fuse_qkv, "(float[N,3] x) => (float[N,2] k, float[N,2] v)", CONSTANTS)
    frame.keeps("k = MatMul(x, wk) v = MatMul(x, wv)", "it would save no node")
    frame.keeps("k = MatMul(x, wk) v = MatMul(x, wk)", ALONE)
    frame.keeps("k = Gemm(x, wk) v = Gemm<alpha = 2.0>(x, wv)", ALONE)
    frame.keeps("k = Gemm(x, wk) g = Gemm(x, wv) v = Relu(g)", ALONE)


def test_large_results_stay_apart():
    frame = Frame(fuse_qkv, f"(float[N,S,3] x) => {OUTPUTS}", CONSTANTS, max_bytes=31)
    nodes = "q = MatMul(x, wq) k = MatMul(x, wk) v = MatMul(x, wv)"
    frame.keeps(nodes, "the merged result would be too large")


def test_pointwise_convs_merge():
    frame = Frame(
        fuse_qkv_convs,
        "(float[N,3,T] x) => (float[N,2,T] q, float[N,2,T] k, float[N,2,?] v)",
        "float[2,3,1] a, float[2,3,1] c, float[2,3,1] d, float[2] e, float[6,3,1] w, float[6] b,"
        "int64[3] n = {2, 2, 2}",
    )
    two = "q = Conv(x, a, e) k = Conv(x, c) "
    frame.rewrites(two + "v = Conv(x, d)", "g = Conv(x, w, b) q, k, v = Split<axis = 1>(g, n)")
    frame.keeps(two + "v = Conv<strides = [2]>(x, d)", ALONE)


INTEGER = """g (float[N,S,3] x) => (float[N,S,2] q, float[N,S,2] k) <
    int8[3,2] wq, int8[3,2] wk, int8[2] zq = {1, -2}, float[2] sq, float sk = {0.02}, float[2] bq,
    int8[3,4] w, int8[4] z, float[4] s, float[4] b, int64[2] n = {2, 2}> {
    u, scale, zero = DynamicQuantizeLinear(x)
    """


def test_integer_siblings_merge_bit_for_bit():
    before = (
        INTEGER
        + """
        i = MatMulInteger(u, wq, zero, zq) f = Cast<to = 1>(i) c = Mul(scale, sq) p = Mul(f, c)
        q = Add(bq, p)
        j = MatMulInteger(u, wk, zero) g = Cast<to = 1>(j) d = Mul(scale, sk) k = Mul(g, d) }"""
    )
    after = (
        INTEGER
        + """
        i = MatMulInteger(u, w, zero, z) f = Cast<to = 1>(i) c = Mul(scale, s) p = Mul(f, c)
        a = Add(p, b) q, k = Split<axis = -1>(a, n) }"""
    )
    merged = assert_rewrites(fuse_qkv_integer, before=before, after=after)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    feed = {"x": np.random.default_rng(0).normal(size=(2, 5, 3)).astype(np.float32)}
    results = [
        onnxruntime.InferenceSession(proto.SerializeToString(), options).run(None, feed)
        for proto in (parse_proto(before), to_proto(merged))
    ]
    np.testing.assert_array_equal(*results)
