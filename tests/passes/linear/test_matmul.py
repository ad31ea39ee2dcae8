import pytest
from graph_text import Frame

from graphmill.passes.linear.conv import conv_affine_across
from graphmill.passes.linear.matmul import (
    gemm_add,
    gemm_add_input,
    gemm_batchnorm,
    matmul_mul,
    matmul_mul_across,
    matmul_mul_input,
)

NO_WEIGHTS = "no weights can take the constant"
LINEAR = "p = MatMul(x, w) a = Add(b, p) "


@pytest.mark.parametrize("c", ["float c = {3}", "float[4] c", "float[1,1,4] c"])
@pytest.mark.parametrize("op", ["Mul", "Div"])
def test_a_factor_moves_into_weights_and_bias(op, c):
    frame = Frame(
        matmul_mul, "(float[N,S,3] x) => (float[N,S,4] y)", f"float[3,4] w, float[4] b, {c}"
    )
    frame.rewrites(LINEAR + f"y = {op}(a, c)", "p = MatMul(x, w) y = Add(p, b)")


def test_gemm_keeps_alpha_and_transposes():
    frame = Frame(
        matmul_mul, "(float[N,3] x) => (float[N,4] y)", "float[4,3] w, float[4] b, float[4] c"
    )
    frame.rewrites(
        "a = Gemm<alpha = 2.0, beta = 0.5, transB = 1>(x, w, b) y = Mul(a, c)",
        "y = Gemm<alpha = 2.0, transB = 1>(x, w, b)",
    )


HEADS = (
    "float[3,12] w, float[12] b, float c = {0.3}, int64[4] s = {0, 0, 6, 2}, int64[3] n = {2, 2, 2}"
)
SPLIT = "r = Reshape(a, s) t = Transpose<perm = [0, 2, 1, 3]>(r) "


def test_a_scalar_passes_views_a_split_and_a_product():
    frame = Frame(matmul_mul, "(float[N,S,3] x) => (float[N,2,S,S] y, float[N,2,S,2] v)", HEADS)
    rest = SPLIT + "q, k, v = Split<axis = 1>(t, n) u = Transpose<perm = [0, 1, 3, 2]>(k) "
    frame.rewrites(
        LINEAR + rest + "z = MatMul(q, u) y = Div(z, c)", LINEAR + rest + "y = MatMul(q, u)"
    )


def test_a_factor_for_each_head_passes_views():
    frame = Frame(matmul_mul, "(float[N,S,3] x) => (float[N,6,S,2] y)", HEADS + ", float[6,1,1] h")
    frame.rewrites(LINEAR + SPLIT + "y = Mul(t, h)", LINEAR + SPLIT.replace("t =", "y ="))


def test_factors_that_weights_cannot_take():
    constants = "float[3,4] w, float[4] b, float[2,1] rows, float[5,2,4] wide, float c = {2}"
    frame = Frame(matmul_mul, "(float[2,3] x) => (float[2,4] y)", constants)
    frame.keeps(LINEAR + "y = Mul(a, rows)", NO_WEIGHTS)
    frame.keeps(LINEAR + "z = Mul(a, c) y = Add(z, a)", NO_WEIGHTS)
    frame.keeps(LINEAR + "z = Relu(a) y = Mul(z, c)", NO_WEIGHTS)
    frame = Frame(matmul_mul, "(float[2,3] x) => (float[5,2,4] y)", constants)
    frame.keeps(LINEAR + "y = Mul(a, wide)", "constant broadcasts")


def test_a_square_takes_no_factor():
    frame = Frame(matmul_mul, "(float[4,3] x) => (float[4,4] y)", "float[3,4] w, float c = {2}")
    frame.keeps("a = MatMul(x, w) z = MatMul(a, a) y = Mul(z, c)", NO_WEIGHTS)


def test_a_large_shared_weight_is_not_copied():
    frame = Frame(matmul_mul, "(float[N,32] x) => (float[N,32] y)", "float[32,32] w, float c = {2}")
    frame.keeps("a = MatMul(x, w) z = MatMul(a, w) y = Mul(z, c)", "the model would grow")


def test_the_factor_of_cached_keys_moves_to_the_queries():
    constants = "float[3,4] w, float c = {0.3}, float[4,1] rows"
    frame = Frame(matmul_mul_across, "(float[N,3] x, float[4,T] k) => (float[N,T] y)", constants)
    query = "q = MatMul(x, w) "
    frame.rewrites(query + "s = Mul(k, c) y = MatMul(q, s)", query + "y = MatMul(q, k)")
    frame.keeps(query + "s = Mul(k, rows) y = MatMul(q, s)", "the factor is not a scalar")
    frame.keeps(query + "r = Relu(q) s = Mul(k, c) y = MatMul(r, s)", NO_WEIGHTS)


@pytest.mark.parametrize(
    ("product", "c"),
    [
        ("MatMul", "float[3] c"),
        ("MatMul", "float c = {3}"),
        ("Gemm<transB = 1>", "float[3] c"),
        ("Gemm<transA = 1>", "float[3,1] c"),
    ],
)
def test_a_factor_of_the_input_moves_into_the_weights(product, c):
    frame = Frame(matmul_mul_input, "(float[3,3] x) => (float[3,3] y)", f"float[3,3] w, {c}")
    frame.rewrites(f"s = Div(x, c) y = {product}(s, w)", f"y = {product}(x, w)")


def test_input_factors_that_stay():
    constants = "float[3,3] w, float[3] v, float[3,1] c"
    frame = Frame(matmul_mul_input, "(float[3,3] x) => (float[3,3] y)", constants)
    frame.keeps("s = Mul(x, c) y = MatMul(s, w)", "constant is not per channel")
    frame = Frame(matmul_mul_input, "(float[3,3] x) => (float[3] y)", constants)
    frame.keeps("s = Mul(x, v) y = MatMul(s, v)", "the weights are a vector")


NORM = "float[3,4] w, float[4] b, float[2] g, float[2] h, float[2] u, float[2] v = {0.5, 2}"


def test_batchnorm_folds_across_a_reshape():
    frame = Frame(
        gemm_batchnorm, "(float[N,3] x) => (float[N,2,2] y)", NORM + ", int64[3] s = {0, 2, 2}"
    )
    frame.rewrites(
        "a = Gemm<beta = 3.0>(x, w, b) r = Reshape(a, s) y = BatchNormalization(r, g, h, u, v)",
        "a = Gemm(x, w, b) y = Reshape(a, s)",
    )


def test_batchnorm_of_rows_stays():
    frame = Frame(gemm_batchnorm, "(float[N,2,3] x) => (float[N,2,4] y)", NORM)
    frame.keeps("a = MatMul(x, w) y = BatchNormalization(a, g, h, u, v)", NO_WEIGHTS)


def test_summands_join_a_gemm():
    frame = Frame(gemm_add, "(float[2,3] x, float[2,4] z) => (float[2,4] y)", NORM + ", float[4] c")
    frame.rewrites("a = Gemm<beta = 3.0>(x, w) y = Sum(z, a)", "y = Gemm(x, w, z)")
    frame.rewrites("a = Gemm(x, w) y = Sub(a, z)", "y = Gemm<beta = -1.0>(x, w, z)")
    frame.rewrites("a = Gemm<beta = 3.0>(x, w, b) y = Sub(a, c)", "y = Gemm(x, w, b)")
    frame.keeps("a = Gemm(x, w, b) y = Add(a, z)", "the summands are not both constant")
    frame.keeps("a = Gemm(x, w) y = Add(a, a)", "the bias broadcasts the product")


@pytest.mark.parametrize("flag", [0, 1])
def test_a_shift_of_the_input_joins_the_bias(flag):
    frame = Frame(
        gemm_add_input, "(float[N,3] x) => (float[N,3] y)", "float[3,3] w, float[3] b, float[1,3] c"
    )
    frame.rewrites(
        f"s = Add(c, x) y = Gemm<alpha = 2.0, beta = 3.0, transB = {flag}>(s, w, b)",
        f"y = Gemm<alpha = 2.0, transB = {flag}>(x, w, b)",
    )


@pytest.mark.parametrize("op", ["Div", "Sub"])
def test_constants_reach_a_conv_across_views(op):
    constants = "float[4,2,1,1] w, float[4] b, float[4] c, float[4,1] rows, int64[1] last = {3}"
    frame = Frame(conv_affine_across, "(float[N,2,4,1] x) => (float[N,4,4] y)", constants)
    moved = "a = Conv(x, w, b) s = Squeeze(a, last) {} = Transpose<perm = [0, 2, 1]>(s) "
    frame.rewrites(moved.format("t") + f"y = {op}(t, c)", moved.format("y"))
    frame.keeps(moved.format("t") + f"y = {op}(t, rows)", NO_WEIGHTS)
